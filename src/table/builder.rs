//! The options of a table, as typed methods, and the checks that need no server.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bson::{Bson, Document, doc};
use datafusion::execution::runtime_env::RuntimeEnv;
use mongodb::options::Hint;

use super::MongoTable;
use super::scan::MaxErrors;
use crate::error::{Result, refuse};
use crate::files::Location;
use crate::raw::time::Zone;
use crate::schema::{JsonStyle, Mapping, OnError, Rules};
use crate::source::server::{ReadOptions, Server};
use crate::source::{Dataset, Source};
use crate::statement::Progress;

/// The most cursors that one scan may open, and the most requests that one `INSERT` has under way.
pub(crate) const MAX_PARALLELISM: usize = 256;
/// The server takes a batch size as a 32-bit signed integer.
const MAX_BATCH_SIZE: u32 = i32::MAX as u32;
/// Half of the server's 16 MiB for a command, which leaves room for a translated filter.
const MAX_QUERY_BYTES: usize = 8 << 20;

/// Where a table's documents are. With the builder's options it makes a [`Dataset`].
#[derive(Clone, Debug)]
pub(super) enum DatasetAddress {
    Collection {
        server: Server,
        database: String,
        collection: String,
    },
    /// A dump's path or URL. It is looked up last, since the runtime may be set after it.
    DumpPath(String),
    /// A dump whose object store is already known.
    Dump(Location),
}

/// Makes a [`MongoTable`]. Each method is the `CREATE EXTERNAL TABLE` option of the same name.
///
/// With neither a [`schema`](Self::schema) nor a [`mapping`](Self::mapping), the columns are
/// inferred.
#[derive(Clone, Debug)]
#[must_use]
pub struct TableBuilder {
    address: DatasetAddress,
    pub(crate) schema: Option<SchemaRef>,
    pub(crate) mapping: Option<Mapping>,
    /// The options that are passed on to a server.
    reading: ReadOptions,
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
    /// Leaves `_rest` out when every field has a column, as for a JSON file named by its path.
    pub(crate) rest_only_if_needed: bool,
    /// The statement that declared the table, with no secrets.
    pub(crate) definition: Option<String>,
}

impl TableBuilder {
    pub(super) fn new(address: DatasetAddress) -> Self {
        Self {
            address,
            schema: None,
            mapping: None,
            reading: ReadOptions::default(),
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

    /// Starts a table over a collection of `source`.
    ///
    /// Without a `database` it is the source's default one. A source that is one file needs
    /// neither name, and ignores both.
    pub(crate) fn at(
        source: Source,
        database: Option<&str>,
        collection: Option<&str>,
    ) -> Result<Self> {
        let address = match (source, collection) {
            (Source::File(location), _) => DatasetAddress::Dump(location),
            (_, None) => {
                refuse!("the option collection is required: OPTIONS (collection 'orders')")
            }
            (Source::Folder(folder), Some(collection)) => {
                let name = match database {
                    Some(database) => format!("{database}.{collection}"),
                    None => collection.to_owned(),
                };
                DatasetAddress::Dump(folder.file(&name)?)
            }
            (Source::Server(server), Some(collection)) => {
                let given = database.map(str::to_owned);
                let Some(database) = given.or_else(|| server.default_database()) else {
                    refuse!(
                        "{server} names no database",
                        advice = "put one in the URI, as in mongodb://host/shop, \
                                  or add the option database"
                    );
                };
                DatasetAddress::Collection {
                    server,
                    database,
                    collection: collection.to_owned(),
                }
            }
        };
        Ok(Self::new(address))
    }

    /// The column list. Every field must be nullable.
    pub fn schema(mut self, schema: SchemaRef) -> Self {
        self.schema = Some(schema);
        self
    }

    /// The path that each column reads.
    pub fn mapping(mut self, mapping: Mapping) -> Self {
        self.mapping = Some(mapping);
        self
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

    /// What happens when a value does not fit its column.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.on_error = on_error;
        self
    }

    /// How many documents may be skipped or nulled before a scan fails.
    pub fn max_errors(mut self, most: MaxErrors) -> Self {
        self.max_errors = Some(most);
        self
    }

    /// The folder to which each scan writes the documents that it skipped or nulled.
    pub fn rejects(mut self, folder: impl Into<String>) -> Self {
        self.rejects = Some(folder.into());
        self
    }

    /// The zone of inferred and mapped timestamps, of DATE columns, and of text without an offset.
    /// It is UTC by default.
    pub fn timezone(mut self, zone: impl Into<String>) -> Self {
        self.timezone = Some(zone.into());
        self
    }

    /// How documents and arrays are written in STRING columns.
    pub fn json(mut self, json: JsonStyle) -> Self {
        self.json = json;
        self
    }

    /// Infers from every document instead of a sample.
    pub fn infer_all(mut self, infer_all: bool) -> Self {
        self.infer_all = infer_all;
        self
    }

    /// `false` fetches whole documents, and filters, sorts and counts locally.
    pub fn pushdown(mut self, pushdown: bool) -> Self {
        self.pushdown = pushdown;
        self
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

    /// Reads this many ranges of `_id` at once, each of which resumes after a fault. An `INSERT`
    /// sends this many requests at once.
    pub fn parallelism(mut self, cursors: usize) -> Self {
        self.reading.parallelism = Some(cursors);
        self
    }

    /// `true` makes a scan fail if it cannot read at its statement's cluster time, and `false` has
    /// it read each document as it finds it. By default it keeps to that time while it can.
    pub fn snapshot(mut self, snapshot: bool) -> Self {
        self.reading.snapshot = Some(snapshot);
        self
    }

    /// In a range of collections, passes over those that do not exist. At least one must exist.
    pub fn skip_absent(mut self, skip: bool) -> Self {
        self.reading.skip_absent = skip;
        self
    }

    /// The collection need not exist yet: the first `INSERT` creates it.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// Makes each inserted row replace the document that has the same values in these columns or
    /// paths, if there is one.
    pub fn upsert_key(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.upsert_key = keys.into_iter().map(Into::into).collect();
        self
    }

    /// The runtime whose object stores hold the dump and the rejects. Without one, only local
    /// paths work.
    pub fn runtime(mut self, runtime: Arc<RuntimeEnv>) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Checks the options and that the source exists, and settles the columns.
    pub async fn build(self) -> Result<MongoTable> {
        self.build_reporting_to(&Progress::default()).await
    }

    /// The options that apply to every column.
    pub(crate) fn rules(&self) -> Result<Rules> {
        let zone = match &self.timezone {
            Some(name) => Zone::new(name)?,
            None => Zone::default(),
        };
        Ok(Rules {
            on_error: self.on_error,
            json: self.json,
            zone,
        })
    }

    /// Finds a path or URL among the runtime's object stores.
    pub(super) fn locate(&self, text: &str) -> Result<Location> {
        Location::parse(text, &self.runtime.clone().unwrap_or_default())
    }

    /// What the table will read. It refuses options that are out of range or do not go together.
    pub(super) fn dataset(&self) -> Result<Dataset> {
        if self.on_error == OnError::Fail && (self.max_errors.is_some() || self.rejects.is_some()) {
            refuse!(
                "max_errors and rejects need on_error 'skip' or 'null'; \
                 without it the first misfit fails the statement"
            );
        }
        check_counts(&self.reading)?;
        check_pipeline(&self.reading)?;
        check_size(&self.reading)?;
        match &self.address {
            DatasetAddress::Collection {
                server,
                database,
                collection,
            } => Ok(Dataset::Server {
                server: server.clone(),
                database: database.clone(),
                collection: collection.clone(),
                reading: Arc::new(self.reading.clone()),
            }),
            DatasetAddress::DumpPath(text) => self.dump_dataset(self.locate(text)?),
            DatasetAddress::Dump(location) => self.dump_dataset(location.clone()),
        }
    }

    fn dump_dataset(&self, dump: Location) -> Result<Dataset> {
        if self.reading.pipeline.is_some() || !self.reading.query.is_empty() {
            refuse!(
                "query and pipeline are run by a server, and {dump} is a dump",
                advice = "filter it with WHERE"
            );
        }
        Ok(Dataset::Dump(dump))
    }
}

fn check_counts(reading: &ReadOptions) -> Result<()> {
    let batch_size_fits = reading
        .batch_size
        .is_none_or(|size| (1..=MAX_BATCH_SIZE).contains(&size));
    let parallelism_fits = reading
        .parallelism
        .is_none_or(|cursors| (1..=MAX_PARALLELISM).contains(&cursors));
    if !batch_size_fits || !parallelism_fits {
        refuse!(
            "batch_size must be from 1 to {MAX_BATCH_SIZE}, \
             and parallelism from 1 to {MAX_PARALLELISM}"
        );
    }
    Ok(())
}

fn check_pipeline(reading: &ReadOptions) -> Result<()> {
    let Some(stages) = &reading.pipeline else {
        return Ok(());
    };
    if !reading.query.is_empty() {
        refuse!(
            "a table takes a query or a pipeline, not both",
            advice = "make the query a $match stage"
        );
    }
    for stage in stages.iter().flat_map(Document::keys) {
        if matches!(stage.as_str(), "$out" | "$merge" | "$changeStream") {
            refuse!(
                "a pipeline cannot have a {stage} stage: \
                 reading a table must write nothing, and must end"
            );
        }
    }
    Ok(())
}

fn check_size(reading: &ReadOptions) -> Result<()> {
    let documents = reading.pipeline.iter().flatten().chain([&reading.query]);
    let array: Vec<_> = documents.map(Bson::from).collect();
    if doc! { "": array }.to_vec()?.len() > MAX_QUERY_BYTES {
        refuse!(
            "a query or pipeline may take up to 8 MiB as BSON",
            advice = "join a file for a longer list of values"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No test connects to it.
    fn server(path: &str) -> Source {
        Source::Server(Server::from_uri(&format!("mongodb://db.invalid/{path}")).unwrap())
    }

    fn orders() -> TableBuilder {
        TableBuilder::at(server("shop"), None, Some("orders")).unwrap()
    }

    #[test]
    fn the_database_is_the_given_one_or_else_that_of_the_uri() {
        let other = TableBuilder::at(server("shop"), Some("crm"), Some("orders")).unwrap();
        assert_eq!(other.dataset().unwrap().to_string(), "crm.orders");
        assert_eq!(orders().dataset().unwrap().to_string(), "shop.orders");

        let error = TableBuilder::at(server(""), None, Some("orders")).unwrap_err();
        assert_eq!(error.message(), "mongodb://db.invalid/ names no database");
    }

    #[test]
    fn options_that_cannot_work_are_refused_without_a_server() {
        let query = doc! { "n": 1 };
        let huge = doc! { "text": "x".repeat(MAX_QUERY_BYTES) };
        let cases = [
            (orders().rejects("bad/"), "need on_error 'skip' or 'null'"),
            (orders().batch_size(0), "from 1 to 2147483647"),
            (orders().batch_size(1 << 31), "from 1 to 2147483647"),
            (orders().parallelism(257), "parallelism from 1 to 256"),
            (orders().query(query.clone()).pipeline([]), "not both"),
            (orders().pipeline([doc! { "$out": "t" }]), "a $out stage"),
            (orders().query(huge), "up to 8 MiB"),
            (MongoTable::dump("orders.bson").query(query), "is a dump"),
        ];
        for (builder, expected) in cases {
            let error = builder.dataset().unwrap_err();
            assert!(error.message().contains(expected), "{error}");
        }
    }
}
