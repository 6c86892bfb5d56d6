//! Gives file scans that have no statistics an estimate from their size.
//!
//! A join collects its smaller side and sends those keys to the other. Without this, DataFusion cannot tell that a
//! CSV file is the smaller, and reads the whole collection whenever it is written first.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

const BYTES_PER_VALUE: usize = 8;

#[derive(Debug)]
pub(crate) struct FileSizes;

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
        let estimate = |node: Arc<dyn ExecutionPlan>| {
            let files = node
                .downcast_ref::<DataSourceExec>()
                .and_then(|scan| scan.data_source().downcast_ref::<FileScanConfig>());
            let Some(files) =
                files.filter(|files| files.statistics().num_rows == Precision::Absent)
            else {
                return Ok(Transformed::no(node));
            };
            let bytes = files
                .file_groups
                .iter()
                .flat_map(|group| group.iter())
                .map(|file| file.object_meta.size as usize)
                .sum::<usize>();
            let mut statistics = files.statistics();
            statistics.num_rows = Precision::Inexact(
                bytes.div_ceil(BYTES_PER_VALUE * files.file_schema().fields().len().max(1)),
            );
            statistics.total_byte_size = Precision::Inexact(bytes);
            Ok(Transformed::yes(DataSourceExec::from_data_source(
                FileScanConfigBuilder::from(files.clone())
                    .with_statistics(statistics)
                    .build(),
            ) as _))
        };
        plan.transform_up(estimate).data()
    }
}
