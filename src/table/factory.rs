//! `CREATE EXTERNAL TABLE ... STORED AS MONGODB`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, Schema, TimeUnit};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::CreateExternalTable;
use mongodb::Client;
use object_store::ObjectStoreExt;

use super::options::table_options;
use super::{MongoTable, TableBuilder, ddl, session_zone};
use crate::error::{Error, Result, refuse};
use crate::files::Location;
use crate::raw::time::Zone;
use crate::schema::{Mapping, map_leaves};
use crate::source::server::Server;
use crate::source::{Source, SourceRegistry};
use crate::statement::Progress;
use crate::syntax::Params;

pub(crate) const FILE_TYPE: &str = "MONGODB";
const MAX_MAPPING_FILE_BYTES: u64 = 8 << 20;

/// Makes the tables of `CREATE EXTERNAL TABLE ... STORED AS MONGODB`. Give it to [`register`](crate::register).
#[derive(Clone, Debug, Default)]
pub struct MongoTableFactory {
    pub(crate) sources: Arc<SourceRegistry>,
}

impl MongoTableFactory {
    /// A factory whose LOCATION is a URI, `env:VARIABLE` or a dump.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets `LOCATION 'name'` use a client of your own.
    #[must_use]
    pub fn with_client(self, name: &str, client: Client) -> Self {
        self.sources
            .name(name, Source::Server(Server::from_client(client)));
        self
    }

    async fn table(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<MongoTable> {
        let (options, runtime) = (table_options(&command.options)?, state.runtime_env());
        let [location] = &command.locations[..] else {
            refuse!("a MONGODB table has one LOCATION")
        };
        if !command.table_partition_cols.is_empty()
            || !command.order_exprs.is_empty()
            || !command.column_defaults.is_empty()
        {
            refuse!("a MONGODB table takes no PARTITIONED BY, WITH ORDER or DEFAULT");
        }
        let (origin, option) = (self.sources.resolve(location, runtime).await?, |key| {
            options.get(key).map(String::as_str)
        });
        let mut builder = TableBuilder::at(origin, option("database"), option("collection"))?
            .runtime(runtime.clone())
            .timezone(&*session_zone(state.config_options())?.name);
        let params = crate::statement::StatementContext::of(state.config())
            .params
            .clone();
        for (key, value) in &options {
            builder = builder
                .set(key, value, params.as_deref())
                .map_err(|error| error.at(format!("the option {key}")))?;
        }
        if let Some(file) = options.get("mapping_file") {
            builder = builder.mapping(
                read_mapping(file, params.as_deref(), runtime)
                    .await
                    .map_err(|error| error.at(file))?,
            );
        }
        if !command.schema.fields().is_empty() {
            let zone = builder.rules()?.zone;
            let fields = command.schema.fields().iter().map(|field| {
                field
                    .as_ref()
                    .clone()
                    .with_data_type(map_leaves(field.data_type(), &|leaf| {
                        listed_type(leaf, &zone)
                    }))
            });
            builder = builder.schema(Arc::new(Schema::new(fields.collect::<Fields>())));
        }
        builder.definition = Some(ddl::definition(command, &options));
        builder
            .build_reporting_to(
                &crate::statement::StatementContext::of(state.config())
                    .progress
                    .clone(),
            )
            .await
    }
}

#[async_trait]
impl TableProviderFactory for MongoTableFactory {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> datafusion::error::Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(self.table(state, command).await?))
    }
}

/// A timestamp is an instant in the table's zone. DataFusion's own bare TIMESTAMP, in nanoseconds, ends in 2262.
fn listed_type(listed: &DataType, zone: &Zone) -> DataType {
    match listed {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => crate::schema::timestamp(zone),
        DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, Some(zone.name.clone())),
        DataType::Utf8View => DataType::Utf8,
        other => other.clone(),
    }
}

async fn read_mapping(
    file: &str,
    params: Option<&Params>,
    runtime: &RuntimeEnv,
) -> Result<Mapping> {
    let location = Location::parse(file, runtime)?;
    let object = location.store.get(&location.path).await?;
    if object.meta.size > MAX_MAPPING_FILE_BYTES {
        refuse!("a mapping may have up to {MAX_MAPPING_FILE_BYTES} bytes");
    }
    match encoding_rs::UTF_8.decode(&object.bytes().await?) {
        (text, _, false) => Mapping::parse(&text, params),
        _ => Err(Error::invalid(
            "the file is not UTF-8 text; save it as UTF-8",
        )),
    }
}
