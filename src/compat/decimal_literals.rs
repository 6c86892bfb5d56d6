//! DataFusion reads a literal with a fraction as a double, even where it meets a DECIMAL.
//!
//! It then casts the double to DECIMAL, rounding error and all: 123456.78 becomes
//! 123456.7800000000032768. So for an `amount` of 123456.78, `amount = 123456.78` is false.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};

use super::digits::DecimalType;
use crate::raw::decimal::Decimal;

/// A literal double as the decimal that was written, for where it meets a DECIMAL.
///
/// Gives `None` for any other expression, and for a number of more than 38 digits.
pub(super) fn as_decimal(expr: &Expr) -> Option<Expr> {
    let Expr::Literal(ScalarValue::Float64(Some(double)), _) = expr else {
        return None;
    };
    let decimal = Decimal::from_f64(*double)?;
    let DecimalType { precision, scale } = if double.fract() == 0.0 {
        DecimalType::whole(decimal)
    } else {
        DecimalType::of(decimal)?
    };
    let unscaled = Some(decimal.exact(scale)?);
    Some(lit(ScalarValue::Decimal128(unscaled, precision, scale)))
}

/// A cast of text to DECIMAL as a literal double, for where it meets a float.
///
/// [`digits`](super::digits) makes such casts before types are known. Left as it is, one would
/// have the float cast to DECIMAL, which has no NaN.
pub(super) fn as_double(expr: &Expr) -> Option<Expr> {
    let Expr::Cast(cast) = expr else {
        return None;
    };
    if !cast.field.data_type().is_decimal() {
        return None;
    }
    let text = cast.expr.as_literal()?.try_as_str()??;
    text.parse::<f64>().ok().map(lit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compat::testing::{Wrong, assert_patched, patched, rows};

    #[tokio::test]
    async fn a_decimal_is_compared_with_the_digits_that_were_written() {
        let sql = "SELECT amount = 123456.78, amount < 123456.78 \
                   FROM (SELECT CAST('123456.78' AS DECIMAL(38,18)) AS amount)";
        assert_patched(sql, Wrong::Rows("false true"), "true false").await;
    }

    #[tokio::test]
    async fn a_float_is_not_cast_to_decimal() {
        let sql = "SELECT x = CAST('0.5' AS DECIMAL(2,1)) \
                   FROM (VALUES (CAST('NaN' AS DOUBLE)), (0.5)) t(x)";
        assert_eq!(rows(&patched(), sql).await, "false\ntrue");
    }

    #[test]
    fn a_double_becomes_the_narrowest_decimal_that_holds_it() {
        let decimal = |unscaled, precision, scale| {
            Some(lit(ScalarValue::Decimal128(
                Some(unscaled),
                precision,
                scale,
            )))
        };
        let cases = [
            (12.25, decimal(1225, 4, 2)),
            (-0.5, decimal(-5, 1, 1)),
            (300.0, decimal(300, 3, 0)),
            (0.0, decimal(0, 1, 0)),
            (1e-40, None),
            (1e40, None),
            (f64::NAN, None),
        ];
        for (double, expected) in cases {
            assert_eq!(as_decimal(&lit(double)), expected, "{double}");
        }
    }
}
