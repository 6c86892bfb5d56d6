//! Takes raw batches from a source, as far ahead of the consumer as the memory pool allows.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::oneshot;

use super::metrics::ScanMetrics;
use crate::compute::{Budget, Grant};
use crate::error::Result;
use crate::raw::Batch;

/// A raw batch on its way to a decoder.
pub(super) struct Fetched {
    pub batch: Batch,
    pub claim: Claim,
}

/// The memory of one batch, from when it is fetched until its rows have been delivered.
pub(super) struct Claim {
    grant: Grant,
    /// Set if the pool refused the memory. Nothing more is fetched until this is dropped.
    _holds_back: Option<oneshot::Sender<()>>,
}

impl Claim {
    /// Claims only the decoded `rows` from here on, since the raw batch has gone.
    pub fn keep_only(&mut self, rows: &[RecordBatch]) {
        let bytes = rows.iter().map(RecordBatch::get_array_memory_size).sum();
        // The rows are there whatever the pool says. If it is short, it refuses the next batch too.
        self.grant.try_resize(bytes);
    }
}

/// A stream of raw batches that reserves memory for each, and times the source.
///
/// A batch's size is known only once it has come. So one that the pool refuses is passed on all
/// the same, and the next is not fetched until that one's rows have been delivered.
pub(super) struct Fetcher {
    source: BoxStream<'static, Result<Batch>>,
    budget: Budget,
    metrics: Arc<ScanMetrics>,
    /// When the source was first asked for the batch that has not come yet.
    asked_at: Option<Instant>,
    /// Resolves when the batch that the pool refused has been delivered.
    refused: Option<oneshot::Receiver<()>>,
}

impl Fetcher {
    pub fn new(
        source: BoxStream<'static, Result<Batch>>,
        budget: Budget,
        metrics: Arc<ScanMetrics>,
    ) -> Self {
        Self {
            source,
            budget,
            metrics,
            asked_at: None,
            refused: None,
        }
    }

    fn poll_source(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Batch>>> {
        let asked_at = *self.asked_at.get_or_insert_with(Instant::now);
        let _timer = self.metrics.baseline.elapsed_compute().timer();
        let next = ready!(self.source.poll_next_unpin(context));
        self.asked_at = None;
        if next.is_some() {
            self.metrics.server_wait.add_elapsed(asked_at);
        }
        Poll::Ready(next)
    }

    fn claim(&mut self, batch: Batch) -> Fetched {
        let mut claim = Claim {
            grant: self.budget.empty_grant(),
            _holds_back: None,
        };
        // While it is decoded, a batch is held both raw and as rows of about the same size.
        if !claim.grant.try_resize(2 * batch.size()) {
            let (sender, receiver) = oneshot::channel();
            claim._holds_back = Some(sender);
            self.refused = Some(receiver);
        }
        Fetched { batch, claim }
    }
}

impl Stream for Fetcher {
    type Item = Result<Fetched>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(delivered) = &mut self.refused {
            ready!(delivered.poll_unpin(context)).ok();
            self.refused = None;
        }
        self.poll_source(context).map_ok(|batch| self.claim(batch))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
    use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
    use futures::stream;

    use super::*;

    #[test]
    fn nothing_is_fetched_past_a_refused_batch_until_it_is_delivered() {
        // The scan's quarter of the pool has room for two batches, each of them held twice.
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(1600));
        let source = stream::repeat_with(|| Ok(Batch::Sequence(vec![0; 100].into())));
        let metrics = ScanMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let budget = Budget::new("scan", &pool);
        let mut fetcher = Fetcher::new(source.boxed(), budget, Arc::new(metrics));
        let mut fetch_all = || {
            let ready = std::iter::from_fn(|| fetcher.next().now_or_never().flatten());
            ready.take(10).collect::<Vec<_>>()
        };

        let in_flight = fetch_all();
        assert_eq!(in_flight.len(), 3);
        assert_eq!(pool.reserved(), 400);
        assert_eq!(fetch_all().len(), 0);

        drop(in_flight);
        assert_eq!(pool.reserved(), 0);
        assert_eq!(fetch_all().len(), 3);
    }
}
