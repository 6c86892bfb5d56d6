//! DataFusion compares a timestamp with text or a date in nanoseconds, and with a date in UTC.
//!
//! Nanoseconds end in 2262, so `t < '9999-12-31'` fails. And for a `t` that is midnight on
//! 2 February in its own zone of Shanghai, `t = DATE '2023-02-02'` is false.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};

/// The digits after the point that milliseconds hold.
const MILLISECOND_DIGITS: usize = 3;

/// Casts a date, or literal text, to the type of the timestamp that it meets.
///
/// Text is cast only to milliseconds, and only if that loses none of its digits.
pub(super) fn as_timestamp(expr: &Expr, timestamp: &DataType, schema: &DFSchema) -> Option<Expr> {
    let fits = match expr.as_literal().and_then(|value| value.try_as_str()) {
        Some(text) => {
            matches!(timestamp, DataType::Timestamp(TimeUnit::Millisecond, _))
                && fraction_digits(text?) <= MILLISECOND_DIGITS
        }
        None => expr.get_type(schema).ok()? == DataType::Date32,
    };
    fits.then(|| cast(expr.clone(), timestamp.clone()))
}

/// How many digits the seconds of a time have after their point.
fn fraction_digits(time: &str) -> usize {
    match time.split_once('.') {
        Some((_, rest)) => rest.bytes().take_while(u8::is_ascii_digit).count(),
        None => 0,
    }
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::lit;

    use super::*;
    use crate::compat::testing::{FAR_FUTURE, MIDNIGHT, Wrong, assert_patched};

    #[tokio::test]
    async fn text_is_compared_in_milliseconds() {
        let sql = format!("SELECT t < '9999-12-31' FROM {FAR_FUTURE}");
        assert_patched(&sql, Wrong::Error("Overflow"), "true").await;
    }

    #[tokio::test]
    async fn a_date_is_compared_in_the_zone_of_the_timestamp() {
        let sql = format!("SELECT t = DATE '2023-02-02' FROM {MIDNIGHT}");
        assert_patched(&sql, Wrong::Rows("false"), "true").await;
    }

    #[test]
    fn text_is_cast_only_if_milliseconds_hold_it() {
        let cases = [
            ("2023-02-02", TimeUnit::Millisecond, true),
            ("2023-02-02T00:00:00.001+08:00", TimeUnit::Millisecond, true),
            ("2023-02-02T00:00:00.0001", TimeUnit::Millisecond, false),
            ("2023-02-02", TimeUnit::Microsecond, false),
        ];
        for (text, unit, is_cast) in cases {
            let timestamp = DataType::Timestamp(unit, None);
            let retyped = as_timestamp(&lit(text), &timestamp, &DFSchema::empty());
            assert_eq!(retyped.is_some(), is_cast, "{text}");
        }
    }
}
