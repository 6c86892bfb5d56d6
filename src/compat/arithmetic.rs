//! DataFusion's `+`, `-` and `*` wrap around on integers.
//!
//! So `9223372036854775807 + 1` is -9223372036854775808. Its physical operator can check for
//! overflow, but nothing turns that on, and the setting is lost when a plan is sent to a cluster.

use std::sync::Arc;

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result, internal_datafusion_err, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum::apply;

use super::walk::mend_each_expression;
use crate::error::{Error, ErrorKind};

/// Turns the operators on integers into calls of [`Checked`]. It must run after type coercion.
#[derive(Debug)]
pub(super) struct CheckedArithmetic;

impl AnalyzerRule for CheckedArithmetic {
    fn name(&self) -> &str {
        "checked_arithmetic"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|node| mend_each_expression(node, mend))
            .data()
    }
}

fn mend(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_integer = |operand: &Expr| operand.get_type(schema).is_ok_and(|it| it.is_integer());
    let call = |operation, operands| {
        Transformed::yes(ScalarUDF::from(Checked::new(operation)).call(operands))
    };
    match expr {
        Expr::Negative(operand) if is_integer(&operand) => call(Operation::Negate, vec![*operand]),
        Expr::BinaryExpr(binary) => match Operation::of(binary.op) {
            Some(operation) if is_integer(&binary.right) && is_integer(&binary.left) => {
                call(operation, vec![*binary.left, *binary.right])
            }
            _ => Transformed::no(Expr::BinaryExpr(binary)),
        },
        other => Transformed::no(other),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Negate,
}

impl Operation {
    fn of(operator: Operator) -> Option<Self> {
        match operator {
            Operator::Plus => Some(Self::Add),
            Operator::Minus => Some(Self::Subtract),
            Operator::Multiply => Some(Self::Multiply),
            _ => None,
        }
    }

    fn symbol(self) -> char {
        match self {
            Self::Add => '+',
            Self::Subtract | Self::Negate => '-',
            Self::Multiply => '*',
        }
    }
}

/// An operator as a function that fails on overflow.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Checked {
    operation: Operation,
    signature: Signature,
}

impl Checked {
    fn new(operation: Operation) -> Self {
        let operands = if operation == Operation::Negate { 1 } else { 2 };
        Self {
            operation,
            signature: Signature::numeric(operands, Volatility::Immutable),
        }
    }

    /// All of the functions. A session needs them by name to run a plan that it is sent.
    pub fn family() -> [Self; 4] {
        use Operation::{Add, Multiply, Negate, Subtract};
        [Add, Subtract, Multiply, Negate].map(Self::new)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Add => "checked_add",
            Operation::Subtract => "checked_subtract",
            Operation::Multiply => "checked_multiply",
            Operation::Negate => "checked_negate",
        }
    }

    /// The name that the operator gave its column. An item of `ROLLUP` cannot keep it by an alias.
    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        let symbol = self.operation.symbol();
        match operands {
            [only] => Ok(format!("({symbol} {})", only.schema_name())),
            [left, right] => Ok(format!(
                "{} {symbol} {}",
                left.schema_name(),
                right.schema_name()
            )),
            _ => Ok(self.name().to_owned()),
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let first = types.first().cloned();
        first.ok_or_else(|| internal_datafusion_err!("{} has no operand", self.name()))
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let fields = arguments.arg_fields;
        let types: Vec<_> = fields.iter().map(|it| it.data_type().clone()).collect();
        let nullable = fields.iter().any(|it| it.is_nullable());
        let field = Field::new(self.name(), self.return_type(&types)?, nullable);
        Ok(Arc::new(field))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let outcome = match (self.operation, &arguments.args[..]) {
            (Operation::Add, [left, right]) => apply(left, right, numeric::add),
            (Operation::Subtract, [left, right]) => apply(left, right, numeric::sub),
            (Operation::Multiply, [left, right]) => apply(left, right, numeric::mul),
            (Operation::Negate, [only]) => apply(only, only, |it, _| numeric::neg(it.get().0)),
            _ => return internal_err!("{} has the wrong number of operands", self.name()),
        };
        outcome.map_err(|cause| {
            let symbol = self.operation.symbol();
            let data_type = arguments.return_type();
            let message = format!("overflow: a result of {symbol} does not fit {data_type}");
            Error::new(ErrorKind::Sql, message)
                .advise("cast an operand to a wider type: BIGINT, DECIMAL(38,0) or DOUBLE")
                .with_source(&cause)
                .into()
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{assert_patched_to_fail, patched, rows};

    #[tokio::test]
    async fn an_overflow_is_an_error() {
        for (value, wrapped) in [
            ("n + n", "-9223372036854775808"),
            ("n * 4", "0"),
            ("-n - n - n", "4611686018427387904"),
            ("-(n * -2)", "-9223372036854775808"),
        ] {
            let sql = format!("SELECT {value} FROM (VALUES (4611686018427387904)) t(n)");
            assert_patched_to_fail(&sql, wrapped, "overflow").await;
        }
    }

    #[tokio::test]
    async fn a_grouping_set_keeps_its_columns() {
        let sql = "SELECT -n + 1, count(*) FROM (VALUES (3)) t(n) GROUP BY ROLLUP (-n + 1) \
                   ORDER BY 1 LIMIT 1";
        assert_eq!(rows(&patched(), sql).await, "-2 1");
    }
}
