//! Compares the documents of a collection with those of its copy, a batch at a time.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use bson::{Document, doc};
use futures::{StreamExt, TryStreamExt};

use super::apply::find_ids;
use super::catalog::comparable;
use super::verify::{EXTRA, Findings, MISSING};
use crate::compute::prefetch;
use crate::error::Result;
use crate::raw::id::Id;
use crate::raw::{Batch, Value};
use crate::source::server::{Collection, Find, requests};

const IDS_PER_READ: usize = 5000;
/// How many batches are looked up on the other side at once.
const BATCHES_IN_FLIGHT: usize = 2;

/// What looking up all documents of one side on the other has found.
#[derive(Default)]
struct Tally {
    documents: u64,
    absent: u64,
    differing: u64,
}

/// What looking up one batch on the other side has found.
struct BatchOutcome {
    documents: u64,
    absent: Vec<Id>,
    differing: Vec<Id>,
}

/// Compares the bytes of all documents, and gives the number that the source has.
pub(super) async fn compare_documents(
    source: &Collection,
    target: &Collection,
    order_counts: bool,
    findings: &mut Findings<'_>,
) -> Result<u64> {
    let tally = look_up(source, target, Find::default(), MISSING, findings).await?;
    let on_source = tally.documents;
    let on_target = target.count(Document::new(), None).await?;
    // The target is scanned only if its count shows that it has documents of its own.
    let mut extra = 0;
    if on_target + tally.absent != on_source {
        extra = look_up(target, source, ids_only(), EXTRA, findings)
            .await?
            .absent;
    }
    if on_target + tally.absent != on_source + extra {
        findings.of_collection(format!(
            "the source has {on_source} documents and the target {on_target}; \
             an _id may be on two shards"
        ));
    }
    if order_counts && tally.absent + tally.differing + extra == 0 {
        let hasher = RandomState::new();
        if hash_of_order(source, &hasher).await? != hash_of_order(target, &hasher).await? {
            findings.of_collection("the documents are in another order");
        }
    }
    Ok(on_source)
}

/// Compares two time series as wholes, and gives the number of measurements that the source has.
pub(super) async fn compare_measurements(
    source: &Collection,
    target: &Collection,
    findings: &mut Findings<'_>,
) -> Result<u64> {
    let hasher = RandomState::new();
    let (on_source, on_target) =
        tokio::try_join!(Digest::of(source, &hasher), Digest::of(target, &hasher))?;
    if on_source != on_target {
        findings.of_collection(format!(
            "the measurements differ; the source has {} and the target {}",
            on_source.count, on_target.count
        ));
    }
    Ok(on_source.count)
}

fn ids_only() -> Find {
    Find {
        projection: Some(doc! { "_id": 1 }),
        ..Find::default()
    }
}

/// Looks for each document that `find` gives of `these` in `those`, and reports any that is not the
/// same there. `if_absent` is what is said of one that is not there at all.
async fn look_up(
    these: &Collection,
    those: &Collection,
    find: Find,
    if_absent: &str,
    findings: &mut Findings<'_>,
) -> Result<Tally> {
    let projection = find.projection.clone();
    let those = those.clone();
    let (batches, _cursors) = these.scan(find, true).await?;
    let mut outcomes = prefetch(batches)
        .map(move |batch| look_up_batch(batch, those.clone(), projection.clone()))
        .buffered(BATCHES_IN_FLIGHT);
    let mut tally = Tally::default();
    while let Some(outcome) = outcomes.try_next().await? {
        tally.documents += outcome.documents;
        tally.differing += outcome.differing.len() as u64;
        tally.absent += outcome.absent.len() as u64;
        for id in &outcome.differing {
            findings.of_document(id, "differs");
        }
        for id in &outcome.absent {
            findings.of_document(id, if_absent);
        }
    }
    Ok(tally)
}

async fn look_up_batch(
    batch: Result<Batch>,
    those: Collection,
    projection: Option<Document>,
) -> Result<BatchOutcome> {
    let batch = batch?;
    let documents = batch.to_vec()?;
    let mut ids = Vec::with_capacity(documents.len());
    let mut unmatched = HashMap::with_capacity(documents.len());
    for document in &documents {
        let id = document.get("_id").unwrap_or(Value::NULL);
        ids.push(id);
        unmatched.insert(Id::of(id), document.bytes);
    }
    let mut differing = Vec::new();
    for request in requests(&ids, IDS_PER_READ) {
        let mut replies = those.read(Find {
            projection: projection.clone(),
            ..find_ids(request)?
        });
        while let Some(others) = replies.try_next().await? {
            for other in others.to_vec()? {
                let id = Id::in_document(other);
                if unmatched
                    .remove(&id)
                    .is_some_and(|bytes| bytes != other.bytes)
                {
                    differing.push(id);
                }
            }
        }
    }
    // Going by `ids` keeps them in the order in which they were read.
    let in_order = ids.into_iter().map(Id::of);
    Ok(BatchOutcome {
        documents: documents.len() as u64,
        absent: in_order.filter(|id| unmatched.contains_key(id)).collect(),
        differing,
    })
}

/// A hash of a collection's `_id`s in storage order.
async fn hash_of_order(collection: &Collection, hasher: &RandomState) -> Result<u64> {
    let mut batches = collection.read(ids_only());
    let mut hash = 0;
    while let Some(batch) = batches.try_next().await? {
        for document in batch.to_vec()? {
            hash = hasher.hash_one((hash, document.bytes));
        }
    }
    Ok(hash)
}

/// A summary of a time series that depends on no order.
///
/// A time series keeps neither the order of its measurements nor that of their fields.
#[derive(Default, PartialEq)]
struct Digest {
    count: u64,
    sum_of_hashes: u64,
}

impl Digest {
    async fn of(series: &Collection, hasher: &RandomState) -> Result<Self> {
        let mut batches = series.read(Find::default());
        let mut digest = Self::default();
        while let Some(batch) = batches.try_next().await? {
            for measurement in batch.to_vec()? {
                let measurement = Document::from_reader(measurement.bytes)?;
                let hash = hasher.hash_one(comparable(&measurement));
                digest.count += 1;
                digest.sum_of_hashes = digest.sum_of_hashes.wrapping_add(hash);
            }
        }
        Ok(digest)
    }
}
