//! `CREATE EXTERNAL TABLE ... STORED AS MONGODB`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, Schema, SchemaRef, TimeUnit};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::CreateExternalTable;
use mongodb::Client;
use object_store::ObjectStoreExt;

use super::options::table_options;
use super::{MongoTable, TableBuilder, ddl};
use crate::error::{Result, refuse};
use crate::files::Location;
use crate::raw::time::Zone;
use crate::schema::{Mapping, map_leaves, timestamp};
use crate::source::server::Server;
use crate::source::{Source, SourceRegistry};
use crate::statement::{StatementContext, session_zone};
use crate::syntax::Params;

/// The word after `STORED AS`, under which the factory is registered.
pub(crate) const FILE_TYPE: &str = "MONGODB";
const MAX_MAPPING_FILE_BYTES: u64 = 8 << 20;

/// Makes the tables of `CREATE EXTERNAL TABLE ... STORED AS MONGODB`. Give it to
/// [`register`](crate::register).
#[derive(Clone, Debug, Default)]
pub struct MongoTableFactory {
    /// What a LOCATION can name. The clones of a factory share it.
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
        let source = Source::Server(Server::from_client(client));
        self.sources.register(name, source);
        self
    }

    async fn table(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<MongoTable> {
        let options = table_options(&command.options)?;
        let [location] = &command.locations[..] else {
            refuse!("a MONGODB table has one LOCATION")
        };
        if !command.table_partition_cols.is_empty()
            || !command.order_exprs.is_empty()
            || !command.column_defaults.is_empty()
        {
            refuse!("a MONGODB table takes no PARTITIONED BY, WITH ORDER or DEFAULT");
        }

        let runtime = state.runtime_env();
        let source = self.sources.resolve(location, runtime).await?;
        let database = options.get("database").map(String::as_str);
        let collection = options.get("collection").map(String::as_str);
        let mut builder = TableBuilder::at(source, database, collection)?
            .runtime(runtime.clone())
            .timezone(&*session_zone(state.config_options())?.name);

        let statement = StatementContext::of(state.config());
        let params = statement.params.as_deref();
        for (key, value) in &options {
            builder = builder.set_option(key, value, params)?;
        }
        if let Some(file) = options.get("mapping_file") {
            let mapping = read_mapping(file, params, runtime).await;
            builder = builder.mapping(mapping.map_err(|error| error.at(file))?);
        }
        if !command.schema.fields().is_empty() {
            let zone = builder.rules()?.zone;
            builder = builder.schema(listed_schema(command.schema.fields(), &zone));
        }
        builder.definition = Some(ddl::definition(command, &options));
        builder.build_reporting_to(&statement.progress).await
    }
}

#[async_trait]
impl TableProviderFactory for MongoTableFactory {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> DataFusionResult<Arc<dyn TableProvider>> {
        Ok(Arc::new(self.table(state, command).await?))
    }
}

/// The schema of a column list, in the types that a table reads.
fn listed_schema(listed: &Fields, zone: &Zone) -> SchemaRef {
    let fields = listed.iter().map(|field| {
        let data_type = map_leaves(field.data_type(), &|leaf| listed_type(leaf, zone));
        field.as_ref().clone().with_data_type(data_type)
    });
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

/// The type that a table gives a leaf of its column list.
///
/// Every timestamp is an instant in the table's zone. A bare TIMESTAMP is in milliseconds, since
/// DataFusion's own, in nanoseconds, ends in the year 2262.
fn listed_type(listed: &DataType, zone: &Zone) -> DataType {
    match listed {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => timestamp(zone),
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
    let bytes = object.bytes().await?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        refuse!("the file is not UTF-8 text", advice = "save it as UTF-8");
    }
    Mapping::parse(&text, params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_timestamp_is_in_the_tables_zone() {
        use TimeUnit::{Microsecond, Millisecond, Nanosecond};
        let zone = Zone::new("Asia/Tokyo").unwrap();
        let bare = |unit| DataType::Timestamp(unit, None);
        let utc = |unit| DataType::Timestamp(unit, Some("UTC".into()));
        let tokyo = |unit| DataType::Timestamp(unit, Some("Asia/Tokyo".into()));
        let cases = [
            (bare(Nanosecond), tokyo(Millisecond)),
            (bare(Microsecond), tokyo(Microsecond)),
            (utc(Nanosecond), tokyo(Nanosecond)),
            (DataType::Utf8View, DataType::Utf8),
            (DataType::Date32, DataType::Date32),
        ];
        for (listed, expected) in cases {
            assert_eq!(listed_type(&listed, &zone), expected);
        }
    }
}
