//! Compares the two sides, a batch at a time.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use bson::{Document, doc};
use futures::{StreamExt, TryStreamExt};

use super::Replication;
use super::apply::{Id, with_ids};
use super::catalog::{Entry, Sort, comparable, entries};
use super::indexes::indexes_of;
use crate::compute::prefetch;
use crate::error::Result;
use crate::raw::json::{JsonStyle, write_json};
use crate::raw::{Batch, Kind, Value};
use crate::source::server::{Collection, Find, requests};

const IDS_PER_READ: usize = 5000;

/// One way in which the target is not like the source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// The collection or view.
    pub collection: String,
    /// The `_id` as Extended JSON, if it is a document that differs.
    pub id: Option<String>,
    /// Such as "is missing from the target".
    pub how: String,
}

/// What a comparison has covered and found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// Collections and views, on either side.
    pub collections: u64,
    /// The source's documents.
    pub documents: u64,
    /// Differences.
    pub differences: u64,
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.id {
            Some(id) => write!(f, "{}: _id {id} {}", self.collection, self.how),
            None => write!(f, "{}: {}", self.collection, self.how),
        }
    }
}

const MISSING: &str = "is missing from the target";
const EXTRA: &str = "is only on the target";

type Found<'a> = dyn FnMut(Option<&Id>, String) + Send + 'a;

impl Replication {
    /// Compares options, indexes and the bytes of every document, and gives each difference to `found`.
    ///
    /// A document that changes meanwhile may show as one.
    pub async fn verify(&self, mut found: impl FnMut(Difference) + Send) -> Result<Verification> {
        self.check_sides().await?;
        let source = entries(&self.source, self.scope.source_database()).await?;
        let target = entries(&self.target, self.scope.target_database()).await?;
        self.check_selection(&[&source[..], &target].concat())?;
        let mut pairs = BTreeMap::<String, [Option<Entry>; 2]>::new();
        for (side, all) in [source, target].into_iter().enumerate() {
            for entry in all
                .into_iter()
                .filter(|entry| self.scope.selects(&entry.database, &entry.name))
            {
                let name = self.scope.name_of(&entry.database, &entry.name);
                pairs.entry(name).or_default()[side] = Some(entry);
            }
        }
        let mut total = Verification {
            collections: pairs.len() as u64,
            ..Verification::default()
        };
        for (collection, pair) in pairs {
            let mut found = |id: Option<&Id>, how: String| {
                total.differences += 1;
                found(Difference {
                    collection: collection.clone(),
                    id: id.map(json),
                    how,
                });
            };
            match pair {
                [Some(entry), Some(copy)] => {
                    total.documents += Box::pin(self.compare(&entry, &copy, &mut found))
                        .await
                        .map_err(|error| error.at(&collection))?
                }
                [Some(_), None] => found(None, format!("it {MISSING}")),
                [None, _] => found(None, format!("it {EXTRA}")),
            }
        }
        Ok(total)
    }

    /// Gives the number of the source's documents.
    async fn compare(&self, entry: &Entry, copy: &Entry, found: &mut Found<'_>) -> Result<u64> {
        let options = |entry: &Entry| {
            (
                entry.sort,
                entry.fixed_options(),
                comparable(&entry.changeable_options()),
            )
        };
        if options(entry) != options(copy) {
            found(
                None,
                format!(
                    "the options differ: {} on the source, {} on the target",
                    entry.options, copy.options
                ),
            );
        }
        if entry.sort == Sort::View || entry.sort != copy.sort {
            return Ok(0);
        }
        let (wanted, mut present) = tokio::try_join!(
            indexes_of(&self.source, entry),
            indexes_of(&self.target, copy)
        )?;
        for (name, index) in wanted {
            match present.remove(&name) {
                None => found(None, format!("the index {name} {MISSING}")),
                Some(other) if comparable(&other.spec) != comparable(&index.spec) => found(
                    None,
                    format!(
                        "the index {name} differs: {} on the source, {} on the target",
                        index.spec, other.spec
                    ),
                ),
                Some(other) if index.is_built && !other.is_built => {
                    found(None, format!("the index {name} is still being built"))
                }
                Some(_) => {}
            }
        }
        present
            .into_keys()
            .for_each(|name| found(None, format!("the index {name} {EXTRA}")));

        let (source, target) = tokio::try_join!(entry.open(&self.source), copy.open(&self.target))?;
        if entry.sort == Sort::TimeSeries {
            let hasher = RandomState::new();
            let (ours, theirs) =
                tokio::try_join!(digest(&source, &hasher), digest(&target, &hasher))?;
            if ours != theirs {
                found(
                    None,
                    format!(
                        "the measurements differ; the source has {} and the target {}",
                        ours.0, theirs.0
                    ),
                );
            }
            return Ok(ours.0);
        }
        let (mut missing, mut extra, mut differing) = (0, 0, 0);
        let mut unlike = |id: &Id, is_there: bool| {
            *(if is_there {
                &mut differing
            } else {
                &mut missing
            }) += 1;
            found(
                Some(id),
                if is_there { "differs" } else { MISSING }.to_owned(),
            );
        };
        let documents = look_up(&source, &target, Find::default(), &mut unlike).await?;
        let there = target.count(Document::new(), None).await?;
        if there + missing != documents {
            let mut unlike = |id: &Id, _| {
                extra += 1;
                found(Some(id), EXTRA.to_owned());
            };
            look_up(&target, &source, keys(), &mut unlike).await?;
        }
        if there + missing != documents + extra {
            found(
                None,
                format!(
                    "the source has {documents} documents and the target {there}; an _id may be on two shards"
                ),
            );
        }
        if entry.is_capped() && missing + extra + differing == 0 {
            let hasher = RandomState::new();
            if order_of(&source, &hasher).await? != order_of(&target, &hasher).await? {
                found(None, "the documents are in another order".to_owned());
            }
        }
        Ok(documents)
    }
}

fn keys() -> Find {
    Find {
        projection: Some(doc! { "_id": 1 }),
        ..Find::default()
    }
}

/// A hash of the `_id`s in storage order.
async fn order_of(capped: &Collection, hasher: &RandomState) -> Result<u64> {
    let (mut batches, mut hash) = (capped.read(keys()), 0);
    while let Some(batch) = batches.try_next().await? {
        hash = batch
            .to_vec()?
            .iter()
            .fold(hash, |hash, key| hasher.hash_one((hash, key.bytes)));
    }
    Ok(hash)
}

/// Looks for each document of `these` in `those`, and gives their number. `unlike` is told whether its `_id` is there.
async fn look_up(
    these: &Collection,
    those: &Collection,
    find: Find,
    unlike: &mut (dyn FnMut(&Id, bool) + Send),
) -> Result<u64> {
    let projection = find.projection.clone();
    let (batches, _) = these.scan(find, true).await?;
    let those = those.clone();
    let compared =
        prefetch(batches).map(move |batch| unlike_in(batch, those.clone(), projection.clone()));
    let (mut compared, mut count) = (compared.buffered(2), 0);
    while let Some((documents, ids)) = compared.try_next().await? {
        count += documents;
        ids.iter().for_each(|(id, is_there)| unlike(id, *is_there));
    }
    Ok(count)
}

async fn unlike_in(
    batch: Result<Batch>,
    those: Collection,
    projection: Option<Document>,
) -> Result<(u64, Vec<(Id, bool)>)> {
    let batch = batch?;
    let (documents, mut unlike) = (batch.to_vec()?, Vec::new());
    let ids: Vec<_> = documents
        .iter()
        .map(|document| document.get("_id").unwrap_or(Value::NULL))
        .collect();
    let mut unmatched: HashMap<_, _> = documents
        .iter()
        .map(|document| (Id::in_document(*document), document.bytes))
        .collect();
    for ids in requests(&ids, IDS_PER_READ) {
        let mut others = those.read(Find {
            projection: projection.clone(),
            ..with_ids(ids)?
        });
        while let Some(others) = others.try_next().await? {
            for other in others.to_vec()? {
                let id = Id::in_document(other);
                if unmatched
                    .remove(&id)
                    .is_some_and(|bytes| bytes != other.bytes)
                {
                    unlike.push((id, true));
                }
            }
        }
    }
    unlike.extend(
        ids.into_iter()
            .map(Id::of)
            .filter(|id| unmatched.contains_key(id))
            .map(|id| (id, false)),
    );
    Ok((documents.len() as u64, unlike))
}

/// A count, and a sum of hashes. A time series keeps neither the order of its measurements nor that of their fields.
async fn digest(series: &Collection, hasher: &RandomState) -> Result<(u64, u64)> {
    let (mut batches, mut count, mut sum) = (series.read(Find::default()), 0, 0_u64);
    while let Some(batch) = batches.try_next().await? {
        for document in batch.to_vec()? {
            (count, sum) = (
                count + 1,
                sum.wrapping_add(
                    hasher.hash_one(comparable(&Document::from_reader(document.bytes)?)),
                ),
            );
        }
    }
    Ok((count, sum))
}

/// Relaxed Extended JSON would show a long as it does an int.
fn json(id: &Id) -> String {
    let (value, mut text) = (id.value(), Vec::new());
    write_json(
        value,
        if value.kind == Kind::Int64 {
            JsonStyle::Canonical
        } else {
            JsonStyle::Relaxed
        },
        0,
        &mut text,
    )
    .ok();
    String::from_utf8_lossy(&text).into_owned()
}
