//! The conversion that INSERT makes. DataFusion's own is a cast, which turns 3.7 into 3.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use crate::encode::convert;
use crate::error::{Error, ErrorKind};
use crate::raw::time::Zone;
use crate::schema::Rules;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Convert {
    signature: Signature,
    pub field: FieldRef,
    pub zone: Arc<str>,
}

impl Convert {
    /// A `field` of the type Null takes nothing but NULL.
    pub fn new(field: &FieldRef, zone: &Zone) -> Self {
        Self {
            signature: Signature::any(1, Volatility::Immutable),
            field: field.clone(),
            zone: zone.name.clone(),
        }
    }

    pub fn call(value: Expr, field: &FieldRef, zone: &Zone) -> Expr {
        ScalarUDF::from(Self::new(field, zone)).call(vec![value])
    }
}

impl ScalarUDFImpl for Convert {
    fn name(&self) -> &str {
        "convert_exactly"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.field.data_type().is_null() {
            DataType::Boolean
        } else {
            self.field.data_type().clone()
        })
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [values] = datafusion::common::utils::take_function_args(self.name(), arguments.args)?;
        let (values, name) = (values.into_array(arguments.number_rows)?, self.field.name());
        let misfit = |message: String| Err(Error::new(ErrorKind::Misfit, message).into());
        if self.field.data_type().is_null() {
            return match (0..values.len()).find(|row| values.is_valid(*row)) {
                Some(row) => misfit(format!(
                    "{name} holds {}, and the target has no place for it; add the column {name} STRING, or write SELECT * EXCEPT ({name})",
                    crate::error::excerpt(
                        &ScalarValue::try_from_array(&values, row)?.to_string(),
                        80
                    )
                )),
                None => Ok(ColumnarValue::Scalar(ScalarValue::Boolean(None))),
            };
        }
        if !self.field.is_nullable() && values.logical_null_count() > 0 {
            return misfit(format!("{name} is NOT NULL, and the query gives it a NULL"));
        }
        let converted = convert(
            &values,
            &self.field,
            &Rules {
                zone: Zone::new(&self.zone)?,
                ..Rules::default()
            },
        );
        Ok(ColumnarValue::Array(converted.map_err(|error| {
            error
                .at("INSERT")
                .advise("INSERT converts only without loss; anything else needs an explicit CAST")
        })?))
    }
}

/// The value of an expression with no columns in it.
pub(crate) fn evaluate(expr: Expr, state: &SessionState) -> Result<ScalarValue> {
    let context = SimplifyContext::builder()
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplifier = ExprSimplifier::new(context.build());
    let expr = simplifier.simplify(simplifier.coerce(expr, &DFSchema::empty())?)?;
    let one_row = RecordBatch::try_new_with_options(
        Arc::new(Schema::empty()),
        Vec::new(),
        &RecordBatchOptions::new().with_row_count(Some(1)),
    )?;
    ScalarValue::try_from_array(
        &state
            .create_physical_expr(expr, &DFSchema::empty())?
            .evaluate(&one_row)?
            .into_array(1)?,
        0,
    )
}
