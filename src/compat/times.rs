//! Keeps timestamps in milliseconds and in their zone, where DataFusion would turn them into nanoseconds in UTC.

use std::sync::Arc;

use arrow::array::{AsArray, TimestampMillisecondArray};
use arrow::datatypes::{DataType, FieldRef, TimeUnit, TimestampMillisecondType};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::functions::datetime::{date_trunc, to_local_time};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;

use crate::raw::time::{Period, Zone};
use crate::schema::timestamp;

/// DataFusion's own is in nanoseconds: it would not fit a TIMESTAMP column, nor compare with a date past 2262.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Now {
    signature: Signature,
    aliases: [String; 1],
    zone: Arc<str>,
    returns: DataType,
}

impl Now {
    pub fn new(zone: &Zone) -> Self {
        Self {
            signature: Signature::nullary(Volatility::Stable),
            aliases: ["current_timestamp".to_owned()],
            zone: zone.name.clone(),
            returns: timestamp(zone),
        }
    }

    fn at(&self, time: chrono::DateTime<chrono::Utc>) -> ScalarValue {
        ScalarValue::TimestampMillisecond(Some(time.timestamp_millis()), Some(self.zone.clone()))
    }
}

impl ScalarUDFImpl for Now {
    fn name(&self) -> &str {
        "now"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    /// Failing here keeps constant folding from giving each call a time of its own.
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        datafusion::common::plan_err!("now() has a value only within a statement")
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        Ok(context
            .query_execution_start_time()
            .map_or(ExprSimplifyResult::Original(arguments), |start| {
                ExprSimplifyResult::Simplified(lit(self.at(start)))
            }))
    }
}

/// DataFusion's `date_trunc`, and past the year 2262, where that fails, the same in milliseconds.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct DateTrunc(Arc<ScalarUDF>);

impl DateTrunc {
    pub fn new() -> Self {
        Self(date_trunc())
    }

    fn far_from_today(arguments: &ScalarFunctionArgs) -> Option<ColumnarValue> {
        let [ColumnarValue::Scalar(period), times] = &arguments.args[..] else {
            return None;
        };
        let DataType::Timestamp(TimeUnit::Millisecond, Some(name)) = times.data_type() else {
            return None;
        };
        let (period, zone) = (
            Period::parse(period.try_as_str()??)?,
            Zone::new(&name).ok()?,
        );
        let start = |millis: i64| {
            let (wall_clock, _) = period.around(zone.wall_clock(millis)?)?;
            let (earlier, later) = zone.instants(wall_clock)?;
            let shows_it =
                |instant: i64| instant <= millis && zone.wall_clock(instant) == Some(wall_clock);
            Some(if shows_it(later) || !shows_it(earlier) {
                later
            } else {
                earlier
            })
        };
        let times = times.to_array(arguments.number_rows).ok()?;
        let starts = times
            .as_primitive::<TimestampMillisecondType>()
            .iter()
            .map(|time| time.map_or(Some(None), |time| start(time).map(Some)));
        Some(ColumnarValue::Array(Arc::new(
            starts
                .collect::<Option<TimestampMillisecondArray>>()?
                .with_timezone(name),
        )))
    }
}

impl ScalarUDFImpl for DateTrunc {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        self.0.output_ordering(inputs)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0
            .invoke_with_args(arguments.clone())
            .or_else(|error| Self::far_from_today(&arguments).ok_or(error))
    }
}

/// Mends the casts that DataFusion's type coercion has added.
#[derive(Debug)]
pub(crate) struct CoercedTimes;

impl AnalyzerRule for CoercedTimes {
    fn name(&self) -> &str {
        "coerced_times"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mend_node = |node: LogicalPlan| {
            let schema = if node.inputs().is_empty() {
                node.schema().as_ref().clone()
            } else {
                merge_schema(&node.inputs())
            };
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr
                    .transform_up(|expr| Ok(mend(expr, &schema)))?
                    .update_data(|expr| name.restore(expr)))
            })
        };
        plan.transform_up_with_subqueries(mend_node).data()
    }
}

fn mend(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_instant =
        |expr: &Expr| matches!(expr.get_type(schema), Ok(DataType::Timestamp(_, Some(_))));
    match &mut expr {
        // An instant that meets a date loses its zone. What is left must be the time on that zone's clocks.
        Expr::Cast(Cast {
            expr: instant,
            field,
        }) if matches!(field.data_type(), DataType::Timestamp(_, None)) && is_instant(instant) => {
            Transformed::yes(cast(
                to_local_time().call(vec![*instant.clone()]),
                field.data_type().clone(),
            ))
        }
        // `to_char` takes milliseconds, but coercion picks the first of its signatures.
        Expr::ScalarFunction(call) if call.name() == "to_char" => {
            if let Some(Expr::Cast(Cast {
                expr: instant,
                field,
            })) = call.args.first()
                && let (
                    Ok(DataType::Timestamp(_, had)),
                    DataType::Timestamp(TimeUnit::Nanosecond, has),
                ) = (instant.get_type(schema), field.data_type())
                && had == *has
            {
                call.args[0] = *instant.clone();
            }
            Transformed::yes(expr)
        }
        _ => Transformed::no(expr),
    }
}
