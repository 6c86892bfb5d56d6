//! Runs a statement again when its failure has a cure, as long as no row has been delivered.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};

use super::settings::Settings;
use super::{Session, Statement, parse_size};
use crate::error::{Curable, Error, ErrorKind, Result};
use crate::statement::Progress;
use crate::table::{Database, MongoTable};

const MAX_RESTARTS: u32 = 3;

/// What has been tried for one statement. Each cure is tried once, so the runs are few.
#[derive(Default)]
struct Cures {
    restarts: u32,
    sort_merge_joins: bool,
    remade_views: bool,
    reinferred: HashSet<(TableReference, Option<String>)>,
}

impl Session {
    /// Boxed, so that all of a statement's code is compiled here once, and not again in each crate that awaits it.
    #[inline(never)]
    pub(super) fn execute_holding_back<'a>(
        &'a self,
        statement: &'a Statement,
        progress: &'a Progress,
        bytes: usize,
    ) -> BoxFuture<'a, Result<Option<SendableRecordBatchStream>>> {
        Box::pin(self.run_until_cured(statement, progress, bytes))
    }

    async fn run_until_cured(
        &self,
        statement: &Statement,
        progress: &Progress,
        bytes: usize,
    ) -> Result<Option<SendableRecordBatchStream>> {
        let mut cures = Cures::default();
        loop {
            let mut state = self.context.state();
            state
                .config_mut()
                .set_extension(Arc::new(crate::statement::StatementContext {
                    progress: progress.clone(),
                    params: Some(statement.params.clone()),
                    must_resume: cures.restarts > 0,
                }));
            state.config_mut().options_mut().optimizer.prefer_hash_join &= !cures.sort_merge_joins;
            let attempt = async {
                match Box::pin(self.run(statement, &state)).await? {
                    Some(rows) => hold_back(rows, bytes, progress.clone()).await.map(Some),
                    None => Ok(None),
                }
            };
            match attempt.await {
                Err(error) => self.cure(error, statement, &state, &mut cures).await?,
                done => return done,
            }
            progress.restart();
        }
    }

    /// Gives the error back if nothing can be done about it.
    async fn cure(
        &self,
        error: Error,
        statement: &Statement,
        state: &SessionState,
        cures: &mut Cures,
    ) -> Result<()> {
        let progress = crate::statement::StatementContext::of(state.config())
            .progress
            .clone();
        match &error.curable {
            None if error.kind() == ErrorKind::Interrupted && cures.restarts < MAX_RESTARTS => {
                cures.restarts += 1;
                progress.notice(format!(
                    "running the statement again, since a scan was cut short: {}",
                    first_sentence(&error)
                ));
                Ok(())
            }
            Some(Curable::JoinMemory) if !cures.sort_merge_joins => {
                cures.sort_merge_joins = true;
                progress.notice(
                    "a join does not fit in memory; running the statement again with a join that spills to disk"
                        .to_owned(),
                );
                Ok(())
            }
            Some(Curable::Misfit(_) | Curable::Missing(_) | Curable::UntypedColumn) => {
                self.reinfer(error, statement, state, cures).await
            }
            _ => Err(error),
        }
    }

    async fn reinfer(
        &self,
        error: Error,
        statement: &Statement,
        state: &SessionState,
        cures: &mut Cures,
    ) -> Result<()> {
        let (progress, limit) = (
            crate::statement::StatementContext::of(state.config())
                .progress
                .clone(),
            Settings::of(state.config_options()).reinfer_limit,
        );
        let missing = if let Some(Curable::Missing(name)) = &error.curable {
            Some(name.clone())
        } else if error.curable == Some(Curable::UntypedColumn) {
            Some(String::new())
        } else {
            None
        };
        let (tables, views) = self.tables_and_views(&statement.parsed, state).await?;
        // An earlier statement may already have inferred the table under a view again.
        let mut changed = !views.is_empty() && !std::mem::replace(&mut cures.remade_views, true);
        for name in tables {
            let provider = self.table(&name).await?;
            let Some(table) = provider
                .as_deref()
                .and_then(|table| table.downcast_ref::<MongoTable>())
            else {
                continue;
            };
            let concerned = match missing.as_deref() {
                _ if !table.is_inferred() => false,
                Some("") => table.is_sampled() && table.has_untyped_columns(),
                Some(_) => true,
                None => error.curable == Some(Curable::Misfit(table.id())),
            };
            if !concerned || !cures.reinferred.insert((name.clone(), missing.clone())) {
                continue;
            }
            if table.is_sampled() {
                progress.notice(format!(
                    "the sample of {} did not foresee this: {}; inferring from every document",
                    table.source(),
                    first_sentence(&error)
                ));
            }
            let Some(better) = table
                .inferred_from_all(missing.as_deref(), parse_size(&limit)?, &progress)
                .await?
            else {
                progress.update(|report| report.notices.pop_if(|_| table.is_sampled()));
                return Err(error.advise(format!(
                    "Only a sample of {} was looked at, since it is larger than {limit}. To infer from every document: SET dfmongo.reinfer_limit = '1TB'",
                    table.source()
                )));
            };
            changed |= datafusion::catalog::TableProvider::schema(&better)
                != datafusion::catalog::TableProvider::schema(table)
                || table.is_sampled();
            let (schema, better) = (state.schema_for_ref(name.clone())?, Arc::new(better));
            let replaced = schema
                .downcast_ref::<Database>()
                .is_some_and(|database| database.replace_inferred(name.table(), better.clone()));
            if !replaced && schema.deregister_table(name.table())?.is_some() {
                schema.register_table(name.table().to_owned(), better)?;
            }
        }
        if !changed {
            return Err(error);
        }
        for view in views {
            self.create_view(view, state).await?;
        }
        Ok(())
    }
}

/// A message without its advice.
fn first_sentence(error: &Error) -> String {
    let message = error.to_string();
    let advice = [
        ". The type was",
        ". Did you mean",
        ". The columns are",
        ". A scan in",
        ". Convert with",
    ]
    .iter()
    .filter_map(|start| message.rfind(start))
    .min();
    message[..advice.unwrap_or(message.len())].to_owned()
}

/// Reads ahead by up to `bytes`, so that an error in that stretch comes before any row.
async fn hold_back(
    mut rows: SendableRecordBatchStream,
    bytes: usize,
    progress: Progress,
) -> Result<SendableRecordBatchStream> {
    let (schema, mut held, mut size) = (rows.schema(), Vec::new(), 0_usize);
    let rest = loop {
        if size >= bytes {
            break Some(rows);
        }
        let Some(batch) = rows.try_next().await? else {
            break None;
        };
        size = size.saturating_add(batch.get_array_memory_size());
        held.push(Ok(batch));
    };
    let rows = stream::iter(held).chain(stream::iter(rest).flatten());
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        schema,
        rows.inspect_ok(move |batch| {
            progress.update(|report| report.rows_returned += batch.num_rows() as u64)
        }),
    )))
}
