//! Arrow values to raw BSON, with no I/O, and the exact conversion between Arrow types that this makes possible.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Float64Type, Int64Type, TimeUnit};

use crate::decode::decode_values;
use crate::error::{Result, refuse};
use crate::mapping::Rules;
use crate::raw::decimal::Decimal;
use crate::raw::time::{Zone, nanoseconds_in, write_date, write_instant};
use crate::raw::{Kind, write};

/// Appends the value of a row and returns its kind.
type Encoder = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<Kind>>;

/// Converts `array` to the type of `field` by the rules of a collection's columns, so that no digit is lost unnoticed.
pub(crate) fn convert(array: &ArrayRef, field: &FieldRef, rules: &Rules) -> Result<ArrayRef> {
    let (from, to) = (array.data_type(), field.data_type());
    if from == to {
        return Ok(array.clone());
    }
    let relabelled = match (from, to) {
        (DataType::Timestamp(from, Some(_)), DataType::Timestamp(to, Some(_))) => from == to,
        (DataType::Int8 | DataType::Int16 | DataType::Int32, DataType::Int64) | (DataType::Null, _) => true,
        _ => from.is_string() && to.is_string(),
    };
    // The day of an instant is the one in its own zone, as it is for CAST.
    let rules = match from {
        DataType::Timestamp(_, Some(zone)) => &Rules { zone: Zone::new(zone)?, ..rules.clone() },
        _ => rules,
    };
    if relabelled { cast(array, to) } else { decode_values(field, rules, array.len(), encoder(array)?) }
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })?)
}

fn encoder(array: &ArrayRef) -> Result<Encoder> {
    let integers = || Ok::<_, crate::Error>(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone());
    let value: Encoder = match array.data_type().clone() {
        DataType::Dictionary(_, values) => return encoder(&cast(array, &values)?),
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) | DataType::ListView(item) => {
            return encoder(&cast(array, &DataType::List(item))?);
        }
        DataType::UInt64 => return encoder(&cast(array, &DataType::Decimal128(20, 0))?),
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) => {
            return encoder(&cast(array, &DataType::Decimal128(38, scale))?);
        }
        DataType::Boolean => {
            let array = array.as_boolean().clone();
            Box::new(move |row, out| Ok(write::fixed(out, Kind::Boolean, [array.value(row).into()])))
        }
        integer if integer.is_integer() => {
            let array = integers()?;
            Box::new(move |row, out| Ok(write::fixed(out, Kind::Int64, array.value(row).to_le_bytes())))
        }
        float if float.is_floating() => {
            let array = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
            Box::new(move |row, out| Ok(write::fixed(out, Kind::Double, array.value(row).to_le_bytes())))
        }
        DataType::Decimal128(_, scale) => {
            let array = array.as_primitive::<Decimal128Type>().clone();
            Box::new(move |row, out| Ok(decimal(Decimal::new(array.value(row), scale), out)))
        }
        DataType::Date32 => {
            let array = integers()?;
            Box::new(move |row, out| Ok(text(out, |out| write_date(array.value(row), out))))
        }
        DataType::Timestamp(unit, zone) => {
            let array = integers()?;
            Box::new(move |row, out| timestamp(array.value(row), unit, zone.is_some(), out))
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            let array = cast(array, &DataType::Binary)?.as_binary::<i32>().clone();
            Box::new(move |row, out| Ok(write::binary(out, 0, array.value(row))))
        }
        DataType::List(_) => {
            let array = array.as_list::<i32>().clone();
            let item = encoder(array.values())?;
            Box::new(move |row, out| {
                let items = (array.value_offsets()[row]..array.value_offsets()[row + 1]).enumerate();
                container(out, Kind::Array, items, |(index, at), out| {
                    element(write::index_key(out, index), &item, at as usize, out)
                })
            })
        }
        DataType::Struct(members) => {
            let values = array.as_struct().columns().iter().map(encoder).collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                container(out, Kind::EmbeddedDocument, members.iter().zip(&values), |(member, value), out| {
                    element(key(out, member.name())?, value, row, out)
                })
            })
        }
        DataType::Map(..) => {
            let array = array.as_map().clone();
            let (keys, value) =
                (cast(array.keys(), &DataType::Utf8)?.as_string::<i32>().clone(), encoder(array.values())?);
            Box::new(move |row, out| {
                let entries = array.value_offsets()[row] as usize..array.value_offsets()[row + 1] as usize;
                container(out, Kind::EmbeddedDocument, entries, |at, out| {
                    element(key(out, keys.value(at))?, &value, at, out)
                })
            })
        }
        // Text, and the types that BSON lacks, such as times of day.
        _ => {
            let array = cast(array, &DataType::Utf8)?.as_string::<i32>().clone();
            Box::new(move |row, out| Ok(write::string(out, array.value(row).as_bytes())))
        }
    };
    Ok(match array.logical_nulls() {
        Some(nulls) => Box::new(move |row, out| if nulls.is_null(row) { Ok(Kind::Null) } else { value(row, out) }),
        None => value,
    })
}

fn text(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) -> Kind {
    let start = write::open(out);
    content(out);
    write::close_string(out, start)
}

/// Decimal128 holds 34 digits, and Arrow 38.
fn decimal(decimal: Decimal, out: &mut Vec<u8>) -> Kind {
    match decimal.to_bits() {
        Some(bits) => write::fixed(out, Kind::Decimal128, bits.to_le_bytes()),
        None => text(out, |out| decimal.write(out)),
    }
}

/// A BSON date is an instant in milliseconds. A finer time, or one with no zone, becomes ISO 8601 text.
fn timestamp(count: i64, unit: TimeUnit, zoned: bool, out: &mut Vec<u8>) -> Result<Kind> {
    let nanoseconds = i128::from(count) * nanoseconds_in(unit);
    let (Ok(millis), finer) = (i64::try_from(nanoseconds.div_euclid(1_000_000)), nanoseconds.rem_euclid(1_000_000))
    else {
        refuse!("{count} seconds since 1970 is past the range of a date");
    };
    if zoned && finer == 0 {
        return Ok(write::fixed(out, Kind::DateTime, millis.to_le_bytes()));
    }
    Ok(text(out, |out| {
        write_instant(millis, out);
        out.pop();
        if finer != 0 {
            out.extend_from_slice(format!("{finer:06}").as_bytes());
        }
        out.extend(zoned.then_some(b'Z'));
    }))
}

fn key(out: &mut Vec<u8>, name: &str) -> Result<usize> {
    if name.contains('\0') {
        refuse!("the key {name:?} holds the character U+0000, which BSON keys cannot");
    }
    Ok(write::key(out, name.as_bytes()))
}

fn element(tag: usize, value: &Encoder, row: usize, out: &mut Vec<u8>) -> Result<()> {
    let kind = value(row, out)?;
    write::set_kind(out, tag, kind);
    Ok(())
}

fn container<T>(
    out: &mut Vec<u8>,
    kind: Kind,
    mut members: impl Iterator<Item = T>,
    write_member: impl Fn(T, &mut Vec<u8>) -> Result<()>,
) -> Result<Kind> {
    let start = write::open(out);
    members.try_for_each(|member| write_member(member, out))?;
    write::close_document(out, start);
    Ok(kind)
}
