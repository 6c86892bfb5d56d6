//! The conversion that a write makes: without loss, or not at all.
//!
//! DataFusion's own is a cast, which turns 3.7 into 3.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use datafusion::catalog::Session;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::encode::convert;
use crate::error::{Error, ErrorKind, Result, excerpt, refuse};
use crate::raw::time::Zone;
use crate::schema::Rules;
use crate::statement::session_zone;

/// The function that converts a value to the type of a column of a write's target.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Convert {
    signature: Signature,
    /// The column. One of the type Null stands for no column at all, and takes nothing but NULL.
    pub field: FieldRef,
    /// The zone of dates, and of text without an offset.
    pub zone: Arc<str>,
}

impl Convert {
    pub fn new(field: &FieldRef, zone: &Zone) -> Self {
        Self {
            signature: Signature::any(1, Volatility::Immutable),
            field: field.clone(),
            zone: zone.name.clone(),
        }
    }

    /// The expression that converts `value` for `field`.
    pub fn call(value: Expr, field: &FieldRef, zone: &Zone) -> Expr {
        ScalarUDF::from(Self::new(field, zone)).call(vec![value])
    }

    fn check_all_null(&self, values: &ArrayRef) -> Result<()> {
        let Some(row) = (0..values.len()).find(|row| values.is_valid(*row)) else {
            return Ok(());
        };
        let name = self.field.name();
        let value = excerpt(&ScalarValue::try_from_array(values, row)?.to_string(), 80);
        let message = format!("{name} holds {value}, and the target has no place for it");
        Err(Error::new(ErrorKind::Misfit, message).advise(format!(
            "add the column {name} STRING, or write SELECT * EXCEPT ({name})"
        )))
    }

    fn convert(&self, values: &ArrayRef) -> Result<ArrayRef> {
        if !self.field.is_nullable() && values.logical_null_count() > 0 {
            let message = format!(
                "{} is NOT NULL, and the query gives it a NULL",
                self.field.name()
            );
            return Err(Error::new(ErrorKind::Misfit, message));
        }
        let rules = Rules {
            zone: Zone::new(&self.zone)?,
            ..Rules::default()
        };
        convert(values, &self.field, &rules).map_err(|error| {
            error
                .at("INSERT")
                .advise("INSERT converts only without loss; anything else needs an explicit CAST")
        })
    }
}

impl ScalarUDFImpl for Convert {
    fn name(&self) -> &str {
        "convert_exactly"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        // DataFusion would fold a call of the type Null away, and so skip the check.
        Ok(match self.field.data_type() {
            DataType::Null => DataType::Boolean,
            other => other.clone(),
        })
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion::error::Result<ColumnarValue> {
        let [values] = take_function_args(self.name(), call.args)?;
        let values = values.into_array(call.number_rows)?;
        if self.field.data_type().is_null() {
            self.check_all_null(&values)?;
            return Ok(ColumnarValue::Scalar(ScalarValue::Boolean(None)));
        }
        Ok(ColumnarValue::Array(self.convert(&values)?))
    }
}

/// The rows of `input` with the names, order and types of a target's `columns`.
///
/// A `DataFrame` reaches a table's `insert_into` as it is, with no casts and no check.
pub(crate) fn convert_rows(
    input: Arc<dyn ExecutionPlan>,
    columns: &Fields,
    state: &dyn Session,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = input.schema();
    let zone = session_zone(state.config_options())?;
    let mut projection = Vec::new();
    for (column, position) in columns.iter().zip(match_columns(schema.fields(), columns)?) {
        let given = schema.field(position);
        let mut value: Arc<dyn PhysicalExpr> = Arc::new(Column::new(given.name(), position));
        if given.data_type() != column.data_type() || !column.is_nullable() {
            value = Arc::new(ScalarFunctionExpr::try_new(
                Arc::new(Convert::new(column, &zone).into()),
                vec![value],
                &schema,
                state.config().options().clone(),
            )?);
        }
        projection.push((value, column.name().clone()));
    }
    Ok(Arc::new(ProjectionExec::try_new(projection, input)?))
}

/// For each of a target's `columns`, the position of the `given` column that fills it.
///
/// They pair by name if every name is there, and else by position. A column that has the name of
/// another one than it would fill is most likely a mistake, and is refused.
fn match_columns(given: &Fields, columns: &Fields) -> Result<Vec<usize>> {
    let names: Vec<_> = columns
        .iter()
        .map(|column| column.name().as_str())
        .collect();
    let names = names.join(", ");
    if given.len() != columns.len() {
        refuse!(
            "the query gives {} columns, and the table takes {}: {names}",
            given.len(),
            columns.len()
        );
    }
    let by_name: Vec<_> = columns
        .iter()
        .map(|column| given.find(column.name()).map(|(position, _)| position))
        .collect();
    if by_name.iter().all(Option::is_some) {
        return Ok(by_name.into_iter().flatten().collect());
    }
    for (position, found) in by_name.iter().enumerate() {
        if found.is_some_and(|found| found != position) {
            let name = columns[position].name();
            refuse!(
                "the query has {name} in another place than the table, and other names that differ",
                advice = "give its columns the table's names: {names}"
            );
        }
    }
    Ok((0..columns.len()).collect())
}

/// The value of an expression with no columns in it.
pub(crate) fn evaluate(expr: Expr, state: &SessionState) -> Result<ScalarValue> {
    let context = SimplifyContext::builder()
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplifier = ExprSimplifier::new(context.build());
    let no_columns = DFSchema::empty();
    let expr = simplifier.simplify(simplifier.coerce(expr, &no_columns)?)?;
    let one_row = RecordBatch::try_new_with_options(
        Arc::new(Schema::empty()),
        Vec::new(),
        &RecordBatchOptions::new().with_row_count(Some(1)),
    )?;
    let value = state
        .create_physical_expr(expr, &no_columns)?
        .evaluate(&one_row)?;
    Ok(ScalarValue::try_from_array(&value.into_array(1)?, 0)?)
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Field;

    use super::*;

    fn matched(given: &[&str], columns: &[&str]) -> Result<Vec<usize>> {
        let fields = |names: &[&str]| -> Fields {
            names
                .iter()
                .map(|name| Field::new(*name, DataType::Int32, true))
                .collect()
        };
        match_columns(&fields(given), &fields(columns))
    }

    #[test]
    fn columns_pair_by_name_or_else_by_position() {
        assert_eq!(matched(&["b", "a"], &["a", "b"]).unwrap(), [1, 0]);
        assert_eq!(matched(&["_id", "b"], &["id", "b"]).unwrap(), [0, 1]);
    }

    #[test]
    fn a_likely_mix_up_and_a_wrong_count_are_refused() {
        let mixed_up = matched(&["b", "_id"], &["id", "b"]).unwrap_err();
        assert!(
            mixed_up
                .message()
                .starts_with("the query has b in another place")
        );
        assert_eq!(
            matched(&["a"], &["a", "b"]).unwrap_err().message(),
            "the query gives 1 columns, and the table takes 2: a, b"
        );
    }
}
