//! Files as tables: named by their path in a query, or declared `STORED AS PARQUET`.

use std::sync::{Arc, Weak};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, Session, TableProvider, TableProviderFactory};
use datafusion::common::Result;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, TableType};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use parking_lot::RwLock;

use crate::error::{Error, ErrorKind};
use crate::files::Location;
use crate::files::write::WRITE_OPTIONS;
use crate::files::{ParquetTable, with_bson_types};
use crate::source::dump::is_dump_name;
use crate::table::{MongoTable, normalise_options, session_zone};

const EXTENSIONS: [&str; 6] = ["parquet", "csv", "tsv", "arrow", "gz", "zst"];
/// How many rows of a CSV file decide its types.
const CSV_INFERENCE_ROWS: usize = 100_000;

fn extension(name: &str) -> String {
    name.rsplit_once('.')
        .map_or("", |(_, extension)| extension)
        .to_lowercase()
}

pub(super) fn looks_like_a_path(name: &str) -> bool {
    name.contains('/') || is_dump_name(name) || EXTENSIONS.contains(&extension(name).as_str())
}

/// Whether a location means a folder rather than one file or a pattern.
pub(super) fn is_folder(text: &str, location: &Location) -> bool {
    match &location.local {
        Some(path) if path.exists() => path.is_dir(),
        _ => text.ends_with('/') || !text.contains(['*', '?']) && !location.name().contains('.'),
    }
}

/// A schema in which a name that is no table may be a path.
#[derive(Debug)]
pub(super) struct WithFiles {
    pub declared: Arc<dyn SchemaProvider>,
    pub state: Weak<RwLock<SessionState>>,
}

#[async_trait]
impl SchemaProvider for WithFiles {
    fn table_names(&self) -> Vec<String> {
        self.declared.table_names()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let declared = self.declared.table(name).await?;
        let state = self
            .state
            .upgrade()
            .filter(|_| declared.is_none() && looks_like_a_path(name))
            .map(|state| state.read().clone());
        let Some(state) = state else {
            return Ok(declared);
        };
        match file_table(&state, name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            table => Ok(Some(table.map_err(|error| {
                if error.to_string().contains(name) {
                    error
                } else {
                    error.at(name)
                }
            })?)),
        }
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        self.declared.table_type(name).await
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        self.declared.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        self.declared.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.declared.table_exist(name)
    }
}

async fn file_table(state: &SessionState, path: &str) -> crate::Result<Arc<dyn TableProvider>> {
    let location = Location::parse(path, state.runtime_env())?;
    if is_folder(path, &location) {
        return Ok(Arc::new(
            ParquetTable::new(state, location, &Fields::empty(), &[]).await?,
        ));
    }
    if is_dump_name(path) && !path.contains(['*', '?']) {
        let mut builder = MongoTable::dump(path)
            .runtime(state.runtime_env().clone())
            .timezone(&*session_zone(state.config_options())?.name)
            .infer_all(true);
        builder.rest_only_if_needed = true;
        return Ok(Arc::new(builder.build().await?));
    }
    // A file that exists is never a pattern, whatever brackets its name has.
    let exact = location
        .local
        .as_ref()
        .filter(|path| path.is_file())
        .and_then(|path| url::Url::from_file_path(path).ok());
    let url = exact.map_or_else(
        || ListingTableUrl::parse(path),
        |url| ListingTableUrl::try_new(url, None),
    )?;
    let first = async {
        url.list_all_files(state, &*location.store, "")
            .await?
            .try_next()
            .await
    };
    let first = match first.await {
        Ok(Some(first)) => first,
        Err(cause) if !matches!(&cause, datafusion::error::DataFusionError::ObjectStore(cause) if matches!(**cause, object_store::Error::NotFound { .. })) =>
        {
            return Err(cause.into());
        }
        _ => return Err(Error::new(ErrorKind::NotFound, "no such file")),
    };
    let (compression, plain) = match extension(path).as_str() {
        "gz" => (FileCompressionType::GZIP, &path[..path.len() - 3]),
        "zst" => (FileCompressionType::ZSTD, &path[..path.len() - 4]),
        _ => (FileCompressionType::UNCOMPRESSED, path),
    };
    let kind = extension(plain);
    let format: Arc<dyn FileFormat> = match kind.as_str() {
        "csv" | "tsv" => Arc::new(
            CsvFormat::default()
                .with_delimiter(if kind == "csv" { b',' } else { b'\t' })
                .with_file_compression_type(compression)
                .with_schema_infer_max_rec(CSV_INFERENCE_ROWS),
        ),
        _ => match state.get_file_format_factory(&kind) {
            Some(factory) => factory.create(state, &Default::default())?,
            None => {
                return Err(crate::error::unknown(
                    "file extension",
                    &kind,
                    &["parquet", "csv", "tsv", "json", "bson", "arrow"],
                ));
            }
        },
    };
    let options = ListingOptions::new(format).with_file_extension("");
    let table = |schema| {
        ListingTable::try_new(
            ListingTableConfig::new(url.clone())
                .with_listing_options(options.clone())
                .with_schema(schema),
        )
    };
    let mut schema = options.infer_schema(state, &url).await?;
    if matches!(kind.as_str(), "csv" | "tsv") {
        schema = keep_codes_as_text(state, &table(retype(&schema, |_| true))?, &schema).await?;
    } else if kind == "parquet" {
        schema = with_bson_types(&schema, &location, &[first]).await;
    }
    Ok(Arc::new(table(schema)?))
}

fn retype(schema: &Schema, as_text: impl Fn(usize) -> bool) -> SchemaRef {
    let fields = schema.fields().iter().enumerate().map(|(at, field)| {
        if as_text(at) {
            Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8))
        } else {
            field.clone()
        }
    });
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

/// Arrow reads the postcode `00123` as 123, and a 17-digit amount as a double. Such a column stays text.
async fn keep_codes_as_text(
    state: &SessionState,
    as_text: &ListingTable,
    schema: &Schema,
) -> Result<SchemaRef> {
    let numeric: Vec<_> = (0..schema.fields().len())
        .filter(|at| schema.field(*at).data_type().is_numeric())
        .collect();
    let mut lossy = vec![false; schema.fields().len()];
    if !numeric.is_empty() {
        let mut batches = execute_stream(
            as_text.scan(state, Some(&numeric), &[], None).await?,
            state.task_ctx(),
        )?;
        while let Some(batch) = batches.try_next().await? {
            for (at, values) in numeric.iter().zip(batch.columns()) {
                let float = schema.field(*at).data_type().is_floating();
                let loses = |text: &str| {
                    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..])
                        || float && text.len() > 15 && crate::compat::digits::loses_digits(text)
                };
                lossy[*at] = lossy[*at] || values.as_string::<i32>().iter().flatten().any(loses);
            }
        }
    }
    Ok(retype(schema, |at| lossy[at]))
}

/// Makes a folder a [`ParquetTable`], and leaves single files and patterns to DataFusion's own factory.
#[derive(Debug)]
pub(super) struct ParquetFactory(pub Option<Arc<dyn TableProviderFactory>>);

/// DataFusion refuses the option `compression` on a Parquet table, so it is planned under this key.
pub(super) const COMPRESSION_KEY: &str = "write.compression";

#[async_trait]
impl TableProviderFactory for ParquetFactory {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let text = command.locations.first().map_or("", String::as_str);
        let location = Location::parse(text, state.runtime_env())?;
        let folder = command.locations.len() == 1
            && (is_folder(text, &location) || !command.table_partition_cols.is_empty());
        if let Some(factory) = self.0.as_ref().filter(|_| !folder) {
            return factory.create(state, command).await;
        }
        let partitioned_by: Vec<_> = command
            .table_partition_cols
            .iter()
            .map(|name| super::copy::unquoted(name))
            .collect();
        let mut table =
            ParquetTable::new(state, location, command.schema.fields(), &partitioned_by).await?;
        let options = command.options.iter().map(|(key, value)| {
            (
                if key == COMPRESSION_KEY {
                    "compression"
                } else {
                    key
                },
                value.clone(),
            )
        });
        for (key, value) in normalise_options(options, &WRITE_OPTIONS)? {
            table
                .options
                .set(&key, &value)
                .map_err(|error| error.at(format!("the option {key}")))?;
        }
        table.definition = command.definition.clone();
        Ok(Arc::new(table))
    }
}
