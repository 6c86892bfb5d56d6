//! Converts one value to what its column stores.
//!
//! The caller has checked that the column takes the value's BSON type. `None` means that this
//! particular value does not fit.

use arrow::datatypes::{DataType, TimeUnit};

use crate::raw::decimal::{Decimal, POWERS_OF_TEN};
use crate::raw::json::{JsonStyle, Unwritable, write_text};
use crate::raw::time::{DAY, NANOS_PER_MILLI, NANOS_PER_SECOND, Zone, nanoseconds_in};
use crate::raw::{Kind, Malformed, Value, is_utf8, subtype};
use crate::schema::{Kinds, NumericText};

/// A double holds every integer up to this size exactly.
const MAX_EXACT_INTEGER: u64 = 1 << 53;

/// The BSON types of which every value fits `data_type`, with its bits as they are.
pub(super) fn verbatim_kinds(data_type: &DataType) -> Kinds {
    match data_type {
        DataType::Int32 => Kinds::of(&[Kind::Int32]),
        DataType::Int64 => Kinds::INTEGERS,
        DataType::Float64 => Kinds::of(&[Kind::Double]),
        DataType::Timestamp(TimeUnit::Millisecond, _) => Kinds::of(&[Kind::DateTime]),
        _ => Kinds::NONE,
    }
}

/// The value as 64 bits: an integer or time as itself, and a float as the bits of a double.
#[inline(always)]
pub(super) fn word(
    value: Value<'_>,
    data_type: &DataType,
    inferred: bool,
    zone: &Zone,
) -> Result<Option<i64>, Malformed> {
    Ok(match data_type {
        DataType::Boolean => Some(value.boolean()?.into()),
        _ if inferred && value.kind == Kind::String => word_of_numeric_text(value, data_type),
        // Only a column that the user declared as DOUBLE may round an integer.
        DataType::Float64 if inferred && is_integer_beyond_doubles(value) => None,
        DataType::Float64 => double(value).map(|double| double.to_bits() as i64),
        DataType::Float32 => float(value).map(|float| f64::from(float).to_bits() as i64),
        DataType::Timestamp(unit, _) => timestamp(value, *unit, zone),
        DataType::Date32 => date(value, zone).map(i64::from),
        DataType::Int8 => integer::<i8>(value),
        DataType::Int16 => integer::<i16>(value),
        DataType::Int32 => integer::<i32>(value),
        DataType::UInt8 => integer::<u8>(value),
        DataType::UInt16 => integer::<u16>(value),
        DataType::UInt32 => integer::<u32>(value),
        DataType::UInt64 => integer::<u64>(value),
        _ => integer::<i64>(value),
    })
}

/// Text in an inferred BIGINT or DOUBLE column. It fits only if the number that it spells would.
fn word_of_numeric_text(value: Value<'_>, data_type: &DataType) -> Option<i64> {
    let text = NumericText::of(value)?;
    if *data_type == DataType::Int64 {
        return text.integer();
    }
    let is_exact = match text.integer() {
        Some(integer) => integer.unsigned_abs() <= MAX_EXACT_INTEGER,
        None => text.kind == Kind::Double,
    };
    is_exact.then(|| text.number.to_f64().to_bits() as i64)
}

#[inline(always)]
fn is_integer_beyond_doubles(value: Value<'_>) -> bool {
    value
        .as_i64()
        .is_some_and(|integer| integer.unsigned_abs() > MAX_EXACT_INTEGER)
}

/// The low 64 bits of a whole number that is in the range of `T`.
fn integer<T: TryFrom<i128>>(value: Value<'_>) -> Option<i64> {
    let whole = match value.kind {
        Kind::Double if value.f64().fract() == 0.0 => value.f64() as i128,
        Kind::Double => return None,
        _ => exact_number(value)?.exact(0)?,
    };
    T::try_from(whole).is_ok().then_some(whole as i64)
}

/// The decimal digits of a finite number, or of text that is one.
#[inline(always)]
fn exact_number(value: Value<'_>) -> Option<Decimal> {
    match value.kind {
        Kind::Decimal128 => value.decimal().ok(),
        Kind::Double => Decimal::from_f64(value.f64()),
        Kind::String | Kind::Symbol => Decimal::parse(value.string()),
        _ => Some(Decimal::new(value.as_i64()?.into(), 0)),
    }
}

/// The value as the unscaled integer of a DECIMAL column.
///
/// Only a double may be rounded, and only for a column that the user declared.
#[inline(always)]
pub(super) fn decimal(value: Value<'_>, precision: u8, scale: i8, inferred: bool) -> Option<i128> {
    let number = if inferred && value.kind == Kind::String {
        NumericText::of(value)?.number
    } else {
        exact_number(value)?
    };
    let (unscaled, exact) = number.rescale(scale)?;
    let may_round = value.kind == Kind::Double && !inferred;
    if !exact && !may_round {
        return None;
    }
    let limit = *POWERS_OF_TEN.get(usize::from(precision))?;
    (unscaled.unsigned_abs() < limit).then_some(unscaled)
}

/// The nearest double. A finite number that is too large for one is a misfit, not infinity.
fn double(value: Value<'_>) -> Option<f64> {
    let nearest = match value.kind {
        Kind::Double => return Some(value.f64()),
        Kind::Decimal128 => match value.decimal() {
            Ok(decimal) => decimal.to_f64(),
            Err(special) => return Some(special),
        },
        Kind::String | Kind::Symbol => match value.as_str()? {
            special @ ("NaN" | "Infinity" | "-Infinity") => return special.parse().ok(),
            text => text.parse().ok()?,
        },
        _ => value.as_i64()? as f64,
    };
    nearest.is_finite().then_some(nearest)
}

/// The nearest 32-bit float. A finite number that is too large for one is a misfit.
///
/// It is rounded once, from the value itself. By way of a double it could land on the wrong side
/// of a tie.
fn float(value: Value<'_>) -> Option<f32> {
    let double = double(value)?;
    let nearest = match value.kind {
        Kind::Decimal128 if let Ok(decimal) = value.decimal() => decimal.parse_as()?,
        Kind::String | Kind::Symbol => value.as_str()?.parse().ok()?,
        Kind::Int64 => value.i64() as f32,
        _ => double as f32,
    };
    (nearest.is_finite() == double.is_finite()).then_some(nearest)
}

/// Nanoseconds since 1970 of a date, a BSON timestamp or ISO 8601 text.
fn nanoseconds(value: Value<'_>, zone: &Zone) -> Option<i128> {
    match value.kind {
        Kind::DateTime => Some(i128::from(value.i64()) * NANOS_PER_MILLI),
        Kind::Timestamp => {
            let (seconds, _counter) = value.timestamp();
            Some(i128::from(seconds) * NANOS_PER_SECOND)
        }
        _ => zone.parse(value.as_str()?),
    }
}

/// The time as a count of `unit`. A finer time is a misfit, and is not cut.
fn timestamp(value: Value<'_>, unit: TimeUnit, zone: &Zone) -> Option<i64> {
    let nanoseconds = nanoseconds(value, zone)?;
    let per_unit = nanoseconds_in(unit);
    if nanoseconds % per_unit != 0 {
        return None;
    }
    i64::try_from(nanoseconds / per_unit).ok()
}

/// The day in `zone` on which the time falls, counted from 1970.
fn date(value: Value<'_>, zone: &Zone) -> Option<i32> {
    let wall_clock = match value.kind {
        Kind::DateTime => zone.wall_clock(value.i64())?,
        // A day without a time is that day, even in a zone that skips its midnight.
        Kind::String if value.string().len() == "2023-02-03".len() => {
            (nanoseconds(value, Zone::utc())? / NANOS_PER_MILLI) as i64
        }
        _ => {
            let instant = nanoseconds(value, zone)?.div_euclid(NANOS_PER_MILLI);
            zone.wall_clock(instant as i64)?
        }
    };
    wall_clock.div_euclid(DAY).try_into().ok()
}

/// The content of binary data, or the bytes of an ObjectId.
///
/// An inferred column takes only plain bytes, since it would lose any other subtype.
#[inline(always)]
pub(super) fn binary(value: Value<'_>, inferred: bool) -> Result<Option<&[u8]>, Malformed> {
    if value.kind != Kind::Binary {
        return Ok(Some(value.bytes));
    }
    let (stated_subtype, content) = value.binary()?;
    if inferred && stated_subtype != subtype::GENERIC {
        return Ok(None);
    }
    Ok(Some(content))
}

/// For each length up to 16, a mask with the top bit of that many bytes set.
const HIGH_BITS: [u128; 17] = {
    let mut masks = [0; 17];
    let mut length = 1;
    while length < masks.len() {
        masks[length] = masks[length - 1] << 8 | 0x80;
        length += 1;
    }
    masks
};

/// Appends `text` if it is UTF-8, and returns whether it is. `onwards` starts with `text`.
///
/// Most strings are short and ASCII. Those are tested and copied as one word of 16 bytes, with no
/// branch on their length, and the surplus is cut off again.
#[inline(always)]
pub(super) fn push_text(text: &[u8], onwards: &[u8], out: &mut Vec<u8>) -> bool {
    if let Some(word) = onwards.first_chunk::<16>()
        && let Some(high_bits) = HIGH_BITS.get(text.len())
        && u128::from_le_bytes(*word) & high_bits == 0
    {
        let end = out.len() + text.len();
        out.extend_from_slice(word);
        out.truncate(end);
        return true;
    }
    if !is_utf8(text) {
        return false;
    }
    out.extend_from_slice(text);
    true
}

/// Appends the text of each item of `array`, with `splitter` between them. A null item is empty.
pub(super) fn write_joined(
    array: Value<'_>,
    splitter: &str,
    style: JsonStyle,
    out: &mut Vec<u8>,
) -> Result<(), Unwritable> {
    let mut items = array.elements()?;
    let mut separator = "";
    while let Some((_, item)) = items.next()? {
        out.extend_from_slice(separator.as_bytes());
        separator = splitter;
        if !item.is_null() {
            write_text(item, style, out)?;
        }
    }
    Ok(())
}
