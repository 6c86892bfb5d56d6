//! Converts one value of a kind that its column takes. `None` is a misfit.

use arrow::datatypes::{DataType, TimeUnit};

use crate::raw::decimal::{Decimal, POWERS_OF_TEN};
use crate::raw::json::{JsonStyle, Unwritable, write_text};
use crate::raw::time::{DAY, Zone};
use crate::raw::{Kind, Malformed, Value, is_utf8};
use crate::schema::Kinds;

/// The kinds whose every value fits, with its bits as they are.
pub(super) fn verbatim(data_type: &DataType) -> Kinds {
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
        DataType::Float64
            if inferred
                && value
                    .as_i64()
                    .is_some_and(|integer| integer.unsigned_abs() > 1 << 53) =>
        {
            None
        }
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

fn integer<T: TryFrom<i128>>(value: Value<'_>) -> Option<i64> {
    let whole = match value.kind {
        Kind::Double => Some(value.f64()).filter(|double| double.fract() == 0.0)? as i128,
        _ => exact_number(value)?.exact(0)?,
    };
    T::try_from(whole).is_ok().then_some(whole as i64)
}

#[inline(always)]
fn exact_number(value: Value<'_>) -> Option<Decimal> {
    match value.kind {
        Kind::Decimal128 => value.decimal().ok(),
        Kind::Double => Decimal::from_f64(value.f64()),
        Kind::String | Kind::Symbol => Decimal::parse(value.string()),
        _ => value
            .as_i64()
            .map(|integer| Decimal::new(integer.into(), 0)),
    }
}

#[inline(always)]
pub(super) fn decimal(value: Value<'_>, precision: u8, scale: i8, inferred: bool) -> Option<i128> {
    let (unscaled, exact) = exact_number(value)?.rescale(scale)?;
    let may_round = value.kind == Kind::Double && !inferred;
    ((exact || may_round)
        && unscaled.unsigned_abs() < *POWERS_OF_TEN.get(usize::from(precision))?)
    .then_some(unscaled)
}

/// A finite number that is too large for a double is a misfit, not infinity.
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

/// Rounds once, from the value itself: by way of a double it could land on the wrong side of a tie.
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

fn nanoseconds(value: Value<'_>, zone: &Zone) -> Option<i128> {
    match value.kind {
        Kind::DateTime => Some(i128::from(value.i64()) * 1_000_000),
        Kind::Timestamp => Some(i128::from(value.timestamp().0) * 1_000_000_000),
        _ => zone.parse(value.as_str()?),
    }
}

fn timestamp(value: Value<'_>, unit: TimeUnit, zone: &Zone) -> Option<i64> {
    let (nanoseconds, per_unit) = (
        nanoseconds(value, zone)?,
        crate::raw::time::nanoseconds_in(unit),
    );
    i64::try_from(nanoseconds / per_unit)
        .ok()
        .filter(|_| nanoseconds % per_unit == 0)
}

fn date(value: Value<'_>, zone: &Zone) -> Option<i32> {
    let wall_clock = match value.kind {
        Kind::DateTime => zone.wall_clock(value.i64())?,
        // A day without a time is that day, even in a zone that skips its midnight.
        Kind::String if value.string().len() == 10 => {
            (nanoseconds(value, Zone::utc())? / 1_000_000) as i64
        }
        _ => zone.wall_clock(nanoseconds(value, zone)?.div_euclid(1_000_000) as i64)?,
    };
    wall_clock.div_euclid(DAY).try_into().ok()
}

/// Appends `text`, with which `onwards` starts, if it is UTF-8.
///
/// Most strings are short and ASCII. Those are tested and copied as one wide word, with no branch on their length.
#[inline(always)]
pub(super) fn push_text(text: &[u8], onwards: &[u8], out: &mut Vec<u8>) -> bool {
    const HIGH_BITS: [u128; 17] = {
        let (mut masks, mut length) = ([0; 17], 1);
        while length < masks.len() {
            masks[length] = masks[length - 1] << 8 | 0x80;
            length += 1;
        }
        masks
    };
    if let (Some(word), Some(high_bits)) = (onwards.first_chunk::<16>(), HIGH_BITS.get(text.len()))
        && u128::from_le_bytes(*word) & high_bits == 0
    {
        let end = out.len() + text.len();
        out.extend_from_slice(word);
        out.truncate(end);
        return true;
    }
    is_utf8(text).then(|| out.extend_from_slice(text)).is_some()
}

/// A null item is empty text.
pub(super) fn write_joined(
    array: Value<'_>,
    splitter: &str,
    style: JsonStyle,
    out: &mut Vec<u8>,
) -> Result<(), Unwritable> {
    let (mut items, mut separator) = (array.elements()?, "");
    while let Some((_, item)) = items.next()? {
        out.extend_from_slice(separator.as_bytes());
        separator = splitter;
        if !item.is_null() {
            write_text(item, style, out)?;
        }
    }
    Ok(())
}
