//! Text that is a number, and that an inferred column may read as one without loss.

use crate::raw::decimal::{Decimal, POWERS_OF_TEN};
use crate::raw::{Kind, Value};
use crate::syntax::is_number;

/// A double gives back any number of up to this many digits.
const DOUBLE_DIGITS: usize = 15;

/// A number that is stored as text, such as `"-12.50"`.
///
/// Text with a leading zero, a plus sign or an exponent is more likely a code, and does not count.
#[derive(Clone, Copy)]
pub(crate) struct NumericText {
    pub number: Decimal,
    /// The BSON type that would hold it: a long, a double or a decimal.
    pub kind: Kind,
}

impl NumericText {
    pub fn of(value: Value<'_>) -> Option<Self> {
        let text = value.as_str().filter(|text| is_number(text))?;
        let number = Decimal::parse(text.as_bytes())?;
        let kind = if text.parse::<i64>().is_ok() {
            Kind::Int64
        } else if text.contains('.') && number.coefficient < POWERS_OF_TEN[DOUBLE_DIGITS] {
            Kind::Double
        } else {
            Kind::Decimal128
        };
        Some(Self { number, kind })
    }

    /// The number, if it is written as an integer that fits a long.
    pub fn integer(self) -> Option<i64> {
        let whole = self.number.exact(0).filter(|_| self.kind == Kind::Int64)?;
        whole.try_into().ok()
    }
}
