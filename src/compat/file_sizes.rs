//! DataFusion has no idea of the size of a file that has no statistics, such as a CSV file.
//!
//! A hash join collects its smaller side, and sends those keys to the other as a filter. In
//! `orders JOIN 'regions.csv'`, DataFusion cannot tell that the file is the smaller. It collects
//! the side that is written first, and so reads the whole collection.

use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

/// A guess at what one value takes in a file. It only has to tell small tables from large ones.
const BYTES_PER_VALUE: usize = 8;

/// Gives each file scan that has no row count an estimate from the size of its files.
///
/// It must run before the rule that picks the sides of a join.
#[derive(Debug)]
pub(super) struct FileSizes;

impl PhysicalOptimizerRule for FileSizes {
    fn name(&self) -> &str {
        "file_sizes"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| Ok(with_estimate(node))).data()
    }
}

fn with_estimate(node: Arc<dyn ExecutionPlan>) -> Transformed<Arc<dyn ExecutionPlan>> {
    if let Some(scan) = node.downcast_ref::<DataSourceExec>()
        && let Some(files) = scan.data_source().downcast_ref::<FileScanConfig>()
        && files.statistics().num_rows == Precision::Absent
    {
        let estimated = FileScanConfigBuilder::from(files.clone())
            .with_statistics(estimate(files))
            .build();
        return Transformed::yes(DataSourceExec::from_data_source(estimated));
    }
    Transformed::no(node)
}

fn estimate(files: &FileScanConfig) -> Statistics {
    let bytes: usize = files
        .file_groups
        .iter()
        .flat_map(|group| group.iter())
        .map(|file| file.object_meta.size as usize)
        .sum();
    let bytes_per_row = BYTES_PER_VALUE * files.file_schema().fields().len().max(1);
    let mut statistics = files.statistics();
    statistics.num_rows = Precision::Inexact(bytes.div_ceil(bytes_per_row));
    statistics.total_byte_size = Precision::Inexact(bytes);
    statistics
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use crate::compat::testing::{MENDED, patched, rows, stock};

    /// Whether a join of a large table with a file of one row collects the file.
    async fn collects_the_file(context: SessionContext) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("small.csv");
        std::fs::write(&file, "id\n1\n").unwrap();
        let script = format!(
            "CREATE EXTERNAL TABLE small STORED AS CSV LOCATION '{}'; \
             CREATE TABLE large AS SELECT value AS id FROM range(200000); \
             EXPLAIN SELECT * FROM large JOIN small ON large.id = small.id",
            file.display()
        );
        // The side that is collected is printed first.
        let plan = rows(&context, &script).await;
        plan.find("file_type=csv").unwrap() < plan.find("partition_sizes=").unwrap()
    }

    #[tokio::test]
    async fn a_join_collects_a_small_file() {
        assert!(collects_the_file(patched()).await);
        assert!(!collects_the_file(stock()).await, "{MENDED}");
    }
}
