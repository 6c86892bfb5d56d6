//! The scan as a node of a DataFusion plan.

use std::fmt;
use std::sync::Arc;

use bson::Document;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::TryStreamExt;

use super::run::Run;
use super::{Layout, Scan};
use crate::error::excerpt;
use crate::pushdown::{all_of, column_of, to_logical};
use crate::raw::Value;
use crate::raw::json::{JsonStyle, write_json};

/// The share of rows that a filter is taken to keep, as DataFusion does for its own.
const SELECTIVITY: f64 = 0.2;

/// One partition, since the scan spreads its cursors and decoding over threads by itself.
pub(crate) struct ScanExec {
    scan: Scan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub fn plan(scan: Scan) -> Result<Arc<dyn ExecutionPlan>> {
        let equivalence = EquivalenceProperties::new(Arc::new(
            scan.projection.project_schema(&scan.table.schema)?,
        ));
        let properties = PlanProperties::new(
            equivalence,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(Self {
            scan,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }))
    }

    pub fn scan(&self) -> &Scan {
        &self.scan
    }

    fn layout(&self) -> Result<Layout> {
        Ok(Layout::new(
            &self.scan.table,
            &self.scan.projection,
            self.scan.recheck.as_ref(),
        )?)
    }

    /// What EXPLAIN shows, as names and values.
    fn facts(&self) -> Result<Vec<(&'static str, String)>> {
        let (scan, layout) = (&self.scan, self.layout()?);
        let mut facts = vec![(
            if scan.source.collections().is_empty() {
                "dump"
            } else {
                "collection"
            },
            scan.table.source.to_string(),
        )];
        if let Some(collection) = scan.source.collections().first() {
            let (reading, countable) = (&collection.reading, scan.countable());
            let filter = all_of([
                reading.query.clone(),
                scan.target().translate(&scan.filters).superset(),
            ]);
            facts.extend(reading.pipeline.as_ref().map(|stages| {
                (
                    "pipeline",
                    format!(
                        "[{}]",
                        stages.iter().map(json).collect::<Vec<_>>().join(",")
                    ),
                )
            }));
            facts.push(("filter", json(&filter)));
            facts.extend(countable.as_ref().map(|sure| ("server_count", json(sure))));
            facts.extend(
                scan.fields_to_fetch(&layout)
                    .filter(|_| countable.is_none_or(|sure| !sure.is_empty()))
                    .map(|fields| ("projection", json(&fields))),
            );
            facts.extend(
                scan.server_limit()
                    .map(|limit| ("limit", limit.to_string())),
            );
            for (end, path) in scan
                .ends
                .iter()
                .zip(scan.indexed_ends(collection).unwrap_or_default())
            {
                facts.push((
                    "index_probe",
                    format!(
                        r#"{{"sort":{},"limit":{}}}"#,
                        json(&bson::doc! { path: if end.order.descending { -1 } else { 1 } }),
                        end.rows
                    ),
                ));
            }
            facts.extend(
                reading
                    .parallelism
                    .map(|cursors| ("parallelism", cursors.to_string())),
            );
            facts.extend(
                scan.late_filters
                    .iter()
                    .map(|filter| ("late_filter", excerpt(&filter.to_string(), 200))),
            );
        }
        facts.extend(
            scan.filters
                .iter()
                .map(|filter| ("recheck", excerpt(&filter.to_string(), 2000))),
        );
        facts.extend(
            scan.limit
                .filter(|_| scan.server_limit().is_none() || scan.source.collections().is_empty())
                .map(|limit| ("fetch", limit.to_string())),
        );
        Ok(facts)
    }
}

fn json(document: &Document) -> String {
    let mut text = Vec::new();
    write_json(
        Value::document(&document.to_vec().unwrap_or_default()),
        JsonStyle::Relaxed,
        0,
        &mut text,
    )
    .ok();
    excerpt(&String::from_utf8_lossy(&text), 10_000)
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facts: Vec<_> = self
            .facts()
            .unwrap_or_default()
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        match format {
            DisplayFormatType::TreeRender => f.write_str(&facts.join("\n")),
            _ => write!(f, "{}: {}", self.name(), facts.join(", ")),
        }
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "MongoScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// A join fills in its keys only if it finds its filter here.
    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        for filter in &self.scan.late_filters {
            if visit(filter)? == TreeNodeRecursion::Stop {
                return Ok(TreeNodeRecursion::Stop);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let rows = Run::new(self.scan.clone(), context, &self.metrics)?
            .rows()
            .map_ok(move |batch| batch.record_output(&baseline));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            rows.err_into(),
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    /// Never exact, or DataFusion would answer `count(*)` from the estimate.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let (scan, mut statistics) = (&self.scan, Statistics::new_unknown(&self.schema()));
        if let Some((documents, bytes)) = scan
            .source
            .documents(&scan.table.profile)
            .zip(scan.source.bytes())
        {
            let filtered = !scan.filters.is_empty()
                || scan
                    .source
                    .collections()
                    .iter()
                    .any(|collection| !collection.reading.query.is_empty());
            let rows = (documents as f64 * if filtered { SELECTIVITY } else { 1.0 })
                .min(scan.limit.map_or(f64::MAX, |limit| limit as f64));
            statistics.num_rows = Precision::Inexact(rows.ceil() as usize);
            statistics.total_byte_size = Precision::Inexact(
                (bytes as f64 * scan.share_read(&self.layout()?) * rows / documents.max(1) as f64)
                    as usize,
            );
        }
        Ok(Arc::new(statistics))
    }

    fn fetch(&self) -> Option<usize> {
        self.scan.limit
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        Self::plan(Scan {
            limit: limit.into_iter().chain(self.scan.limit).min(),
            ..self.scan.clone()
        })
        .ok()
    }

    /// Takes over a projection that picks members out of structs, so that their siblings are neither fetched nor decoded.
    fn try_swapping_with_projection(
        &self,
        above: &ProjectionExec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let projection = self.scan.projection.try_merge(above.projection_expr())?;
        let only_picks = projection.expr_iter().all(|expr| {
            to_logical(&expr)
                .is_some_and(|expr| column_of(&expr, &self.scan.table.columns).is_some())
        });
        let same_schema = projection.project_schema(&self.scan.table.schema)? == *above.schema();
        (only_picks && same_schema && self.scan.late_filters.is_empty())
            .then(|| {
                Self::plan(Scan {
                    projection,
                    ..self.scan.clone()
                })
            })
            .transpose()
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let mut scan = self.scan.clone();
        scan.late_filters.extend(
            result
                .parent_filters
                .iter()
                .map(|parent| parent.filter.clone()),
        );
        // A filter from above a limit would change which rows the limit picks.
        let usable = phase == FilterPushdownPhase::Post
            && scan.table.pushdown
            && scan.limit.is_none()
            && scan.ends.is_empty()
            && !scan.source.collections().is_empty();
        let still_checked_above = FilterPushdownPropagation::all_unsupported(result);
        Ok(if usable {
            still_checked_above.with_updated_node(Self::plan(scan)?)
        } else {
            still_checked_above
        })
    }
}
