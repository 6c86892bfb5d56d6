//! One run of one statement.

use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement as PlanStatement};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{CreateExternalTable, Statement as Parsed};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, Statement as Sql};
use futures::{StreamExt, TryStreamExt, stream};

use super::files::COMPRESSION_KEY;
use super::settings::Settings;
use super::warehouse::in_warehouse;
use super::{Session, Statement};
use crate::cluster::dispatch::{run_remotely, stage_remotely};
use crate::error::redact;
use crate::error::{Error, Result, refuse};
use crate::files::ParquetTable;
use crate::files::write::FileWrite;
use crate::statement::Progress;

pub(super) fn table_reference(name: &ast::ObjectName) -> Result<TableReference> {
    Ok(object_name_to_table_reference(name.clone(), false)?)
}

impl Session {
    pub(super) async fn run(
        &self,
        statement: &Statement,
        state: &SessionState,
    ) -> Result<Option<SendableRecordBatchStream>> {
        let plan = match &statement.parsed {
            Parsed::CopyTo(copy) => return self.copy(copy, state).await.map(|()| None),
            Parsed::CreateExternalTable(create) => plan_external_table(create, state).await?,
            Parsed::Explain(explain) if let Some(query) = source_of_write(&explain.statement) => {
                if explain.options.analyze {
                    refuse!(
                        "EXPLAIN ANALYZE would carry out the write; use it on the SELECT alone"
                    );
                }
                let mut explain = explain.clone();
                *explain.statement = query;
                self.plan(Parsed::Explain(explain), state).await?
            }
            Parsed::Statement(sql) => match &**sql {
                Sql::Insert(insert) => return self.insert(insert, state).await.map(|()| None),
                Sql::AlterTable(alter) => {
                    return self.add_partitions(alter, state).await.map(|()| None);
                }
                Sql::CreateTable(create)
                    if let Some(external) =
                        in_warehouse(create, &Settings::of(state.config_options()).warehouse)? =>
                {
                    plan_external_table(&external, state).await?
                }
                Sql::CreateView(_) => {
                    return self
                        .create_view(statement.parsed.clone(), state)
                        .await
                        .map(|()| None);
                }
                Sql::ShowDatabases { .. } | Sql::ShowSchemas { .. } => {
                    let query = "SELECT DISTINCT table_catalog, table_schema FROM information_schema.tables WHERE table_schema <> 'information_schema' ORDER BY 1, 2";
                    self.plan(state.sql_to_statement(query, &Default::default())?, state)
                        .await?
                }
                // DataFusion hands `WHERE false`, a subquery or a LIMIT to a table as no filter at all.
                Sql::Delete(_) | Sql::Update(_) | Sql::Merge(_) | Sql::Truncate(_) => {
                    refuse!(
                        "DELETE, UPDATE, MERGE and TRUNCATE are not supported; replace a partition with INSERT OVERWRITE, or documents with the option upsert_key"
                    )
                }
                _ => self.plan(statement.parsed.clone(), state).await?,
            },
            other => self.plan(other.clone(), state).await?,
        };
        let context = match &plan {
            LogicalPlan::Statement(PlanStatement::SetVariable(set))
                if set.variable == "datafusion.execution.time_zone" =>
            {
                refuse!(
                    "the time zone is fixed when the session starts; use --timezone, or a table's timezone option"
                )
            }
            // MaxCompute's scripts start with these.
            LogicalPlan::Statement(PlanStatement::SetVariable(set))
                if set.variable.to_lowercase().starts_with("odps.") =>
            {
                return Ok(None);
            }
            LogicalPlan::Ddl(DdlStatement::DropTable(drop))
                if !drop.if_exists && !self.context.table_exist(drop.name.clone())? =>
            {
                refuse!(
                    "{} is not a declared table; DROP TABLE never drops a collection or a file",
                    drop.name
                )
            }
            LogicalPlan::Statement(_)
            | LogicalPlan::Ddl(DdlStatement::CreateFunction(_) | DdlStatement::DropFunction(_)) => {
                self.context.clone()
            }
            // These share the catalog, and report to this statement's progress.
            _ => SessionContext::new_with_state(state.clone()),
        };
        let plan = context
            .execute_logical_plan(plan)
            .await?
            .into_unoptimized_plan();
        if plan.schema().fields().is_empty() {
            return run_to_end(plan, state).await.map(|()| None);
        }
        start(plan, state.clone()).await.map(Some)
    }

    pub(super) async fn plan(
        &self,
        statement: Parsed,
        state: &SessionState,
    ) -> Result<LogicalPlan> {
        let names = state.resolve_table_references(&statement)?;
        // These go through information_schema too, but need no table that they do not name.
        let shows_no_listing = matches!(&statement, Parsed::Statement(sql) if matches!(**sql, Sql::ShowColumns { .. } | Sql::ShowCreate { .. } | Sql::ShowVariable { .. } | Sql::ShowFunctions { .. }));
        self.catalogs
            .iter()
            .for_each(|catalog| catalog.forget_listing());
        let error = match state.statement_to_plan(statement).await {
            Ok(plan) if shows_no_listing => return Ok(plan),
            Ok(plan) => return self.list_tables_for(&plan).await.map(|()| plan),
            Err(cause) => Error::from(cause),
        };
        let message = error.to_string();
        let unknown = names.iter().find(|name| {
            message.starts_with("table '")
                && message.ends_with(&format!("{}' not found", name.table()))
        });
        Err(match unknown {
            Some(name) => self.no_such_table(name).await,
            None => error,
        })
    }

    pub(super) async fn plan_query(
        &self,
        query: &ast::Query,
        state: &SessionState,
    ) -> Result<LogicalPlan> {
        self.plan(
            Parsed::Statement(Box::new(Sql::Query(Box::new(query.clone())))),
            state,
        )
        .await
    }

    /// The write runs on a task of its own, so that it can clean up, or finish its commit, after its caller has gone.
    pub(super) async fn write(
        &self,
        mut export: FileWrite,
        rows: LogicalPlan,
        state: &SessionState,
    ) -> Result<()> {
        rows.apply_with_subqueries(|node| {
            let table = if let LogicalPlan::TableScan(scan) = node {
                source_as_provider(&scan.source).ok()
            } else {
                None
            };
            export.reads_target |= table
                .as_deref()
                .and_then(|table| table.downcast_ref::<ParquetTable>())
                .is_some_and(|table| table.root().path.prefix_matches(&export.target.path));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let (running, (_caller, gone)) = (
            self.writes.clone().read_owned().await,
            tokio::sync::oneshot::channel::<()>(),
        );
        export.allow_empty_overwrite = Settings::of(state.config_options()).allow_empty_overwrite;
        export.threads = state.config().target_partitions().clamp(1, 8);
        let (progress, state, in_parts) = (
            crate::statement::StatementContext::of(state.config())
                .progress
                .clone(),
            state.clone(),
            !export.single_file,
        );
        let described = export.clone();
        let input = move |stage: String| async move {
            let writer = crate::PartWriter::new(&described, &stage)?;
            match if in_parts {
                stage_remotely(&rows, &state, writer).await?
            } else {
                None
            } {
                Some(staged) => Ok(staged),
                None => Ok((start(rows, state).await?, Vec::new())),
            }
        };
        let task = tokio::spawn(async move {
            let written = export.run(input, async { _ = gone.await }).await;
            progress.update(|report| report.written = written.as_ref().ok().cloned());
            drop(running);
            written.map(drop)
        });
        task.await?
    }
}

/// The rows of a plan. Their stream ends only once every scan's misfits have been judged and saved.
async fn start(plan: LogicalPlan, state: SessionState) -> Result<SendableRecordBatchStream> {
    if let Some(rows) = run_remotely(&plan, &state).await? {
        return Ok(rows);
    }
    let rows = DataFrame::new(state, plan).execute_stream().await?;
    Ok(rows)
}

pub(super) async fn run_to_end(plan: LogicalPlan, state: &SessionState) -> Result<()> {
    let mut rows = start(plan, state.clone()).await?;
    while rows.try_next().await?.is_some() {}
    Ok(())
}

/// Planned under a name that no collection can have, since DataFusion looks the new name up, which would sample a
/// collection of that name and need its server.
async fn plan_external_table(
    create: &CreateExternalTable,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let mut nameless = CreateExternalTable {
        name: ast::Ident::new("$").into(),
        ..create.clone()
    };
    for (key, _) in nameless
        .options
        .iter_mut()
        .filter(|_| create.file_type == "PARQUET")
    {
        if key
            .trim_start_matches("format.")
            .eq_ignore_ascii_case("compression")
        {
            *key = COMPRESSION_KEY.to_owned();
        }
    }
    let mut plan = state
        .statement_to_plan(Parsed::CreateExternalTable(nameless))
        .await?;
    if let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(command)) = &mut plan {
        (command.name, command.definition) = (
            table_reference(&create.name)?,
            Some(redact(&create.to_string())),
        );
    }
    Ok(plan)
}

/// The query that an INSERT or COPY writes.
fn source_of_write(statement: &Parsed) -> Option<Parsed> {
    let query = match statement {
        Parsed::CopyTo(copy) => super::copy::source_query(copy).ok()?,
        Parsed::Statement(sql) if let Sql::Insert(insert) = &**sql => *insert.source.clone()?,
        _ => return None,
    };
    Some(Parsed::Statement(Box::new(Sql::Query(Box::new(query)))))
}
