//! Opens a scan's source, and decodes its raw batches on several threads.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use bson::{Document, Timestamp, doc};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tracing::debug;

use super::fetch::{Fetched, Fetcher};
use super::layout::{Decoded, Layout};
use super::metrics::ScanMetrics;
use super::{Scan, ScanExec};
use crate::compute::{Budget, compute, prefetch};
use crate::decode::Decoder;
use crate::error::{Error, Result};
use crate::pushdown::{all_of, implied_by};
use crate::raw::Batch;
use crate::source::OpenDataset;
use crate::source::dump::Dump;
use crate::source::server::{Collection, Find, SnapshotFallback};

/// The most batches that are decoded at once. Each holds a reply of up to 16 MiB.
const MAX_DECODING_THREADS: usize = 8;
/// The documents in the server's first reply, unless it is asked for another number.
const FIRST_REPLY_DOCUMENTS: usize = 101;
/// The rows in each of the batches without columns that stand for the server's count.
const COUNTED_BATCH_ROWS: usize = 1 << 16;

type RawStream = BoxStream<'static, Result<Batch>>;
pub(super) type DecodedStream = BoxStream<'static, Result<Decoded>>;

/// What the tasks of one run of a scan share.
pub(super) struct Reader {
    scan: Scan,
    layout: Layout,
    /// Decoders that no thread is using. They are kept because their buffers have the right sizes.
    idle_decoders: Mutex<Vec<Decoder>>,
    batch_rows: usize,
    threads: usize,
    budget: Budget,
    metrics: Arc<ScanMetrics>,
}

impl Reader {
    pub fn new(scan: Scan, context: &TaskContext, metrics: Arc<ScanMetrics>) -> Result<Self> {
        let config = context.session_config();
        Ok(Self {
            layout: scan.layout()?,
            idle_decoders: Mutex::default(),
            batch_rows: config.batch_size(),
            threads: config.target_partitions().clamp(2, MAX_DECODING_THREADS),
            budget: Budget::new(ScanExec::NAME, context.memory_pool()),
            metrics,
            scan,
        })
    }

    /// The decoded batches, in order. The source is opened when they are first polled.
    pub fn into_stream(self) -> DecodedStream {
        stream::once(Arc::new(self).open()).try_flatten().boxed()
    }

    async fn open(self: Arc<Self>) -> Result<DecodedStream> {
        let collections = match &self.scan.dataset {
            OpenDataset::Collections(collections) => collections.clone(),
            OpenDataset::Dump(dump) => return self.read_dump(dump),
        };
        let streams = stream::iter(collections)
            .then(move |collection| self.clone().read_collection(collection));
        Ok(streams.try_flatten().boxed())
    }

    fn read_dump(self: &Arc<Self>, dump: &Dump) -> Result<DecodedStream> {
        let scan = &self.scan;
        let expected = match scan.limit {
            Some(_) => None,
            None => scan.dataset.documents(&scan.table.profile),
        };
        scan.statement.progress.expect_documents(expected);
        debug!(source = %scan.table.dataset, "scan started");
        Ok(self.clone().decode_all(dump.read()?))
    }

    /// Reads at the scan's time, or without a snapshot if the read cannot even start with one.
    async fn read_collection(self: Arc<Self>, collection: Collection) -> Result<DecodedStream> {
        let Some(time) = &self.scan.time else {
            return self.read_at(&collection, None, None).await;
        };
        let collection = time.prepare(&collection);
        let fallback = time.fallback(self.on_lost_snapshot());
        let attempt = async {
            time.await_snapshot(&collection).await?;
            self.scan.statement.progress.read_at(time.at);
            self.read_at(&collection, time.at, fallback.clone()).await
        };
        match (attempt.await, &fallback) {
            (Err(loss), Some(SnapshotFallback(tell))) if loss.has_lost_snapshot() => {
                tell(&loss);
                self.read_at(&collection, None, None).await
            }
            (outcome, _) => outcome,
        }
    }

    /// What is done when one of the scan's reads goes on without its snapshot.
    fn on_lost_snapshot(&self) -> impl Fn(&Error) + Send + Sync + 'static {
        let progress = self.scan.statement.progress.clone();
        let source = self.scan.table.dataset.to_string();
        let losses = self.metrics.snapshots_lost.clone();
        move |loss| {
            losses.add(1);
            progress.leave_snapshot(&source, loss.message());
        }
    }

    /// Gives the rows that the server has counted, then the proposed documents, then all others.
    async fn read_at(
        self: &Arc<Self>,
        collection: &Collection,
        at: Option<Timestamp>,
        fallback: Option<SnapshotFallback>,
    ) -> Result<DecodedStream> {
        let start = Instant::now();
        let scan = &self.scan;
        let mut find = Find {
            projection: scan.fields_to_fetch(&self.layout),
            limit: scan.server_limit(),
            at,
            fallback,
            ..Find::default()
        };
        let proposal = scan.propose(collection, &find).await?;
        find.filter = self.server_filter(proposal.bound.as_ref())?;

        let mut counted = stream::empty().boxed();
        // Without a snapshot the server would count a document again that moves within its index.
        if let Some(sure) = scan.countable()
            && (at.is_some() || !collection.may_meet_twice(&sure).await)
        {
            debug!(source = %scan.table.dataset, "the server counts for the scan");
            counted = rows_without_columns(collection.count(sure.clone(), at).await?)?;
            if sure.is_empty() {
                self.metrics.server_wait.add_elapsed(start);
                return Ok(counted);
            }
            find.filter = all_of([find.filter, doc! { "$nor": [sure] }]);
        }

        let batches = self.open_cursors(collection, find).await?;
        self.metrics.server_wait.add_elapsed(start);
        let decoded = self.clone().decode_all(proposal.followed_by(batches));
        Ok(counted.chain(decoded).boxed())
    }

    /// A filter for at least the documents that pass the filters, the late filters and `bound`.
    fn server_filter(&self, bound: Option<&Expr>) -> Result<Document> {
        let scan = &self.scan;
        // What the late filters say by now, in terms of the table's columns.
        let mut late_filters = Vec::new();
        for filter in &scan.late_filters {
            let current = snapshot_physical_expr(filter.clone())?;
            late_filters.push(implied_by(&scan.projection.unproject_expr(&current)?));
        }
        let conditions = scan.filters.iter().chain(&late_filters).chain(bound);
        Ok(scan.translator().translate(conditions).superset())
    }

    async fn open_cursors(&self, collection: &Collection, mut find: Find) -> Result<RawStream> {
        let scan = &self.scan;
        let unfiltered = find.filter.is_empty() && collection.reading.query.is_empty();
        let expected = match scan.limit {
            None if unfiltered => collection.documents,
            _ => None,
        };
        scan.statement.progress.expect_documents(expected);

        let (batches, cursors) = match scan.limit {
            Some(limit) if !scan.reads_one_range() => {
                // Left alone, the server fills its later replies to 16 MiB, whatever is wanted.
                if limit > FIRST_REPLY_DOCUMENTS {
                    find.batch_size = Some(limit.clamp(1000, 1 << 30) as u32);
                }
                (collection.read_once(find), 1)
            }
            _ => collection.scan(find, scan.statement.must_resume).await?,
        };
        self.metrics.cursors.add(cursors);
        let source = &scan.table.dataset;
        debug!(%source, collection = %collection.name, cursors, "scan started");
        Ok(batches)
    }

    fn decode_all(self: Arc<Self>, batches: RawStream) -> DecodedStream {
        let limited = self.scan.limit.is_some();
        let threads = self.threads;
        let fetcher = Fetcher::new(batches, self.budget.clone(), self.metrics.clone());
        let tasks = fetcher.map(move |fetched| {
            let reader = self.clone();
            async move { compute(move || reader.decode(fetched?)).await? }
        });
        // Under a limit, a batch that is fetched ahead is likely to be wasted.
        if limited {
            tasks.buffered(1).boxed()
        } else {
            prefetch(tasks.buffered(threads).boxed())
        }
    }

    fn decode(&self, fetched: Fetched) -> Result<Decoded> {
        let _compute_timer = self.metrics.baseline.elapsed_compute().timer();
        let _decode_timer = self.metrics.decode_time.timer();
        let Fetched { batch, mut claim } = fetched;
        let idle = self.idle_decoders.lock().pop();
        let mut decoder = idle.unwrap_or_else(|| self.layout.decoder());
        let mut decoded = self.layout.decode(&mut decoder, &batch, self.batch_rows)?;
        self.idle_decoders.lock().push(decoder);
        claim.keep_only(&decoded.batches);
        decoded.claim = Some(claim);
        Ok(decoded)
    }
}

/// This many rows with no columns, which is all that `count(*)` needs.
fn rows_without_columns(rows: u64) -> Result<DecodedStream> {
    let full = RecordBatch::try_new_with_options(
        Arc::new(Schema::empty()),
        Vec::new(),
        &RecordBatchOptions::new().with_row_count(Some(COUNTED_BATCH_ROWS)),
    )?;
    let batches = (0..rows).step_by(COUNTED_BATCH_ROWS).map(move |start| {
        let length = (rows - start).min(COUNTED_BATCH_ROWS as u64);
        Ok(Decoded {
            batches: vec![full.slice(0, length as usize)],
            ..Decoded::default()
        })
    });
    Ok(stream::iter(batches).boxed())
}
