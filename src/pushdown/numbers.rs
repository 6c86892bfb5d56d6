//! Conditions on number columns.
//!
//! The server compares numbers of all types by their exact value. An integer column holds that
//! value too, but the other columns round what they read, so their bounds must be widened.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use arrow::datatypes::DataType;
use bson::{Bson, Decimal128};
use datafusion::common::ScalarValue;

use super::condition::{Condition, Matches, SureMatches, other_than};
use super::selection::{Branch, Selection};
use crate::raw::Kind;
use crate::raw::decimal::Decimal;
use crate::schema::Kinds;

/// Each listed value of a rounding column is a range. Past this many, one range covers them all.
const MAX_RANGES: usize = 2000;
/// From 2^53 on, a cast to a float gives several integers the same value.
const FIRST_SHARED_FLOAT: f64 = (1_u64 << 53) as f64;

/// A literal that a number column is compared with.
#[derive(Clone, Copy)]
enum Number {
    Exact(Decimal),
    Float(f64),
}

impl Number {
    fn of(value: &ScalarValue) -> Option<Self> {
        match value {
            ScalarValue::Float64(value) => Self::float((*value)?),
            ScalarValue::Float32(value) => Self::float((*value)?.into()),
            ScalarValue::Decimal128(value, _, scale) => Some(Self::exact((*value)?, *scale)),
            ScalarValue::Decimal256(value, _, scale) => {
                Some(Self::exact((*value)?.to_i128()?, *scale))
            }
            ScalarValue::Int64(value) => Some(Self::exact((*value)?.into(), 0)),
            integer if integer.data_type().is_integer() => {
                Self::of(&integer.cast_to(&DataType::Decimal128(20, 0)).ok()?)
            }
            _ => None,
        }
    }

    fn exact(digits: i128, scale: i8) -> Self {
        Self::Exact(Decimal::new(digits, scale))
    }

    /// NaN and the infinities are left to the scan.
    fn float(float: f64) -> Option<Self> {
        // Adding zero turns -0.0 into 0.0. SQL holds the two equal.
        float.is_finite().then_some(Self::Float(float + 0.0))
    }

    fn to_f64(self) -> f64 {
        match self {
            Self::Exact(decimal) => decimal.to_f64(),
            Self::Float(float) => float,
        }
    }

    /// The BSON number of exactly this value, if there is one.
    fn to_bson(self) -> Option<Bson> {
        let decimal = match self {
            Self::Float(float) => return Some(float.into()),
            Self::Exact(decimal) => decimal,
        };
        if let Some(whole) = decimal.exact(0)
            && let Ok(whole) = i64::try_from(whole)
        {
            return Some(whole.into());
        }
        Some(Decimal128::from_bytes(decimal.to_bits()?.to_le_bytes()).into())
    }
}

/// The stored values that meet `condition` in a column of the type `column`.
pub(super) fn matches(condition: &Condition<&ScalarValue>, column: &DataType) -> Option<Matches> {
    let condition = condition.try_map(|value| Number::of(value))?;
    let rounding = match column {
        DataType::Float64 => Rounding::Double,
        DataType::Float32 => Rounding::Float,
        DataType::Decimal128(_, scale) => Rounding::Decimal { scale: *scale },
        _ => return integer_matches(&condition),
    };
    Some(Matches {
        selection: Selection::new(rounding.branches(&condition)?, other_than(Kinds::NUMBERS)),
        sure: rounding.sure(&condition),
    })
}

fn integer_matches(condition: &Condition<Number>) -> Option<Matches> {
    let branch = exact_branch(condition, |number| match number {
        Number::Exact(_) => true,
        Number::Float(float) => float.abs() < FIRST_SHARED_FLOAT,
    })?;
    Some(Matches {
        selection: Selection::new([branch.clone()], other_than(Kinds::NUMBERS)),
        sure: Some(SureMatches::new(Kinds::INTEGERS, branch)),
    })
}

/// The condition with its own numbers, if `is_usable` holds for all of them.
fn exact_branch(condition: &Condition<Number>, is_usable: fn(Number) -> bool) -> Option<Branch> {
    let condition = condition.try_map(|number| {
        if is_usable(*number) {
            number.to_bson()
        } else {
            None
        }
    })?;
    Some(condition.branch(Kinds::NUMBERS))
}

/// The numbers that lie strictly between two others.
#[derive(Clone, Copy)]
struct Interval {
    lower: f64,
    upper: f64,
}

impl Interval {
    /// The least interval that holds both.
    fn hull(self, other: Self) -> Self {
        Self {
            lower: self.lower.min(other.lower),
            upper: self.upper.max(other.upper),
        }
    }

    fn branch(self) -> Branch {
        strictly_between(Some(self.lower), Some(self.upper))
    }
}

fn strictly_between(lower: Option<f64>, upper: Option<f64>) -> Branch {
    let lower = lower.map(|lower| ("$gt", lower.into()));
    let upper = upper.map(|upper| ("$lt", upper.into()));
    Branch::between(Kinds::NUMBERS, lower, upper)
}

/// What a column rounds the numbers that it reads to.
#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    Double,
    Float,
    Decimal { scale: i8 },
}

impl Rounding {
    /// An interval that holds every number that the column can round to `number`.
    fn around(self, number: f64) -> Interval {
        match self {
            Self::Double => Interval {
                lower: number.next_down(),
                upper: number.next_up(),
            },
            Self::Float => Interval {
                lower: (number as f32).next_down().into(),
                upper: (number as f32).next_up().into(),
            },
            Self::Decimal { scale } => {
                // A double is rounded to the scale, and the column may be compared as a float,
                // which rounds a few times more.
                let slack = 10_f64.powi(-i32::from(scale)) + number.abs() * 1e-14;
                Interval {
                    lower: number - slack,
                    upper: number + slack,
                }
            }
        }
    }

    /// Branches for every number that can meet `condition` once it is rounded.
    fn branches(self, condition: &Condition<Number>) -> Option<Vec<Branch>> {
        match condition {
            Condition::NotIn(_) => None,
            Condition::In(numbers) => {
                let intervals = numbers.iter().map(|number| self.around(number.to_f64()));
                if numbers.len() > MAX_RANGES {
                    return Some(vec![intervals.reduce(Interval::hull)?.branch()]);
                }
                Some(intervals.map(Interval::branch).collect())
            }
            Condition::Range(lower, upper) => {
                Some(self.range(lower.map(Number::to_f64), upper.map(Number::to_f64)))
            }
        }
    }

    fn range(self, lower: Bound<f64>, upper: Bound<f64>) -> Vec<Branch> {
        // A DOUBLE column can hold the bound itself, so no number is rounded across it.
        let holds_bound = self == Self::Double;
        let lower = match lower {
            Excluded(number) if holds_bound => Some(number),
            Excluded(number) | Included(number) => Some(self.around(number).lower),
            Unbounded => None,
        };
        let upper = match upper {
            Excluded(number) if holds_bound && number != 0.0 => Some(number),
            Excluded(number) | Included(number) => Some(self.around(number).upper),
            Unbounded => None,
        };
        let mut branches = vec![strictly_between(lower, upper)];
        if upper.is_none() {
            // NaN is above every number for SQL, and outside every range for the server.
            branches.push(Branch::new(Kinds::NUMBERS, "$eq", f64::NAN));
        }
        branches
    }

    /// The values that meet `condition` among the types that the column does not round.
    fn sure(self, condition: &Condition<Number>) -> Option<SureMatches> {
        match self {
            Self::Double => {
                // Zero is left out, since the server holds that -0.0 equals 0.0.
                let is_usable = |number| matches!(number, Number::Float(float) if float != 0.0);
                let branch = exact_branch(condition, is_usable)?;
                Some(SureMatches::new(Kinds::of(&[Kind::Double]), branch))
            }
            Self::Float => None,
            Self::Decimal { .. } => {
                let branch = exact_branch(condition, |number| matches!(number, Number::Exact(_)))?;
                let kinds = Kinds::INTEGERS.union(Kinds::of(&[Kind::Decimal128]));
                Some(SureMatches::new(kinds, branch))
            }
        }
    }
}
