//! `INSERT INTO` a collection.
//!
//! A collection has no commit. So the first documents wait until a fault in them can no longer leave a part behind,
//! and an error after that says how far the write came.

use std::fmt;
use std::io::{Read, Seek, Write};
use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};
use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::stream::{self, BoxStream, FuturesOrdered};
use futures::{StreamExt, TryStreamExt};

use super::MongoTable;
use crate::compute::prefetch;
use crate::encode::DocumentEncoder;
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::raw::json::describe;
use crate::raw::{Batch, Kind};
use crate::schema::{Column, Kinds, Origin, Path};
use crate::source::Dataset;
use crate::source::server::{
    Collection, Destination, REQUEST_BYTES, REQUEST_DOCUMENTS, Reply, requests, retrying,
};
use crate::statement::{Progress, Written};
use crate::table::scan::ScanExec;

const HELD_BACK_BYTES: usize = 16 << 20;

struct CollectionSink {
    schema: SchemaRef,
    encoder: Arc<DocumentEncoder>,
    destination: Destination,
    name: String,
    upsert_key: Arc<[Path]>,
    request_documents: usize,
    concurrent_requests: usize,
    /// The whole query must run before the first document is sent.
    reads_first: bool,
}

pub(crate) const NO_OVERWRITE: &str = "a collection cannot be overwritten, since a failure would leave it half empty; \
    use INSERT INTO, with the table option upsert_key to replace documents";

impl MongoTable {
    pub(super) async fn plan_insert_into(
        &self,
        state: &dyn datafusion::catalog::Session,
        input: Arc<dyn ExecutionPlan>,
        operation: datafusion::logical_expr::dml::InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if operation != datafusion::logical_expr::dml::InsertOp::Append {
            refuse!("{NO_OVERWRITE}");
        }
        let sources = input.schema().fields().to_vec();
        let statement = crate::statement::StatementContext::of(state.config());
        self.plan_insert(
            input,
            self.table.columns.clone(),
            sources,
            &statement.progress,
        )
        .await
    }

    /// `input` has a column for each of `columns`, which the query's fields `sources` have filled.
    pub(crate) async fn plan_insert(
        &self,
        input: Arc<dyn ExecutionPlan>,
        columns: Vec<Column>,
        sources: Vec<FieldRef>,
        progress: &Progress,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (table, builder) = (&self.table, self.builder_used());
        let Dataset::Server {
            server,
            database,
            collection,
            reading,
        } = &table.source
        else {
            refuse!(
                "{} is a dump, which cannot be written to; use COPY",
                table.source
            )
        };
        let existing = server.describe(database, collection, reading).await?;
        if reading.pipeline.is_some() || existing.is_none() && !builder.create {
            table.source.open().await?;
            refuse!(
                "{} is a pipeline or a range of collections, which cannot be written to",
                table.source
            );
        }
        let upsert_key = self.upsert_paths(&columns)?;
        let indexed = |path: &Path| {
            path.0 == ["_id"]
                || existing
                    .iter()
                    .flat_map(|found| &found.indexes)
                    .any(|index| index.first() == Some(&path.to_string()))
        };
        if !upsert_key.is_empty() && !upsert_key.iter().any(indexed) {
            progress.notice(format!(
                "{} has no index on upsert_key, so each row searches all of it",
                table.source
            ));
        }
        let sink = CollectionSink {
            schema: input.schema(),
            encoder: Arc::new(DocumentEncoder {
                columns,
                sources,
                rules: table.rules.clone(),
                seen: table.profile.clone(),
            }),
            destination: server
                .destination(database, collection, Default::default())
                .await?,
            name: table.source.to_string(),
            request_documents: reading.batch_size.map_or(REQUEST_DOCUMENTS, |size| {
                REQUEST_DOCUMENTS.min(size as usize)
            }),
            // Of two rows with one key the later must win.
            concurrent_requests: reading
                .parallelism
                .filter(|_| upsert_key.is_empty())
                .unwrap_or(1),
            upsert_key: upsert_key.into(),
            reads_first: must_read_first(&input, existing.as_ref())?,
        };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
    }

    /// A key is a column's name, or else a path.
    fn upsert_paths(&self, columns: &[Column]) -> Result<Vec<Path>> {
        let path_of = |key: &String| {
            let path = match columns
                .iter()
                .chain(&self.table.columns)
                .find(|column| column.field.name() == key)
            {
                Some(Column {
                    origin: Origin::Path(path),
                    ..
                }) => path.clone(),
                Some(_) => refuse!("upsert_key {key} is not a column that holds one field"),
                None => Path(key.split('.').map(str::to_owned).collect()),
            };
            if path.dotted().is_none() {
                refuse!("upsert_key '{key}' has a name that a query cannot spell");
            }
            // Text would match none of the other values, and each row would be added beside its document.
            let column = columns.iter().find(|column| column.path() == Some(&path));
            if let Some((column, seen)) = column.zip(self.table.profile.at(&path.0))
                && column.field.data_type().is_string()
                && column.form.is_none()
                && seen.holds_only(Kinds::ALL)
                && seen.text_form().is_none()
                && !(column.inferred
                    && (seen.holds_only(Kinds::NUMBERS)
                        || seen.holds_only(Kinds::of(&[Kind::DateTime]))))
            {
                refuse!(
                    "upsert_key {key} is text, and the collection has {} there; give the column their type, or the mapping type text or objectid",
                    seen.kinds.names().join(" and ")
                );
            }
            Ok(path)
        };
        self.builder_used().upsert_key.iter().map(path_of).collect()
    }
}

/// A scan of the target would meet its own inserts and never end, and `max_errors` is judged only when a scan ends.
fn must_read_first(input: &Arc<dyn ExecutionPlan>, target: Option<&Collection>) -> Result<bool> {
    let mut must = false;
    input.apply(|node| {
        must |= node.name() == "FFI_ExecutionPlan";
        if let Some(scan) = node.downcast_ref::<ScanExec>().map(ScanExec::scan) {
            must |= scan.table.max_errors.is_some()
                || scan
                    .source
                    .collections()
                    .iter()
                    .any(|source| target.is_some_and(|target| source.may_show(target)));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(must)
}

#[async_trait]
impl DataSink for CollectionSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> datafusion::error::Result<u64> {
        let (progress, documents) = (
            crate::statement::StatementContext::of(context.session_config())
                .progress
                .clone(),
            self.hold_back(self.encode(rows)).await?,
        );
        let mut written = 0;
        let outcome = self.send(documents, |reply| {
            written += reply.written;
            progress.update(|report| {
                report.documents_written += reply.written;
                report.documents_replaced += reply.replaced;
            });
        });
        if let Err(error) = outcome.await {
            // Neither curable nor Interrupted, since a second run would write these documents again.
            let kind = if error.kind() == ErrorKind::Interrupted {
                ErrorKind::Connection
            } else {
                error.kind()
            };
            let were = if written == 1 {
                "document was"
            } else {
                "documents were"
            };
            return Err(Error::new(kind, error)
                .advise(format!("{written} {were} written to {}", self.name))
                .into());
        }
        progress.update(|report| {
            report.written = Some(Written {
                location: self.name.clone(),
                rows: written,
                ..Written::default()
            })
        });
        Ok(written)
    }
}

impl CollectionSink {
    /// Runs of documents that are large enough for a request, encoded while earlier ones are sent.
    fn encode(&self, rows: SendableRecordBatchStream) -> BoxStream<'static, Result<Vec<u8>>> {
        let (encoder, keys) = (self.encoder.clone(), self.upsert_key.clone());
        let runs = stream::try_unfold((rows.fuse(), 0), move |(mut rows, mut count)| {
            let (encoder, keys) = (encoder.clone(), keys.clone());
            async move {
                let mut documents = Vec::new();
                while documents.len() < REQUEST_BYTES / 2
                    && let Some(batch) = rows.try_next().await?
                {
                    encoder.encode(&batch, count, &keys, &mut documents)?;
                    count += batch.num_rows() as u64;
                }
                Ok((!documents.is_empty()).then_some((documents, (rows, count))))
            }
        });
        prefetch(runs.boxed()).fuse().boxed()
    }

    async fn hold_back(
        &self,
        mut runs: BoxStream<'static, Result<Vec<u8>>>,
    ) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let (mut held, mut lengths) = (
            tempfile::SpooledTempFile::new(2 * HELD_BACK_BYTES),
            Vec::new(),
        );
        while (self.reads_first || lengths.iter().sum::<usize>() < HELD_BACK_BYTES)
            && let Some(run) = runs.try_next().await?
        {
            held.write_all(&run)
                .map_err(|cause| Error::from(cause).at("the temporary folder (set TMPDIR)"))?;
            lengths.push(run.len());
        }
        held.rewind()?;
        let read = move |length| {
            let mut run = vec![0; length];
            Ok(held.read_exact(&mut run).map(|()| run)?)
        };
        Ok(stream::iter(lengths).map(read).chain(runs).boxed())
    }

    /// After a failure the requests that are under way are still awaited, so that the count is whole.
    async fn send(
        &self,
        mut runs: BoxStream<'static, Result<Vec<u8>>>,
        mut count: impl FnMut(&Reply),
    ) -> Result<()> {
        let (mut under_way, mut outcome, mut rows_before) = (FuturesOrdered::new(), Ok(()), 0);
        loop {
            if outcome.is_ok() && under_way.len() < self.concurrent_requests {
                match runs
                    .try_next()
                    .await
                    .and_then(|run| run.map(|run| self.start(run, &mut rows_before)).transpose())
                {
                    Ok(Some(task)) => {
                        under_way.push_back(task);
                        continue;
                    }
                    ended => outcome = ended.map(drop),
                }
            }
            let Some(finished) = under_way.next().await else {
                return outcome;
            };
            let (total, result) = finished?;
            count(&total);
            outcome = outcome.and(result);
        }
    }

    fn start(
        &self,
        run: Vec<u8>,
        rows_before: &mut u64,
    ) -> Result<SpawnedTask<(Reply, Result<()>)>> {
        let (destination, keys, most) = (
            self.destination.clone(),
            self.upsert_key.clone(),
            self.request_documents,
        );
        let run = Batch::Sequence(run.into());
        let first_row = std::mem::replace(rows_before, *rows_before + run.count()?) + 1;
        Ok(SpawnedTask::spawn(async move {
            let mut total = Reply::default();
            let outcome = async {
                for request in requests(&run.to_vec()?, most) {
                    let row = first_row + total.written;
                    let reply = match &*keys {
                        [] => destination.insert_once(request).await,
                        keys => retrying(|| destination.replace(request, keys)).await,
                    };
                    let reply = reply.map_err(|error| match error.is_transient() {
                        true => error.advise(format!(
                            "Rows {row} to {} may have been written too",
                            row + request.len() as u64 - 1
                        )),
                        false => error.at(format!("the request that starts with row {row}")),
                    })?;
                    (total.written, total.replaced) = (
                        total.written + reply.written,
                        total.replaced + reply.replaced,
                    );
                    if let Some(refusal) = reply.refusals.first() {
                        let id = request
                            .get(refusal.index)
                            .and_then(|document| document.get("_id"));
                        let id = id
                            .map(|id| format!(" (_id {})", describe(id)))
                            .unwrap_or_default();
                        return Err(refusal
                            .error()
                            .at(format!("row {}{id}", row + refusal.index as u64)));
                    }
                }
                Ok(())
            };
            let outcome = outcome.await;
            (total, outcome)
        }))
    }
}

impl DisplayAs for CollectionSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MongoSink: collection={}", self.name)
    }
}

impl fmt::Debug for CollectionSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
