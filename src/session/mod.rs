//! The ready session: DataFusion, the sources as catalogs, and the statements that DataFusion lacks.

mod builder;
mod collections;
mod copy;
mod files;
mod insert;
mod listing;
mod rerun;
mod run;
mod script;
mod settings;
mod star;
mod views;
mod warehouse;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use tokio::sync::RwLock;

pub use self::builder::SessionBuilder;
pub use self::script::Statement;
pub(crate) use self::warehouse::{Declared, folder_under};
use crate::error::{Error, Result, refuse};
pub use crate::files::write::parse_size;
use crate::raw::Value;
use crate::source::{Source, SourceRegistry, source_variable};
use crate::statement::{Progress, Report};
use crate::syntax::Params;
use crate::table::{MongoCatalog, MongoTable, TableBuilder, one_document, session_zone};

/// Rows are held back up to this size, so that a statement can still be run again if an early one does not fit.
const HELD_BACK_BYTES: usize = 16 << 20;

/// Runs everything that the `dfmongo` command does.
///
/// ```
/// # use datafusion_mongodb::Session;
/// # #[tokio::main] async fn main() -> datafusion_mongodb::Result<()> {
/// let session = Session::builder().source("examples/data/shop").param("city", "Lyon").build().await?;
/// let outcome = session.sql("SELECT amount FROM orders WHERE address.city = ${city}").await?;
/// assert_eq!(outcome.report.rows_returned, 2);
/// # Ok(()) }
/// ```
pub struct Session {
    pub(crate) context: SessionContext,
    pub(crate) sources: Arc<SourceRegistry>,
    main: Option<Source>,
    catalogs: Vec<Arc<MongoCatalog>>,
    params: Arc<Params>,
    /// The main source as a LOCATION that holds no secret.
    location: Option<String>,
    /// Each write holds this until it has committed or cleaned up, even if its caller has gone.
    writes: Arc<RwLock<()>>,
}

/// The result of [`Session::sql`]: that of its last statement.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The columns, if the statement was a query.
    pub schema: Option<SchemaRef>,
    /// Its rows.
    pub batches: Vec<RecordBatch>,
    /// What it read and wrote.
    pub report: Report,
}

impl Session {
    /// Starts a session with no sources.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }

    /// The DataFusion context, for tables and functions of your own.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Splits a script into statements and binds its parameters. Nothing is run.
    pub fn parse(&self, script: &str) -> Result<Vec<Statement>> {
        script::parse(script, &self.params)
    }

    /// The same with further parameters, given as a document in Extended JSON. They keep their types: text stays
    /// text whatever it looks like.
    pub fn parse_with(&self, script: &str, params: &str) -> Result<Vec<Statement>> {
        let (mut all, given) = (
            (*self.params).clone(),
            one_document(params, None)?.to_vec()?,
        );
        let mut elements = Value::document(&given).elements()?;
        while let Some((name, value)) = elements.next()? {
            all.set_typed(&String::from_utf8_lossy(name.bytes), value)?;
        }
        script::parse(script, &Arc::new(all))
    }

    /// Starts a table over a collection of the main source, in its default database unless one is given.
    pub fn collection(&self, database: Option<&str>, name: &str) -> Result<TableBuilder> {
        let Some(origin) = self.main.clone() else {
            refuse!("the session has no source")
        };
        let zone = session_zone(self.context.state().config_options())?;
        Ok(TableBuilder::at(origin, database, Some(name))?
            .runtime(self.context.runtime_env())
            .timezone(&*zone.name))
    }

    /// The same as [`execute`](Self::execute), but no row is given before all are there. So a late value that does
    /// not fit an inferred type still leads to a second run.
    pub async fn execute_whole(
        &self,
        statement: &Statement,
        progress: &Progress,
    ) -> Result<Option<SendableRecordBatchStream>> {
        self.execute_holding_back(statement, progress, usize::MAX)
            .await
    }

    /// The columns of a [query](Statement::is_query), which is planned and not run.
    pub async fn describe(&self, query: &Statement) -> Result<SchemaRef> {
        match query.is_query() {
            true if let Some(rows) = self
                .execute_holding_back(query, &Progress::default(), 0)
                .await? =>
            {
                Ok(rows.schema())
            }
            _ => refuse!("only a query has columns"),
        }
    }

    pub(crate) fn params(&self) -> &Params {
        &self.params
    }

    /// A LOCATION with no secret in it for the source of this name, or else for the main source.
    pub(crate) fn location_of(&self, name: &str, or_main: bool) -> Option<String> {
        let variable = source_variable(name);
        match self.sources.named(name) {
            Some(Source::Server(server))
                if crate::source::server::is_uri(&server.to_string())
                    && !server.to_string().contains("***") =>
            {
                Some(server.to_string())
            }
            Some(_) => Some(name.to_owned()),
            None if std::env::var_os(&variable).is_some() => Some(format!("env:{variable}")),
            None => self.location.clone().filter(|_| or_main),
        }
    }

    /// Runs a script up to its first failing statement, and keeps the last one's rows in memory.
    pub async fn sql(&self, script: &str) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        for statement in self.parse(script)? {
            let progress = Progress::default();
            let rows = self.execute_whole(&statement, &progress).await?;
            outcome.schema = rows.as_ref().map(|rows| rows.schema());
            outcome.batches =
                futures::stream::iter(rows.map(Ok::<_, datafusion::error::DataFusionError>))
                    .try_flatten()
                    .try_collect()
                    .await?;
            outcome.report = progress.report();
        }
        Ok(outcome)
    }

    /// Runs one statement. A query gives a stream of its rows; any other statement is complete on return.
    ///
    /// Dropping the future or the stream cancels the statement. `progress` holds its counts.
    pub async fn execute(
        &self,
        statement: &Statement,
        progress: &Progress,
    ) -> Result<Option<SendableRecordBatchStream>> {
        self.execute_holding_back(statement, progress, HELD_BACK_BYTES)
            .await
    }

    /// A `CREATE EXTERNAL TABLE` statement that declares a collection as it is inferred, with comments on what was seen.
    pub async fn schema_ddl(&self, collection: &str) -> Result<String> {
        let in_other_database = collection
            .split_once('.')
            .map(|(database, name)| TableReference::partial(database, name));
        for name in [TableReference::bare(collection)]
            .into_iter()
            .chain(in_other_database)
        {
            if let Some(table) = self
                .table(&name)
                .await?
                .as_deref()
                .and_then(|table| table.downcast_ref::<MongoTable>())
            {
                let stem = if table.source().to_string() == collection {
                    std::path::Path::new(collection)
                        .file_prefix()
                        .and_then(|stem| stem.to_str())
                } else {
                    None
                };
                return Ok(table.to_ddl(
                    stem.filter(|_| name.schema().is_none())
                        .unwrap_or(name.table()),
                    self.location.as_deref().unwrap_or_default(),
                ));
            }
        }
        Err(self.no_such_table(&TableReference::bare(collection)).await)
    }

    /// The names of the tables and collections in the default database. None is sampled.
    pub async fn table_names(&self) -> Result<Vec<String>> {
        self.names_beside(&TableReference::bare("")).await
    }

    /// The columns of a table or collection in the default database, or `None` if there is no such table.
    pub async fn table_schema(&self, name: &str) -> Result<Option<SchemaRef>> {
        Ok(self
            .table(&TableReference::bare(name))
            .await?
            .map(|table| table.schema()))
    }

    /// Waits until every write has ended: a cancelled one removes its staged files, or finishes the commit that it began.
    pub async fn settle(&self) {
        drop(self.writes.write().await);
    }

    /// Settles, and waits until cancelled scans have closed their cursors. No source can be read afterwards.
    pub async fn close(&self) {
        self.settle().await;
        self.sources.close().await;
    }

    async fn table(
        &self,
        name: &TableReference,
    ) -> Result<Option<Arc<dyn datafusion::catalog::TableProvider>>> {
        let state = self.context.state();
        let Ok(schema) = state.schema_for_ref(name.clone()) else {
            return Ok(None);
        };
        Ok(schema.table(name.table()).await?)
    }

    async fn names_beside(&self, name: &TableReference) -> Result<Vec<String>> {
        let Ok(schema) = self.context.state().schema_for_ref(name.clone()) else {
            refuse!("there is no source or database for {name}; add one with --source NAME=URI")
        };
        let mut names = schema.table_names();
        if let Some(database) = schema.downcast_ref::<crate::table::Database>() {
            names.extend(database.collection_names().await?);
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    async fn no_such_table(&self, name: &TableReference) -> Error {
        let names = match self.names_beside(name).await {
            Ok(names) => names,
            Err(error) => return error,
        };
        let advice = match crate::error::suggestion(name.table(), &names) {
            _ if files::looks_like_a_path(name.table()) => ", and no such file".to_owned(),
            near if !near.is_empty() => near,
            _ if self.location.is_none() && name.schema().is_none() => {
                ". No SOURCE is given, and MONGODB_URI is not set".to_owned()
            }
            _ if name.catalog().is_none()
                && name.schema().is_some_and(|source| self.context.catalog(source).is_some()) =>
            {
                ". A table of a further source is written source.database.collection".to_owned()
            }
            _ if names.is_empty()
                && name.schema().is_none()
                && self.context.state().config_options().catalog.default_schema == "public" =>
            {
                ". The source names no database; add one to it, or write database.collection".to_owned()
            }
            _ if names.is_empty() => {
                ". Its database has no collections; name the right one in the URI, or write database.collection"
                    .to_owned()
            }
            _ => format!(". There are {}", crate::error::excerpt(&names.join(", "), 200)),
        };
        Error::new(
            crate::ErrorKind::NotFound,
            format!("there is no table or collection {name}{advice}"),
        )
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session")
            .field("source", &self.location)
            .finish_non_exhaustive()
    }
}
