//! A collection, and what the server says of it now.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bson::{Bson, Document, Timestamp, doc};
use futures::TryStreamExt;
use mongodb::Database;
use mongodb::options::{Hint, ReadPreference, SelectionCriteria};

use super::Server;
use super::cursor::IdRange;
use super::failure::is_unauthorized;
use crate::error::{Curable, Error, ErrorKind, Result, refuse, suggestion};

const MAX_RANGE_MEMBERS: u64 = 10_000;

/// The options of a table that apply to every read of its collections.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    pub query: Document,
    pub pipeline: Option<Vec<Document>>,
    pub hint: Option<Hint>,
    pub batch_size: Option<u32>,
    pub parallelism: Option<usize>,
    pub snapshot: bool,
    /// Members of a range that do not exist are passed over.
    pub skip_absent: bool,
    /// A `find` fails unless the collection has this UUID.
    pub pinned_to: Option<Bson>,
    pub share: Option<Share>,
}

/// One process's share of a scan that another has planned.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    pub uuid: Option<Bson>,
    /// With none, it is the whole collection.
    pub range: Option<IdRange>,
    pub at: Option<Timestamp>,
}

#[derive(Clone)]
pub(crate) struct Collection {
    pub(super) database: Database,
    pub name: String,
    pub reading: Arc<Reading>,
    /// False for a view, a time series and the output of a pipeline.
    pub has_id_index: bool,
    pub collated: bool,
    pub time_field: Option<String>,
    /// Estimates.
    pub documents: Option<u64>,
    pub bytes: Option<u64>,
    /// The paths of each index that keeps its keys in order.
    pub indexes: Vec<Vec<String>>,
    pub uuid: Option<Bson>,
    pub(super) round_trip: Duration,
}

impl Server {
    /// The collection called `name`, or the members of a range such as `t_[00-15]`.
    pub async fn collections(
        &self,
        database: &str,
        name: &str,
        reading: &Arc<Reading>,
    ) -> Result<Vec<Collection>> {
        if let Some(collection) = self.describe(database, name, reading).await? {
            if reading
                .share
                .as_ref()
                .is_some_and(|share| share.uuid != collection.uuid)
            {
                refuse!(
                    "{database}.{name} on {self} is not the collection that the scan was planned for; give every process the same server"
                );
            }
            return Ok(vec![collection]);
        }
        let existing = self.collection_names(database).await?;
        let missing = |name: &str| {
            let advice = if existing.is_empty() {
                ", which has no collections; check its name".to_owned()
            } else {
                suggestion(name, &existing)
            };
            Error::new(
                ErrorKind::NotFound,
                format!("there is no collection {name} in the database {database}{advice}"),
            )
        };
        let mut collections = Vec::new();
        for member in range_members(name)?
            .iter()
            .filter(|member| !reading.skip_absent || existing.contains(member))
        {
            collections.push(
                self.describe(database, member, reading)
                    .await?
                    .ok_or_else(|| missing(member))?,
            );
        }
        if collections.is_empty() {
            Err(missing(name))
        } else {
            Ok(collections)
        }
    }

    pub async fn describe(
        &self,
        database: &str,
        name: &str,
        reading: &Arc<Reading>,
    ) -> Result<Option<Collection>> {
        let database = self.client().await?.database(database);
        let size = doc! { "aggregate": name, "pipeline": [{ "$collStats": { "storageStats": {} } }, { "$project": { "count": "$storageStats.count", "size": "$storageStats.size" } }], "cursor": {} };
        // All at once, since each costs a round trip.
        let ((entry, first), (shards, second), (indexes, third)) = tokio::join!(
            timed(catalog_entry(&database, name)),
            timed(listing(&database, size)),
            timed(listing(&database, doc! { "listIndexes": name }))
        );
        let Some(entry) = entry.map_err(|cause| self.failure(cause))? else {
            return Ok(None);
        };
        let options = entry.get_document("options").ok();
        let stored = entry.get_str("type").is_ok_and(|kind| kind == "collection")
            && reading.pipeline.is_none();
        let mut collection = Collection {
            name: name.to_owned(),
            reading: reading.clone(),
            has_id_index: stored,
            // Without the right to see the options, assume the worse.
            collated: options.is_none_or(|options| options.contains_key("collation")),
            time_field: options
                .filter(|_| reading.pipeline.is_none())
                .and_then(|options| {
                    Some(
                        options
                            .get_document("timeseries")
                            .ok()?
                            .get_str("timeField")
                            .ok()?
                            .to_owned(),
                    )
                }),
            documents: None,
            bytes: None,
            indexes: Vec::new(),
            uuid: uuid_of(&entry),
            round_trip: first.min(second).min(third),
            database,
        };
        // Both only guide choices, so a user who may not see them still gets the right rows.
        if stored {
            let total = |key| {
                shards
                    .as_ref()
                    .ok()?
                    .iter()
                    .map(|shard| whole_number(shard.get(key)?))
                    .sum()
            };
            (collection.documents, collection.bytes) = (total("count"), total("size"));
            collection.indexes = indexes
                .unwrap_or_default()
                .iter()
                .filter_map(ordered_paths)
                .collect();
            collection.has_id_index = collection.indexes.is_empty()
                || collection.indexes.iter().any(|paths| paths == &["_id"]);
        }
        Ok(Some(collection))
    }
}

impl Collection {
    /// Whether a write to `other` could show in a read of this. A view or pipeline can read all of its database.
    pub fn may_show(&self, other: &Self) -> bool {
        if self.has_id_index {
            self.uuid == other.uuid
        } else {
            self.database.name() == other.database.name()
        }
    }

    /// A read of a dropped collection gives no documents and no error, so a scan that resumes must look first.
    pub(super) async fn check_unchanged(&self) -> Result<()> {
        match catalog_entry(&self.database, &self.name).await? {
            Some(entry) if uuid_of(&entry) == self.uuid => Ok(()),
            _ => Err(Error::new(
                ErrorKind::NotFound,
                "the collection was dropped or replaced during the scan",
            )
            .curable(Curable::CollectionChanged)),
        }
    }
}

async fn timed<T>(request: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (request.await, start.elapsed())
}

async fn catalog_entry(
    database: &Database,
    name: &str,
) -> mongodb::error::Result<Option<Document>> {
    let mut command = doc! { "listCollections": 1, "filter": { "name": name } };
    let entries = match listing(database, command.clone()).await {
        Err(error) if is_unauthorized(&error) => {
            command.extend(doc! { "nameOnly": true, "authorizedCollections": true });
            // A user with no rights here sees no names, which must not read as "no such collection".
            Some(listing(database, command).await?)
                .filter(|entries| !entries.is_empty())
                .ok_or(error)?
        }
        entries => entries?,
    };
    Ok(entries.into_iter().next())
}

/// A bare command goes to the primary unless told otherwise, and there may be none.
pub(super) fn selection(database: &Database) -> SelectionCriteria {
    database
        .selection_criteria()
        .cloned()
        .unwrap_or(ReadPreference::Primary.into())
}

pub(super) async fn listing(
    database: &Database,
    command: Document,
) -> mongodb::error::Result<Vec<Document>> {
    database
        .run_cursor_command(command)
        .selection_criteria(selection(database))
        .await?
        .try_collect()
        .await
}

fn uuid_of(entry: &Document) -> Option<Bson> {
    entry.get_document("info").ok()?.get("uuid").cloned()
}

pub(crate) fn whole_number(number: &Bson) -> Option<u64> {
    number
        .as_i64()
        .or(number.as_i32().map(i64::from))
        .or(number.as_f64().map(|double| double as i64))?
        .try_into()
        .ok()
}

fn ordered_paths(index: &Document) -> Option<Vec<String>> {
    let keys = index
        .get_document("key")
        .ok()
        .filter(|_| index.get_bool("hidden").ok() != Some(true))?;
    Some(
        keys.iter()
            .take_while(|(_, direction)| direction.as_str().is_none())
            .map(|(path, _)| path.clone())
            .collect(),
    )
}

/// The names that `t_[00-15]` stands for. A leading zero pads them.
fn range_members(name: &str) -> Result<Vec<String>> {
    let parts = || {
        let (prefix, rest) = name.split_once('[')?;
        let (range, suffix) = rest.split_once(']')?;
        let (first, last) = range.split_once('-')?;
        Some((
            prefix,
            first.len(),
            first.parse::<u64>().ok()?,
            last.parse::<u64>().ok()?,
            suffix,
        ))
    };
    let Some((prefix, width, first, last, suffix)) = parts() else {
        return Ok(vec![name.to_owned()]);
    };
    if last
        .checked_sub(first)
        .is_none_or(|steps| steps >= MAX_RANGE_MEMBERS)
        || width > 255
    {
        refuse!(
            "the range in {name} must count upwards, over at most {MAX_RANGE_MEMBERS} collections"
        );
    }
    Ok((first..=last)
        .map(|number| format!("{prefix}{number:0width$}{suffix}"))
        .collect())
}
