//! Tests of number columns. The server compares numbers of all types by their exact value.

use std::ops::Bound::{Excluded, Included, Unbounded};

use arrow::datatypes::DataType;
use bson::Bson;
use datafusion::common::ScalarValue;

use super::filter::{Branch, Selection};
use super::predicate::{Test, Values, other_than};
use crate::raw::Kind;
use crate::raw::decimal::Decimal;
use crate::schema::Kinds;

/// Each value of a rounding column is a range of its own. Past this many, one range covers them all.
const MAX_RANGES: usize = 2000;

#[derive(Clone, Copy)]
enum Number {
    Exact(Decimal),
    Float(f64),
}

impl Number {
    /// NaN and the infinities are left to the scan. SQL holds the two zeros equal.
    fn of(value: &ScalarValue) -> Option<Self> {
        let float = |float: f64| float.is_finite().then_some(Self::Float(float + 0.0));
        match value {
            ScalarValue::Float64(value) => float((*value)?),
            ScalarValue::Float32(value) => float((*value)?.into()),
            ScalarValue::Decimal128(value, _, scale) => {
                Some(Self::Exact(Decimal::new((*value)?, *scale)))
            }
            ScalarValue::Decimal256(value, _, scale) => {
                Some(Self::Exact(Decimal::new((*value)?.to_i128()?, *scale)))
            }
            ScalarValue::Int64(value) => Some(Self::Exact(Decimal::new((*value)?.into(), 0))),
            integer if integer.data_type().is_integer() => {
                Self::of(&integer.cast_to(&DataType::Decimal128(20, 0)).ok()?)
            }
            _ => None,
        }
    }

    fn to_f64(self) -> f64 {
        match self {
            Self::Exact(decimal) => decimal.to_f64(),
            Self::Float(float) => float,
        }
    }

    fn to_bson(self) -> Option<Bson> {
        match self {
            Self::Float(float) => Some(float.into()),
            Self::Exact(decimal) => match decimal
                .exact(0)
                .and_then(|whole| i64::try_from(whole).ok())
            {
                Some(whole) => Some(whole.into()),
                None => Some(bson::Decimal128::from_bytes(decimal.to_bits()?.to_le_bytes()).into()),
            },
        }
    }
}

pub(super) fn values(test: &Test<&ScalarValue>, column: &DataType) -> Option<Values> {
    let test = test.try_map(|value| Number::of(value))?;
    let exact = |usable: fn(&Number) -> bool| {
        test.try_map(|number| Some(*number).filter(usable)?.to_bson())
            .map(|test| test.branch(Kinds::NUMBERS))
    };
    let (branches, sure) = match column {
        DataType::Float64 => {
            // The server holds that -0.0 equals 0.0.
            let sure = exact(|number| matches!(number, Number::Float(float) if *float != 0.0));
            (
                rounded(&test, |number| (number.next_down(), number.next_up()), true)?,
                sure.map(|sure| (Kinds::of(&[Kind::Double]), sure)),
            )
        }
        DataType::Float32 => (
            rounded(
                &test,
                |number| {
                    (
                        (number as f32).next_down().into(),
                        (number as f32).next_up().into(),
                    )
                },
                false,
            )?,
            None,
        ),
        DataType::Decimal128(_, scale) => {
            // A double is rounded to the scale, and the column may be compared as a float, which rounds a few times more.
            let slack = |number: f64| 10_f64.powi(-i32::from(*scale)) + number.abs() * 1e-14;
            let sure = exact(|number| matches!(number, Number::Exact(_)));
            (
                rounded(
                    &test,
                    |number| (number - slack(number), number + slack(number)),
                    false,
                )?,
                sure.map(|sure| (Kinds::INTEGERS.union(Kinds::of(&[Kind::Decimal128])), sure)),
            )
        }
        _ => {
            // Past 2^53, a cast to a float gives several integers the same value.
            let branch = exact(
                |number| !matches!(number, Number::Float(float) if float.abs() >= (1_u64 << 53) as f64),
            )?;
            (vec![branch.clone()], Some((Kinds::INTEGERS, branch)))
        }
    };
    Some(Values {
        selection: Selection::new(branches, other_than(Kinds::NUMBERS)),
        sure: sure.map(|(kinds, branch)| (kinds, vec![branch])),
    })
}

/// For a column that rounds what it reads. Every number that can round to `n` lies strictly inside `around(n)`.
fn rounded(
    test: &Test<Number>,
    around: impl Fn(f64) -> (f64, f64),
    literal_is_a_value: bool,
) -> Option<Vec<Branch>> {
    let between = |lower: Option<f64>, upper: Option<f64>| {
        Branch::between(
            Kinds::NUMBERS,
            lower.map(|lower| ("$gt", lower.into())),
            upper.map(|upper| ("$lt", upper.into())),
        )
    };
    match test {
        Test::NotIn(_) => None,
        Test::In(numbers) => {
            let ranges = numbers.iter().map(|number| around(number.to_f64()));
            let ranges = if numbers.len() > MAX_RANGES {
                Vec::from_iter(ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))))
            } else {
                ranges.collect()
            };
            Some(
                ranges
                    .into_iter()
                    .map(|(lower, upper)| between(Some(lower), Some(upper)))
                    .collect(),
            )
        }
        Test::Range(lower, upper) => {
            let lower = match lower.map(Number::to_f64) {
                Excluded(number) if literal_is_a_value => Some(number),
                Excluded(number) | Included(number) => Some(around(number).0),
                Unbounded => None,
            };
            let upper = match upper.map(Number::to_f64) {
                Excluded(number) if literal_is_a_value && number != 0.0 => Some(number),
                Excluded(number) | Included(number) => Some(around(number).1),
                Unbounded => None,
            };
            // NaN is above every number for SQL, and outside every range for the server.
            let nan = upper
                .is_none()
                .then(|| Branch::new(Kinds::NUMBERS, "$eq", f64::NAN));
            Some([between(lower, upper)].into_iter().chain(nan).collect())
        }
    }
}
