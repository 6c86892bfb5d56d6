//! Delivers a scan's rows, in the order in which their documents were fetched.
//!
//! **The rule:** before the rows of a batch are delivered, its rejects are stored and the misfits
//! so far are judged. A limit or a join above may drop the stream at any moment, so nothing that
//! matters can wait for its end.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::RecordOutput;
use futures::{Stream, TryStreamExt, stream};
use tracing::debug;

use super::fetch::Claim;
use super::metrics::ScanMetrics;
use super::reader::{DecodedStream, Reader};
use super::{Ledger, ReadTime, Scan, TableSpec};
use crate::error::{Error, Result};

/// The state of one run of a scan.
pub(super) struct ScanStream {
    table: Arc<TableSpec>,
    metrics: Arc<ScanMetrics>,
    ledger: Ledger,
    /// The batches still to come. It is `None` once they have ended or the limit is reached.
    input: Option<DecodedStream>,
    /// The rows of the current raw batch that have not been delivered.
    ready: VecDeque<RecordBatch>,
    /// The memory of the current raw batch.
    claim: Option<Claim>,
    /// How many more rows the limit allows.
    rows_wanted: usize,
    may_leave_snapshot: bool,
}

impl ScanStream {
    pub fn new(scan: Scan, context: &TaskContext, metrics: ScanMetrics) -> Result<Self> {
        let metrics = Arc::new(metrics);
        Ok(Self {
            table: scan.table.clone(),
            metrics: metrics.clone(),
            ledger: Ledger::new(&scan.table, &scan.dataset, &scan.statement),
            ready: VecDeque::new(),
            claim: None,
            may_leave_snapshot: scan.time.as_ref().is_some_and(ReadTime::may_be_left),
            rows_wanted: scan.limit.unwrap_or(usize::MAX),
            input: Some(Reader::new(scan, context, metrics)?.into_stream()),
        })
    }

    /// The rows. Nothing is read until they are polled, by when a join has its keys.
    pub fn into_stream(self) -> impl Stream<Item = Result<RecordBatch>> {
        stream::try_unfold(self, |mut scan| async move {
            let rows = scan.next_rows().await?;
            Ok(rows.map(|rows| (rows, scan)))
        })
    }

    async fn next_rows(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(rows) = self.ready.pop_front() {
                return Ok(Some(rows.record_output(&self.metrics.baseline)));
            }
            // This must come before the wait for the next batch, which it may be holding back.
            self.claim = None;
            if self.input.is_none() || self.rows_wanted == 0 {
                return Ok(None);
            }
            self.take_batch().await?;
        }
    }

    /// Names the source in an error. A lost snapshot has a cure only if the scan can do without.
    fn explain(&self, mut error: Error) -> Error {
        if error.has_lost_snapshot() && !self.may_leave_snapshot {
            error.curable = None;
        }
        error.at(&self.table.dataset)
    }

    /// Accounts for the next raw batch, and makes its rows ready.
    async fn take_batch(&mut self) -> Result<()> {
        let Some(input) = &mut self.input else {
            return Ok(());
        };
        let next = input.try_next().await;
        let Some(decoded) = next.map_err(|error| self.explain(error))? else {
            self.input = None;
            return Ok(());
        };
        self.metrics.record(&decoded);
        self.ledger
            .add(decoded.documents, decoded.bytes, decoded.misfits)
            .await?;
        self.claim = decoded.claim;
        for batch in decoded.batches {
            let rows = batch.num_rows().min(self.rows_wanted);
            if rows > 0 {
                self.ready.push_back(batch.slice(0, rows));
                self.rows_wanted -= rows;
            }
        }
        // Whoever asked for the limit may never poll again, so the cursor is closed here.
        if self.rows_wanted == 0 {
            self.input = None;
        }
        Ok(())
    }
}

impl Drop for ScanStream {
    fn drop(&mut self) {
        let metrics = &self.metrics;
        // Tasks that are being cancelled share the metrics, and would record the end too late.
        metrics.baseline.done();
        debug!(
            source = %self.table.dataset,
            cursors = metrics.cursors.value(),
            documents = metrics.documents.value(),
            bytes = metrics.bytes.value(),
            rows = metrics.baseline.output_rows().value(),
            complete = self.input.is_none(),
            "scan ended"
        );
    }
}
