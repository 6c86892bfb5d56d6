//! What `EXPLAIN ANALYZE` shows of a scan.

use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, Time,
};

use super::layout::Decoded;

/// The metrics of one run of a scan. A cluster sums the counts by their names.
pub(super) struct ScanMetrics {
    /// Its `elapsed_compute` is the time of all threads in decoding and in reading the source,
    /// which for a dump includes inflating and parsing. It leaves out all waiting.
    pub baseline: BaselineMetrics,
    pub documents: Count,
    pub bytes: Count,
    pub cursors: Count,
    /// How many of its reads had to go on without their snapshot.
    pub snapshots_lost: Count,
    documents_skipped: Count,
    values_nulled: Count,
    documents_with_misfit: Count,
    documents_with_rest: Count,
    /// The time from asking the source for something until it has come.
    pub server_wait: Time,
    pub decode_time: Time,
}

impl ScanMetrics {
    pub fn new(metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let count = |name: &'static str| MetricBuilder::new(metrics).counter(name, partition);
        let time = |name: &'static str| MetricBuilder::new(metrics).subset_time(name, partition);
        Self {
            baseline: BaselineMetrics::new(metrics, partition),
            documents: count("documents"),
            bytes: count("bytes"),
            cursors: count("cursors"),
            snapshots_lost: count("snapshots_lost"),
            documents_skipped: count("documents_skipped"),
            values_nulled: count("values_nulled"),
            documents_with_misfit: count("documents_with_misfit"),
            documents_with_rest: count("documents_with_rest"),
            server_wait: time("server_wait"),
            decode_time: time("decode_time"),
        }
    }

    /// Counts the documents of one raw batch.
    pub fn record(&self, decoded: &Decoded) {
        let misfits = &decoded.misfits;
        self.documents.add(decoded.documents as usize);
        self.bytes.add(decoded.bytes as usize);
        self.documents_skipped
            .add(misfits.skipped_documents as usize);
        self.values_nulled.add(misfits.nulled_values as usize);
        self.documents_with_misfit.add(misfits.documents as usize);
        self.documents_with_rest.add(misfits.with_rest as usize);
    }
}
