//! One Arrow value at a time, as raw BSON.
//!
//! An array's type is looked at once, to make a [`ValueEncoder`] that is then called for each row.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, TimeUnit};

use super::stored::Destination;
use super::{cast, cast_to_binaries, cast_to_integers, cast_to_strings, nested};
use crate::error::{Result, refuse};
use crate::raw::decimal::Decimal;
use crate::raw::time::{NANOS_PER_MILLI, nanoseconds_in, write_date, write_instant};
use crate::raw::{Kind, subtype, write};

/// Appends the value that an array has in a row, and returns its kind. NULL appends nothing.
pub(super) type ValueEncoder = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<Kind>>;

/// Makes the encoder of `array`.
///
/// With no `destination` in a collection, the values are only on their way to another Arrow type.
pub(super) fn encoder(
    array: &ArrayRef,
    destination: Option<Destination<'_>>,
) -> Result<ValueEncoder> {
    if let Some(usual) = usual_layout(array.data_type()) {
        return encoder(&cast(array, &usual)?, destination);
    }
    let chosen = match destination {
        Some(destination) => destination.choose_encoder(array)?,
        None => None,
    };
    let encode = match chosen {
        Some(encode) => encode,
        None => encoder_by_type(array, destination)?,
    };
    let Some(nulls) = array.logical_nulls() else {
        return Ok(encode);
    };
    Ok(Box::new(move |row, out| {
        if nulls.is_null(row) {
            return Ok(Kind::Null);
        }
        encode(row, out)
    }))
}

/// The type that is encoded in place of `data_type`, if that is only another layout of its values.
fn usual_layout(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Dictionary(_, values) => Some(values.as_ref().clone()),
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) | DataType::ListView(item) => {
            Some(DataType::List(item.clone()))
        }
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) => {
            Some(DataType::Decimal128(38, *scale))
        }
        _ => None,
    }
}

/// The encoder that the Arrow type alone calls for. It must not be called for a NULL.
fn encoder_by_type(array: &ArrayRef, destination: Option<Destination<'_>>) -> Result<ValueEncoder> {
    match array.data_type() {
        // BSON has no unsigned integer, and a decimal holds all 20 digits.
        DataType::UInt64 => encoder(&cast(array, &DataType::Decimal128(20, 0))?, destination),
        DataType::Boolean => Ok(booleans(array)),
        integer if integer.is_integer() => integers(array),
        float if float.is_floating() => doubles(array),
        DataType::Decimal128(_, scale) => Ok(decimals(array, *scale)),
        DataType::Date32 => dates(array),
        DataType::Timestamp(unit, zone) => timestamps(array, *unit, zone.is_some()),
        DataType::Binary
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => binaries(array),
        DataType::List(_) => nested::lists(array.as_list(), destination),
        DataType::Struct(_) => nested::structs(array.as_struct(), destination),
        DataType::Map(..) => nested::maps(array.as_map(), destination),
        // Text, and the types that BSON lacks, such as times of day.
        _ => strings(array),
    }
}

fn booleans(array: &ArrayRef) -> ValueEncoder {
    let array = array.as_boolean().clone();
    Box::new(move |row, out| Ok(write::fixed(out, Kind::Boolean, [array.value(row).into()])))
}

fn integers(array: &ArrayRef) -> Result<ValueEncoder> {
    let array = cast_to_integers(array)?;
    Ok(Box::new(move |row, out| {
        let bytes = array.value(row).to_le_bytes();
        Ok(write::fixed(out, Kind::Int64, bytes))
    }))
}

fn doubles(array: &ArrayRef) -> Result<ValueEncoder> {
    let array = cast(array, &DataType::Float64)?;
    let array = array.as_primitive::<Float64Type>().clone();
    Ok(Box::new(move |row, out| {
        let bytes = array.value(row).to_le_bytes();
        Ok(write::fixed(out, Kind::Double, bytes))
    }))
}

/// Arrow holds 38 digits and Decimal128 only 34, so a longer number becomes text.
fn decimals(array: &ArrayRef, scale: i8) -> ValueEncoder {
    let array = array.as_primitive::<Decimal128Type>().clone();
    Box::new(move |row, out| {
        let decimal = Decimal::new(array.value(row), scale);
        if let Some(bits) = decimal.to_bits() {
            return Ok(write::fixed(out, Kind::Decimal128, bits.to_le_bytes()));
        }
        let start = write::open(out);
        decimal.write(out);
        Ok(write::close_string(out, start))
    })
}

/// A day is not an instant, so it becomes text such as `2023-02-03`.
fn dates(array: &ArrayRef) -> Result<ValueEncoder> {
    let days = cast_to_integers(array)?;
    Ok(Box::new(move |row, out| {
        let start = write::open(out);
        write_date(days.value(row), out);
        Ok(write::close_string(out, start))
    }))
}

fn timestamps(array: &ArrayRef, unit: TimeUnit, has_zone: bool) -> Result<ValueEncoder> {
    let counts = cast_to_integers(array)?;
    Ok(Box::new(move |row, out| {
        write_timestamp(counts.value(row), unit, has_zone, out)
    }))
}

/// Appends a time that is a `count` of `unit` since 1970.
///
/// A BSON date is an instant in milliseconds. A finer time, or one with no zone, becomes ISO 8601
/// text.
fn write_timestamp(count: i64, unit: TimeUnit, has_zone: bool, out: &mut Vec<u8>) -> Result<Kind> {
    let nanoseconds = i128::from(count) * nanoseconds_in(unit);
    let Ok(millis) = i64::try_from(nanoseconds.div_euclid(NANOS_PER_MILLI)) else {
        refuse!("{count} seconds since 1970 is past the range of a date");
    };
    let finer = nanoseconds.rem_euclid(NANOS_PER_MILLI);
    if has_zone && finer == 0 {
        return Ok(write::fixed(out, Kind::DateTime, millis.to_le_bytes()));
    }
    let start = write::open(out);
    write_instant(millis, out);
    // The `Z` comes off, to make way for more digits.
    out.pop();
    if finer != 0 {
        out.extend_from_slice(format!("{finer:06}").as_bytes());
    }
    if has_zone {
        out.push(b'Z');
    }
    Ok(write::close_string(out, start))
}

fn binaries(array: &ArrayRef) -> Result<ValueEncoder> {
    let array = cast_to_binaries(array)?;
    Ok(Box::new(move |row, out| {
        Ok(write::binary(out, subtype::GENERIC, array.value(row)))
    }))
}

fn strings(array: &ArrayRef) -> Result<ValueEncoder> {
    let array = cast_to_strings(array)?;
    Ok(Box::new(move |row, out| {
        Ok(write::string(out, array.value(row).as_bytes()))
    }))
}
