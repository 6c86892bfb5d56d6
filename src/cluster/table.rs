//! A table as plain data with no credentials, for another process to read.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use bson::Document;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use mongodb::options::Hint;
use serde::{Deserialize, Serialize};

use super::wire::{self, Packed};
use crate::error::{Error, Result, refuse};
use crate::files::Location;
use crate::raw::time::Zone;
use crate::schema::{Column, JsonStyle, OnError, Origin, Rules, schema_of};
use crate::source::server::{ReadOptions, Server};
use crate::source::{Dataset, SourceRegistry};
use crate::table::MongoTable;
use crate::table::scan::{MaxErrors, TableSpec};

/// The table as [`table_from_bytes`] takes it.
///
/// Its server is only named. That fails for a URI with a login that was given under no name.
pub fn table_to_bytes(table: &MongoTable) -> Result<Vec<u8>> {
    wire::encode(&TableDescription::of(&table.spec)?)
}

/// The table of [`table_to_bytes`], for scanning. No server is contacted.
///
/// It reads from the source that `context` knows by the same name, or else from the URI in this
/// process's environment. The context must be a session's, or have been given to
/// [`register`](crate::register).
pub fn table_from_bytes(bytes: &[u8], context: &SessionContext) -> Result<MongoTable> {
    let description: TableDescription = wire::decode(bytes)?;
    let Some(sources) = context
        .state_ref()
        .read()
        .config()
        .get_extension::<SourceRegistry>()
    else {
        refuse!(
            "the context has no MongoTableFactory",
            advice = "add one with datafusion_mongodb::register"
        )
    };
    let spec = description.into_spec(&sources, &context.runtime_env())?;
    Ok(MongoTable::from_spec(spec))
}

/// What a scan needs of a [`TableSpec`].
#[derive(Serialize, Deserialize)]
struct TableDescription {
    /// The id in the process that planned, which finds the table by it when a value does not fit.
    id: u64,
    dataset: DatasetDescription,
    columns: Vec<ColumnDescription>,
    on_error: OnError,
    zone: String,
    json: JsonStyle,
    max_errors: Option<MaxErrors>,
    rejects: Option<String>,
    pushdown: bool,
}

impl TableDescription {
    fn of(spec: &TableSpec) -> Result<Self> {
        Ok(Self {
            id: spec.id,
            dataset: DatasetDescription::of(&spec.dataset)?,
            columns: spec.columns.iter().map(ColumnDescription::of).collect(),
            on_error: spec.rules.on_error,
            zone: spec.rules.zone.name.to_string(),
            json: spec.rules.json,
            max_errors: spec.max_errors,
            rejects: spec.rejects.as_ref().map(Location::absolute),
            pushdown: spec.pushdown,
        })
    }

    fn into_spec(self, sources: &SourceRegistry, runtime: &RuntimeEnv) -> Result<TableSpec> {
        let columns: Vec<_> = self
            .columns
            .into_iter()
            .map(ColumnDescription::into_column)
            .collect();
        let rejects = self.rejects.map(|folder| Location::parse(&folder, runtime));
        Ok(TableSpec {
            id: self.id,
            dataset: self.dataset.into_dataset(sources, runtime)?,
            schema: schema_of(&columns),
            columns,
            rules: Rules {
                on_error: self.on_error,
                zone: Zone::new(&self.zone)?,
                json: self.json,
            },
            max_errors: self.max_errors,
            rejects: rejects.transpose()?,
            pushdown: self.pushdown,
            profile: Arc::default(),
        })
    }
}

/// A [`Column`], without the parts that only an `INSERT` uses.
#[derive(Serialize, Deserialize)]
struct ColumnDescription {
    field: Packed<FieldRef>,
    origin: Origin,
    inferred: bool,
    required: bool,
}

impl ColumnDescription {
    fn of(column: &Column) -> Self {
        Self {
            field: Packed(column.field.clone()),
            origin: column.origin.clone(),
            inferred: column.inferred,
            required: column.required,
        }
    }

    fn into_column(self) -> Column {
        Column {
            required: self.required,
            ..Column::new(self.field.0, self.origin, self.inferred)
        }
    }
}

/// A [`Dataset`], with a name in the place of its connection.
#[derive(Serialize, Deserialize)]
enum DatasetDescription {
    Server {
        /// The name under which each process looks the server up for itself.
        server: String,
        database: String,
        collection: String,
        reading: Box<OptionsDescription>,
    },
    /// An absolute path or a URL.
    Dump(String),
}

impl DatasetDescription {
    fn of(dataset: &Dataset) -> Result<Self> {
        match dataset {
            Dataset::Dump(location) => Ok(Self::Dump(location.absolute())),
            Dataset::Server {
                server,
                database,
                collection,
                reading,
            } => Ok(Self::Server {
                server: server.name.clone().ok_or_else(|| unnamed_server(server))?,
                database: database.clone(),
                collection: collection.clone(),
                reading: Box::new(OptionsDescription::of(reading)),
            }),
        }
    }

    fn into_dataset(self, sources: &SourceRegistry, runtime: &RuntimeEnv) -> Result<Dataset> {
        match self {
            Self::Dump(location) => Ok(Dataset::Dump(Location::parse(&location, runtime)?)),
            Self::Server {
                server,
                database,
                collection,
                reading,
            } => Ok(Dataset::Server {
                server: sources.server(&server),
                database,
                collection,
                reading: Arc::new(reading.into_reading()),
            }),
        }
    }
}

fn unnamed_server(server: &Server) -> Error {
    Error::invalid(format!(
        "{server} has a login, which never travels in a plan"
    ))
    .advise(
        "Use LOCATION 'env:VARIABLE' or a name that was given to SessionBuilder::named_source, \
         and give every process the same",
    )
    .on_command_line(
        "Use LOCATION 'env:VARIABLE' or the name of a --source, and give every process the same",
    )
}

/// The options in a [`ReadOptions`] that a user can set.
#[derive(Serialize, Deserialize)]
struct OptionsDescription {
    query: Packed<Document>,
    pipeline: Option<Vec<Packed<Document>>>,
    hint: Option<HintDescription>,
    batch_size: Option<u32>,
    parallelism: Option<usize>,
    snapshot: Option<bool>,
    skip_absent: bool,
}

/// A [`Hint`] whose keys keep their BSON types.
#[derive(Serialize, Deserialize)]
enum HintDescription {
    Keys(Packed<Document>),
    Name(String),
}

impl OptionsDescription {
    fn of(reading: &ReadOptions) -> Self {
        let pipeline = reading.pipeline.as_ref();
        let hint = match &reading.hint {
            Some(Hint::Keys(keys)) => Some(HintDescription::Keys(Packed(keys.clone()))),
            Some(Hint::Name(name)) => Some(HintDescription::Name(name.clone())),
            _ => None,
        };
        Self {
            query: Packed(reading.query.clone()),
            pipeline: pipeline.map(|stages| stages.iter().cloned().map(Packed).collect()),
            hint,
            batch_size: reading.batch_size,
            parallelism: reading.parallelism,
            snapshot: reading.snapshot,
            skip_absent: reading.skip_absent,
        }
    }

    fn into_reading(self) -> ReadOptions {
        let pipeline = self
            .pipeline
            .map(|stages| stages.into_iter().map(|stage| stage.0).collect());
        let hint = self.hint.map(|hint| match hint {
            HintDescription::Keys(keys) => Hint::Keys(keys.0),
            HintDescription::Name(name) => Hint::Name(name),
        });
        ReadOptions {
            query: self.query.0,
            pipeline,
            hint,
            batch_size: self.batch_size,
            parallelism: self.parallelism,
            snapshot: self.snapshot,
            skip_absent: self.skip_absent,
            ..ReadOptions::default()
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use arrow::datatypes::{DataType, Field};
    use bson::doc;

    use super::*;
    use crate::schema::Path;
    use crate::source::Source;
    use crate::table::MongoTableFactory;
    use crate::table::register;

    /// No test connects to it.
    const URI: &str = "mongodb://ann:s3cret@planner.invalid/shop";

    /// A table over `shop.orders`, on a server that other processes know by `name`.
    pub fn orders(name: Option<&str>, reading: ReadOptions) -> MongoTable {
        let mut server = Server::from_uri(URI).unwrap();
        server.name = name.map(str::to_owned);
        let field = Arc::new(Field::new("city", DataType::Utf8, true));
        let path = Path::field("address").join("city");
        let columns = vec![Column {
            required: true,
            ..Column::new(field, Origin::Path(path), true)
        }];
        MongoTable::from_spec(TableSpec {
            id: 7,
            dataset: Dataset::Server {
                server,
                database: "shop".to_owned(),
                collection: "orders".to_owned(),
                reading: Arc::new(reading),
            },
            schema: schema_of(&columns),
            columns,
            rules: Rules {
                on_error: OnError::Skip,
                zone: Zone::new("Asia/Tokyo").unwrap(),
                json: JsonStyle::Canonical,
            },
            max_errors: Some(MaxErrors::Percent(0.5)),
            rejects: None,
            pushdown: true,
            profile: Arc::default(),
        })
    }

    #[test]
    fn a_table_comes_back_on_the_receivers_source_of_the_same_name() {
        let reading = ReadOptions {
            query: doc! { "n": { "$gt": 1_i64 } },
            pipeline: Some(vec![doc! { "$limit": 5 }]),
            hint: Some(Hint::Keys(doc! { "n": -1.0 })),
            batch_size: Some(10),
            parallelism: Some(3),
            snapshot: Some(true),
            skip_absent: true,
            ..ReadOptions::default()
        };
        let sent = orders(Some("crm"), reading.clone());
        let bytes = table_to_bytes(&sent).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("s3cret"));

        let factory = MongoTableFactory::new();
        let local = Server::from_uri("mongodb://executor.invalid/").unwrap();
        factory.sources.register("crm", Source::Server(local));
        let context = SessionContext::new();
        register(&context, factory).unwrap();
        let copy = table_from_bytes(&bytes, &context).unwrap().spec;

        assert_eq!(copy.id, 7);
        assert_eq!(copy.columns, sent.spec.columns);
        assert_eq!(copy.schema, sent.spec.schema);
        assert_eq!(copy.max_errors, Some(MaxErrors::Percent(0.5)));
        assert_eq!(copy.rules.on_error, OnError::Skip);
        assert_eq!(&*copy.rules.zone.name, "Asia/Tokyo");
        assert_eq!(copy.dataset.to_string(), "shop.orders");
        let Dataset::Server {
            server,
            reading: received,
            ..
        } = &copy.dataset
        else {
            panic!("not a collection");
        };
        assert_eq!(server.to_string(), "mongodb://executor.invalid/");
        assert_eq!(format!("{received:?}"), format!("{reading:?}"));
    }

    #[test]
    fn a_server_with_a_login_and_no_name_is_refused() {
        let error = table_to_bytes(&orders(None, ReadOptions::default())).unwrap_err();
        assert!(error.message().ends_with("never travels in a plan"));
        assert!(!error.to_string().contains("--source"));
        #[cfg(feature = "cli")]
        assert!(error.for_command_line().to_string().contains("--source"));
    }

    #[test]
    fn a_context_without_the_factory_is_refused() {
        let bytes = table_to_bytes(&orders(Some("crm"), ReadOptions::default())).unwrap();
        let error = table_from_bytes(&bytes, &SessionContext::new()).unwrap_err();
        assert_eq!(error.message(), "the context has no MongoTableFactory");
    }
}
