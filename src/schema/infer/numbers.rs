//! The range of the numbers at one path, and the type that holds them.

use arrow::datatypes::DataType;

use crate::raw::Kind;
use crate::raw::decimal::{Decimal, POWERS_OF_TEN};
use crate::schema::Kinds;

/// The most digits that a DECIMAL column has.
const MAX_PRECISION: u32 = 38;
/// A double holds every integer up to this one exactly.
const MAX_EXACT_INTEGER: u64 = 1 << 53;

/// How large and how fine the numbers were that were seen. Signs are left out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NumberRange {
    largest_integer: u64,
    /// This is infinite if a NaN or an infinity was seen.
    largest_double: f64,
    /// The most digits before the point of any decimal.
    whole_digits: u32,
    /// The most digits after the point of any decimal or double.
    scale: u32,
}

impl NumberRange {
    #[inline(always)]
    pub fn see_integer(&mut self, integer: i64) {
        self.largest_integer = self.largest_integer.max(integer.unsigned_abs());
    }

    #[inline]
    pub fn see_double(&mut self, double: f64) {
        let size = if double.is_nan() {
            f64::INFINITY
        } else {
            double.abs()
        };
        self.largest_double = self.largest_double.max(size);
        if !self.scale_suffices_for(size)
            && size.fract() != 0.0
            && let Some(decimal) = Decimal::from_f64(size)
        {
            self.scale = self.scale.max(decimal.scale());
        }
    }

    /// Whether `size` certainly need not raise the scale. It spares printing it, which is slow.
    #[inline(always)]
    fn scale_suffices_for(&self, size: f64) -> bool {
        if self.scale > MAX_PRECISION {
            return true;
        }
        let power = POWERS_OF_TEN[self.scale as usize] as f64;
        let scaled = size * power;
        // A double prints with at most 17 digits, so this one has none beyond the scale.
        if scaled >= 1e17 {
            return true;
        }
        // It reads back when it is rounded to the scale. Within these limits that test is exact.
        scaled < 1e15 && self.scale <= 22 && (scaled + 0.5) as u64 as f64 / power == size
    }

    /// An `Err` is a NaN or an infinity, which counts as more digits than any DECIMAL has.
    pub fn see_decimal(&mut self, decimal: Result<Decimal, f64>) {
        match decimal {
            Ok(decimal) => {
                self.whole_digits = self.whole_digits.max(decimal.whole_digits());
                self.scale = self.scale.max(decimal.scale());
            }
            Err(_) => self.whole_digits = self.whole_digits.max(u16::MAX.into()),
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.largest_integer = self.largest_integer.max(other.largest_integer);
        self.largest_double = self.largest_double.max(other.largest_double);
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
    }

    /// The narrowest type that holds all these numbers of `kinds` exactly, or text if none does.
    pub fn data_type(&self, kinds: Kinds) -> DataType {
        if kinds.within(Kinds::INTEGERS) {
            return DataType::Int64;
        }
        if !kinds.has(Kind::Decimal128) && self.largest_integer <= MAX_EXACT_INTEGER {
            return DataType::Float64;
        }
        let whole_digits = self
            .whole_digits
            .max(digits(self.largest_integer.into()))
            .max(digits(self.largest_double as u128));
        if whole_digits + self.scale <= MAX_PRECISION {
            DataType::Decimal128(MAX_PRECISION as u8, self.scale as i8)
        } else {
            DataType::Utf8
        }
    }
}

fn digits(number: u128) -> u32 {
    number.checked_ilog10().map_or(0, |log| log + 1)
}
