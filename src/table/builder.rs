//! The options of a table, as typed methods.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bson::{Bson, Document};
use datafusion::execution::runtime_env::RuntimeEnv;
use mongodb::options::Hint;

use super::MongoTable;
use crate::error::{Result, refuse};
use crate::files::Location;
use crate::raw::time::Zone;
use crate::schema::{JsonStyle, Mapping, OnError, Rules};
use crate::source::Dataset;
use crate::source::Source;
use crate::source::server::{Reading, Server};
use crate::statement::Progress;
use crate::table::scan::MaxErrors;

pub(crate) const MAX_PARALLELISM: usize = 256;

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Collection {
        server: Server,
        database: String,
        collection: String,
    },
    Dump(String),
    OpenedDump(Location),
}

/// Makes a [`MongoTable`]. Each method is the `CREATE EXTERNAL TABLE` option of the same name.
///
/// With neither a [`schema`](Self::schema) nor a [`mapping`](Self::mapping), the columns are inferred.
#[derive(Clone, Debug)]
#[must_use]
pub struct TableBuilder {
    place: Place,
    pub(crate) schema: Option<SchemaRef>,
    pub(crate) mapping: Option<Mapping>,
    reading: Reading,
    pub(crate) on_error: OnError,
    pub(crate) max_errors: Option<MaxErrors>,
    pub(crate) rejects: Option<String>,
    timezone: Option<String>,
    json: JsonStyle,
    pub(crate) infer_all: bool,
    pub(crate) pushdown: bool,
    pub(crate) create: bool,
    pub(crate) upsert_key: Vec<String>,
    pub(crate) runtime: Option<Arc<RuntimeEnv>>,
    /// A JSON file that is named by its path has `_rest` only if some field needs it.
    pub(crate) rest_only_if_needed: bool,
    /// The statement that declared it, with no secrets.
    pub(crate) definition: Option<String>,
}

impl TableBuilder {
    pub(crate) fn new(place: Place) -> Self {
        Self {
            place,
            schema: None,
            mapping: None,
            reading: Reading::default(),
            on_error: OnError::default(),
            max_errors: None,
            rejects: None,
            timezone: None,
            json: JsonStyle::default(),
            infer_all: false,
            pushdown: true,
            create: false,
            upsert_key: Vec::new(),
            runtime: None,
            rest_only_if_needed: false,
            definition: None,
        }
    }

    pub(crate) fn at(
        origin: Source,
        database: Option<&str>,
        collection: Option<&str>,
    ) -> Result<Self> {
        Ok(Self::new(match (origin, collection) {
            (Source::File(location), _) => Place::OpenedDump(location),
            (_, None) => {
                refuse!("the option collection is required: OPTIONS (collection 'orders')")
            }
            (Source::Folder(folder), Some(name)) => Place::OpenedDump(folder.file(
                &database.map_or_else(|| name.to_owned(), |database| format!("{database}.{name}")),
            )?),
            (Source::Server(server), Some(name)) => {
                match database
                    .map(str::to_owned)
                    .or_else(|| server.default_database())
                {
                    Some(database) => Place::Collection {
                        server,
                        database,
                        collection: name.to_owned(),
                    },
                    None => refuse!(
                        "{server} names no database; put one in the URI, as in mongodb://host/shop, or add the option database"
                    ),
                }
            }
        }))
    }

    /// The column list. Every field must be nullable.
    pub fn schema(self, schema: SchemaRef) -> Self {
        Self {
            schema: Some(schema),
            ..self
        }
    }

    /// The path that each column reads.
    pub fn mapping(self, mapping: Mapping) -> Self {
        Self {
            mapping: Some(mapping),
            ..self
        }
    }

    /// Only the documents that match this filter are in the table.
    pub fn query(mut self, query: Document) -> Self {
        self.reading.query = query;
        self
    }

    /// The table is the output of this aggregation.
    pub fn pipeline(mut self, stages: impl IntoIterator<Item = Document>) -> Self {
        self.reading.pipeline = Some(stages.into_iter().collect());
        self
    }

    /// What a value that does not fit its column does.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { on_error, ..self }
    }

    /// How many documents may be skipped or nulled before a scan fails.
    pub fn max_errors(self, most: MaxErrors) -> Self {
        Self {
            max_errors: Some(most),
            ..self
        }
    }

    /// The folder to which each scan writes the documents that it skipped or nulled.
    pub fn rejects(self, folder: impl Into<String>) -> Self {
        Self {
            rejects: Some(folder.into()),
            ..self
        }
    }

    /// The zone of inferred and mapped timestamps, of DATE columns, and of text without an offset. UTC by default.
    pub fn timezone(self, zone: impl Into<String>) -> Self {
        Self {
            timezone: Some(zone.into()),
            ..self
        }
    }

    /// How documents and arrays are written in STRING columns.
    pub fn json(self, json: JsonStyle) -> Self {
        Self { json, ..self }
    }

    /// Infers from every document instead of a sample.
    pub fn infer_all(self, infer_all: bool) -> Self {
        Self { infer_all, ..self }
    }

    /// `false` fetches whole documents, and filters, sorts and counts locally.
    pub fn pushdown(self, pushdown: bool) -> Self {
        Self { pushdown, ..self }
    }

    /// The index that the server must use.
    pub fn hint(mut self, hint: Hint) -> Self {
        self.reading.hint = Some(hint);
        self
    }

    /// The number of documents in each reply, and in each request of an `INSERT`.
    pub fn batch_size(mut self, documents: u32) -> Self {
        self.reading.batch_size = Some(documents);
        self
    }

    /// Reads this many ranges of `_id` at once. Each resumes after a fault. An `INSERT` sends this many requests at once.
    pub fn parallelism(mut self, cursors: usize) -> Self {
        self.reading.parallelism = Some(cursors);
        self
    }

    /// Reads all of a scan at one cluster time.
    pub fn snapshot(mut self, snapshot: bool) -> Self {
        self.reading.snapshot = snapshot;
        self
    }

    /// Passes over the members of a range of collections that do not exist. One at least must.
    pub fn skip_absent(mut self, skip: bool) -> Self {
        self.reading.skip_absent = skip;
        self
    }

    /// The collection need not exist yet: the first `INSERT` creates it.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Makes each inserted row replace the document that has the same values in these columns or paths, if there is one.
    pub fn upsert_key(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            upsert_key: keys.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// The runtime whose object stores hold the dump and the rejects. Without one, only local paths work.
    pub fn runtime(self, runtime: Arc<RuntimeEnv>) -> Self {
        Self {
            runtime: Some(runtime),
            ..self
        }
    }

    /// Checks the options and that the source exists, and settles the columns.
    pub async fn build(self) -> Result<MongoTable> {
        self.build_reporting_to(&Progress::default()).await
    }

    pub(crate) fn rules(&self) -> Result<Rules> {
        Ok(Rules {
            on_error: self.on_error,
            json: self.json,
            zone: self
                .timezone
                .as_deref()
                .map_or_else(|| Ok(Zone::default()), Zone::new)?,
        })
    }

    pub(crate) fn locate(&self, text: &str) -> Result<Location> {
        Location::parse(text, &self.runtime.clone().unwrap_or_default())
    }

    pub(crate) fn source(&self) -> Result<Dataset> {
        let reading = &self.reading;
        if self.on_error == OnError::Fail && (self.max_errors.is_some() || self.rejects.is_some()) {
            refuse!(
                "max_errors and rejects need on_error 'skip' or 'null'; without it the first misfit fails the statement"
            );
        }
        if reading
            .batch_size
            .is_some_and(|size| size == 0 || size > i32::MAX as u32)
            || reading
                .parallelism
                .is_some_and(|cursors| !(1..=MAX_PARALLELISM).contains(&cursors))
        {
            refuse!(
                "batch_size must be from 1 to {}, and parallelism from 1 to {MAX_PARALLELISM}",
                i32::MAX
            );
        }
        if let Some(stages) = &reading.pipeline {
            if !reading.query.is_empty() {
                refuse!(
                    "a table takes a query or a pipeline, not both; make the query a $match stage"
                );
            }
            if let Some(stage) = stages
                .iter()
                .flat_map(Document::keys)
                .find(|name| matches!(name.as_str(), "$out" | "$merge" | "$changeStream"))
            {
                refuse!(
                    "a pipeline cannot have a {stage} stage: reading a table must write nothing, and must end"
                );
            }
        }
        check_size(reading.pipeline.iter().flatten().chain([&reading.query]))?;
        let dump = match &self.place {
            Place::Collection {
                server,
                database,
                collection,
            } => {
                return Ok(Dataset::Server {
                    server: server.clone(),
                    database: database.clone(),
                    collection: collection.clone(),
                    reading: Arc::new(reading.clone()),
                });
            }
            Place::Dump(text) => self.locate(text)?,
            Place::OpenedDump(location) => location.clone(),
        };
        if reading.pipeline.is_some() || !reading.query.is_empty() {
            refuse!(
                "query and pipeline are run by a server, and {dump} is a dump; filter it with WHERE"
            );
        }
        Ok(Dataset::Dump(dump))
    }
}

/// Leaves room in the server's 16 MiB command for a translated filter.
fn check_size<'a>(documents: impl Iterator<Item = &'a Document>) -> Result<()> {
    let stages = bson::doc! { "": documents.cloned().map(Bson::from).collect::<Vec<_>>() };
    if stages.to_vec()?.len() > 8 << 20 {
        refuse!(
            "a query or pipeline may take up to 8 MiB as BSON; join a file for a longer list of values"
        );
    }
    Ok(())
}
