//! The `TableProvider`.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{conjunction_opt, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use mongodb::Client;

use super::TableBuilder;
use super::builder::Place;
use super::columns::Evidence;
use crate::error::{Result, refuse};
use crate::pushdown::Target;
use crate::schema::Column;
use crate::source::Dataset;
use crate::source::server::Server;
use crate::statement::Progress;
use crate::table::scan::{End, Scan, ScanExec, TableSpec};

/// A source this small is read again for every unknown name, in case it has changed.
const CHEAP_TO_REREAD_BYTES: u64 = 16 << 20;

/// A MongoDB collection or a dump, as a table for any DataFusion context.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use datafusion_mongodb::{MongoTable, datafusion::prelude::SessionContext, mongodb::Client};
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let client = Client::with_uri_str("mongodb://127.0.0.1:27017").await?;
/// let orders = MongoTable::builder(client, "shop", "orders").timezone("Asia/Shanghai").build().await?;
///
/// let context = SessionContext::new();
/// context.register_table("orders", Arc::new(orders))?;
/// context.sql("SELECT status, count(*) FROM orders GROUP BY status").await?.show().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct MongoTable {
    pub(crate) table: Arc<TableSpec>,
    pub(crate) origin: Arc<(TableBuilder, Evidence)>,
    /// Set on a copy of the table, for one scan of one plan.
    pub(crate) ends: Vec<End<()>>,
}

impl MongoTable {
    /// Starts a table over a collection, a view, or a range of collections such as `t_[00-15]`.
    pub fn builder(
        client: Client,
        database: impl Into<String>,
        collection: impl Into<String>,
    ) -> TableBuilder {
        TableBuilder::new(Place::Collection {
            server: Server::from_client(client),
            database: database.into(),
            collection: collection.into(),
        })
    }

    /// Starts a table over a `.bson` or `.json` dump, gzipped or not, given as a path or URL.
    pub fn dump(location: impl Into<String>) -> TableBuilder {
        TableBuilder::new(Place::Dump(location.into()))
    }

    /// The builder that made this table, with all of its options.
    pub(crate) fn builder_used(&self) -> &TableBuilder {
        &self.origin.0
    }

    pub(crate) fn id(&self) -> u64 {
        self.table.id
    }

    pub(crate) fn source(&self) -> &Dataset {
        &self.table.source
    }

    pub(crate) fn columns(&self) -> &[Column] {
        &self.table.columns
    }

    pub(crate) fn is_inferred(&self) -> bool {
        self.origin.0.infers()
    }

    /// Whether inference chose the columns and their order, and not only some types.
    pub(crate) fn has_inferred_columns(&self) -> bool {
        self.is_inferred() && self.origin.0.mapping.is_none()
    }

    /// Whether the sample saw some column only as null, which makes it text for now.
    pub(crate) fn has_untyped_columns(&self) -> bool {
        self.table.schema.flattened_fields().iter().any(|field| {
            field
                .metadata()
                .get(crate::BSON_TYPE_KEY)
                .is_some_and(|seen| seen == "null")
        })
    }

    pub(crate) fn is_sampled(&self) -> bool {
        !self.origin.1.whole
    }

    /// The same table, inferred from every document. `None` if that means reading more than `most_bytes`.
    ///
    /// `missing` is a name that the statement could not find. Without one, a value did not fit.
    pub(crate) async fn inferred_from_all(
        &self,
        missing: Option<&str>,
        most_bytes: u64,
        progress: &Progress,
    ) -> Result<Option<Self>> {
        let (builder, mut evidence) = (*self.origin).clone();
        let opened = self.table.source.open().await?;
        evidence.wanted.extend(missing.map(str::to_owned));
        if missing.is_none()
            || !evidence.whole
            || opened
                .bytes()
                .is_some_and(|bytes| bytes <= CHEAP_TO_REREAD_BYTES)
        {
            let Some(profile) = opened
                .census(most_bytes, progress)
                .await
                .map_err(|error| error.at(self.source()))?
            else {
                return Ok(None);
            };
            (evidence.profile, evidence.whole) = (Arc::new(profile), true);
        }
        builder
            .finish(self.table.source.clone(), evidence)
            .map(Some)
    }
}

impl std::fmt::Debug for MongoTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "MongoTable({})", self.table.source)
    }
}

#[async_trait]
impl TableProvider for MongoTable {
    fn schema(&self) -> SchemaRef {
        self.table.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.origin.0.definition.as_deref()
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(self.plan_insert_into(state, input, operation).await?)
    }

    /// A filter that the server can narrow is exact, because the scan checks each row itself.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        let pushes = self.table.pushdown && matches!(self.table.source, Dataset::Server { .. });
        let target = Target::new(&self.table.columns, &self.table.rules);
        let support = |filter: &&Expr| match pushes
            && !filter.is_volatile()
            && target.translate([*filter]).narrows()
        {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let schema = DFSchema::try_from(self.schema())?;
        // The session's own method would coerce the types again, and so undo what its analyzer has settled.
        let compile = |expr: &Expr| {
            create_physical_expr(expr, &schema, state.execution_props(), &Default::default())
        };
        let filters: Vec<_> = filters.iter().cloned().map(unnormalize_col).collect();
        let ends = self.ends.iter().map(|end| {
            Ok(End {
                key: end.key.clone(),
                compiled: compile(&end.key)?,
                order: end.order,
                rows: end.rows,
            })
        });
        let all_columns = || (0..self.table.columns.len()).collect();
        ScanExec::plan(Scan {
            statement: crate::statement::StatementContext::of(state.config()),
            projection: ProjectionExprs::from_indices(
                &projection.cloned().unwrap_or_else(all_columns),
                &self.table.schema,
            ),
            recheck: conjunction_opt(filters.iter().map(compile).collect::<Result<Vec<_>, _>>()?),
            ends: ends.collect::<Result<_>>()?,
            source: self.table.source.open().await?,
            table: self.table.clone(),
            late_filters: Vec::new(),
            filters,
            limit,
        })
    }
}
