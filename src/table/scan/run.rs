//! Runs a scan: fetches raw batches, decodes them on several threads, and delivers them in order.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use bson::{Timestamp, doc};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, Time};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::Scan;
use super::layout::{Decoded, Layout};
use super::misfits::Ledger;
use crate::compute::{compute, prefetch};
use crate::decode::Decoder;
use crate::error::Result;
use crate::pushdown::{all_of, implied_by};
use crate::raw::Batch;
use crate::source::OpenDataset;
use crate::source::server::{Collection, Find};
use crate::statement::Progress;

/// Each holds a reply of up to 16 MiB.
const MAX_DECODING_THREADS: usize = 8;

struct Metrics {
    documents: Count,
    bytes: Count,
    cursors: Count,
    skipped: Count,
    nulled: Count,
    misfits: Count,
    with_rest: Count,
    waiting: Time,
    decoding: Time,
}

pub(super) struct Run {
    scan: Scan,
    layout: Layout,
    decoders: Mutex<Vec<Decoder>>,
    context: Arc<TaskContext>,
    progress: Progress,
    metrics: Metrics,
}

impl Run {
    pub fn new(
        scan: Scan,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        let metric = || MetricBuilder::new(metrics);
        Ok(Self {
            layout: Layout::new(&scan.table, &scan.projection, scan.recheck.as_ref())?,
            decoders: Mutex::default(),
            progress: scan.statement.progress.clone(),
            metrics: Metrics {
                documents: metric().counter("documents", 0),
                bytes: metric().counter("bytes", 0),
                cursors: metric().counter("cursors", 0),
                skipped: metric().counter("documents_skipped", 0),
                nulled: metric().counter("values_nulled", 0),
                misfits: metric().counter("documents_with_misfit", 0),
                with_rest: metric().counter("documents_with_rest", 0),
                waiting: metric().subset_time("server_wait", 0),
                decoding: metric().subset_time("decode_time", 0),
            },
            scan,
            context,
        })
    }

    /// Does nothing until it is polled, by when a join has its keys.
    pub fn rows(self) -> impl Stream<Item = Result<RecordBatch>> {
        let run = Arc::new(self);
        let state = (
            run.scan.limit.unwrap_or(usize::MAX),
            Ledger::open(&run.scan.table, &run.scan.source, &run.scan.statement),
        );
        let decoded = stream::once(run.clone().decoded()).try_flatten().boxed();
        let chunks = stream::try_unfold(
            (run, decoded, state),
            |(run, mut decoded, (mut wanted, ledger))| async move {
                let next = if wanted == 0 {
                    None
                } else {
                    decoded
                        .try_next()
                        .await
                        .map_err(|error| error.at(&run.scan.table.source))?
                };
                let Some(Decoded {
                    mut batches,
                    documents,
                    bytes,
                    misfits,
                }) = next
                else {
                    return ledger.lock().await.close().await.map(|()| None);
                };
                run.metrics.documents.add(documents as usize);
                run.metrics.bytes.add(bytes as usize);
                run.metrics.skipped.add(misfits.skipped_documents as usize);
                run.metrics.nulled.add(misfits.nulled_values as usize);
                run.metrics.misfits.add(misfits.documents as usize);
                run.metrics.with_rest.add(misfits.with_rest as usize);
                ledger.lock().await.add(documents, bytes, misfits).await?;
                for batch in &mut batches {
                    *batch = batch.slice(0, batch.num_rows().min(wanted));
                    wanted -= batch.num_rows();
                }
                // Whoever asked for the limit may never poll again.
                if wanted == 0 {
                    ledger.lock().await.close().await?;
                }
                Ok(Some((
                    stream::iter(
                        batches
                            .into_iter()
                            .filter(|batch| batch.num_rows() > 0)
                            .map(Ok),
                    ),
                    (run, decoded, (wanted, ledger)),
                )))
            },
        );
        chunks.try_flatten()
    }

    async fn decoded(self: Arc<Self>) -> Result<BoxStream<'static, Result<Decoded>>> {
        let collections = match &self.scan.source {
            OpenDataset::Collections(collections) => collections.clone(),
            OpenDataset::Dump(dump) => {
                let documents = self.scan.source.documents(&self.scan.table.profile);
                self.progress
                    .expect_documents(documents.filter(|_| self.scan.limit.is_none()));
                let batches = dump.read()?;
                return Ok(self.decode(batches));
            }
        };
        let at = match (
            self.scan.share(),
            collections.first().filter(|first| first.reading.snapshot),
        ) {
            (Some(share), _) => share.at,
            (None, Some(first)) => Some(first.snapshot_time().await?),
            (None, None) => None,
        };
        Ok(stream::iter(collections)
            .then(move |collection| self.clone().read(collection, at))
            .try_flatten()
            .boxed())
    }

    /// What the late filters say now, in terms of the table's columns.
    fn late_filters(&self) -> Result<Vec<Expr>> {
        let current = |filter: &Arc<_>| {
            Ok(implied_by(&self.scan.projection.unproject_expr(
                &snapshot_physical_expr(Arc::clone(filter))?,
            )?))
        };
        self.scan.late_filters.iter().map(current).collect()
    }

    async fn read(
        self: Arc<Self>,
        collection: Collection,
        at: Option<Timestamp>,
    ) -> Result<BoxStream<'static, Result<Decoded>>> {
        let (scan, start) = (&self.scan, Instant::now());
        let mut find = Find {
            projection: scan.fields_to_fetch(&self.layout),
            limit: scan.server_limit(),
            at,
            ..Find::default()
        };
        let mut proposal = scan.propose(&collection, &find).await?;
        find.filter = scan
            .target()
            .translate(
                scan.filters
                    .iter()
                    .chain(&self.late_filters()?)
                    .chain(&proposal.bound),
            )
            .superset();

        let mut counted = stream::empty().boxed();
        if let Some(sure) = scan.countable() {
            counted = self.rows_without_columns(collection.count(sure.clone(), at).await?)?;
            if sure.is_empty() {
                self.metrics.waiting.add_elapsed(start);
                return Ok(counted);
            }
            find.filter = all_of([find.filter, doc! { "$nor": [sure] }]);
        }

        let whole =
            find.filter.is_empty() && scan.limit.is_none() && collection.reading.query.is_empty();
        self.progress
            .expect_documents(collection.documents.filter(|_| whole));
        let (batches, cursors) = match scan.limit {
            // The server's own first batch has 101 documents. Its later ones have 16 MiB, whatever is wanted.
            Some(limit) if scan.share().is_none_or(|share| share.range.is_none()) => (
                collection.read(Find {
                    batch_size: Some(limit.clamp(1000, 1 << 30) as u32).filter(|_| limit > 101),
                    ..find
                }),
                1,
            ),
            _ => collection.scan(find, scan.statement.must_resume).await?,
        };
        self.metrics.cursors.add(cursors);
        self.metrics.waiting.add_elapsed(start);
        let proposed = stream::iter(std::mem::take(&mut proposal.batches)).map(Ok);
        let batches = proposed
            .chain(batches.map(move |batch| proposal.others(batch?)))
            .boxed();
        Ok(counted.chain(self.decode(batches)).boxed())
    }

    fn rows_without_columns(&self, rows: u64) -> Result<BoxStream<'static, Result<Decoded>>> {
        const STEP: usize = 1 << 16;
        let batch = RecordBatch::try_new_with_options(
            Arc::new(Schema::empty()),
            Vec::new(),
            &RecordBatchOptions::new().with_row_count(Some(STEP)),
        )?;
        let slices = (0..rows)
            .step_by(STEP)
            .map(move |start| batch.slice(0, (rows - start).min(STEP as u64) as usize));
        Ok(stream::iter(slices)
            .map(|batch| {
                Ok(Decoded {
                    batches: vec![batch],
                    ..Decoded::default()
                })
            })
            .boxed())
    }

    fn decode(
        self: Arc<Self>,
        batches: BoxStream<'static, Result<Batch>>,
    ) -> BoxStream<'static, Result<Decoded>> {
        let (limited, threads) = (
            self.scan.limit.is_some(),
            self.context
                .session_config()
                .target_partitions()
                .clamp(2, MAX_DECODING_THREADS),
        );
        let tasks = timed(batches, self.metrics.waiting.clone()).map(move |batch| {
            let run = self.clone();
            async move { compute(move || run.decode_one(&batch?)).await? }
        });
        // Under a limit, a batch that is fetched ahead is likely to be wasted.
        if limited {
            tasks.buffered(1).boxed()
        } else {
            prefetch(tasks.buffered(threads).boxed())
        }
    }

    fn decode_one(&self, batch: &Batch) -> Result<Decoded> {
        let _timer = self.metrics.decoding.timer();
        let idle = || self.decoders.lock().unwrap_or_else(PoisonError::into_inner);
        let reused = idle().pop();
        let mut decoder = reused.unwrap_or_else(|| self.layout.decoder());
        let decoded = self.layout.decode(
            &mut decoder,
            batch,
            self.context.session_config().batch_size(),
        )?;
        idle().push(decoder);
        Ok(decoded)
    }
}

fn timed<T: Send + 'static>(items: BoxStream<'static, T>, time: Time) -> impl Stream<Item = T> {
    stream::unfold((items, time), |(mut items, time)| async move {
        let start = Instant::now();
        let item = items.next().await?;
        time.add_elapsed(start);
        Some((item, (items, time)))
    })
}
