//! One Arrow value at a time, as raw BSON.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit};

use super::cast;
use super::stored::Place;
use crate::error::{Result, refuse};
use crate::raw::decimal::Decimal;
use crate::raw::time::{nanoseconds_in, write_date, write_instant};
use crate::raw::{Kind, write};

/// Appends the value of a row and returns its kind.
pub(super) type Encoder = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<Kind>>;

/// With no `place` in a collection, the values are only on their way to another Arrow type.
pub(super) fn encoder(array: &ArrayRef, place: Option<Place<'_>>) -> Result<Encoder> {
    let as_type = |data_type| encoder(&cast(array, &data_type)?, place);
    let value = match array.data_type().clone() {
        DataType::Dictionary(_, values) => return as_type(*values),
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) | DataType::ListView(item) => {
            return as_type(DataType::List(item));
        }
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) => {
            return as_type(DataType::Decimal128(38, scale));
        }
        _ => match place
            .map(|place| place.encoder(array))
            .transpose()?
            .flatten()
        {
            Some(chosen) => chosen,
            None => by_type(array, place)?,
        },
    };
    Ok(match array.logical_nulls() {
        Some(nulls) => Box::new(move |row, out| {
            if nulls.is_null(row) {
                Ok(Kind::Null)
            } else {
                value(row, out)
            }
        }),
        None => value,
    })
}

/// The part of a list's or map's `values` that its rows use, and where that starts. A slice of a long list keeps them all.
fn in_use(values: &ArrayRef, offsets: &[i32]) -> (ArrayRef, usize) {
    let (first, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    (values.slice(first, end - first), first)
}

fn by_type(array: &ArrayRef, place: Option<Place<'_>>) -> Result<Encoder> {
    let integers = || {
        Ok::<_, crate::Error>(
            cast(array, &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .clone(),
        )
    };
    Ok(match array.data_type().clone() {
        DataType::UInt64 => return encoder(&cast(array, &DataType::Decimal128(20, 0))?, place),
        DataType::Boolean => {
            let array = array.as_boolean().clone();
            Box::new(move |row, out| {
                Ok(write::fixed(out, Kind::Boolean, [array.value(row).into()]))
            })
        }
        integer if integer.is_integer() => {
            let array = integers()?;
            Box::new(move |row, out| {
                Ok(write::fixed(
                    out,
                    Kind::Int64,
                    array.value(row).to_le_bytes(),
                ))
            })
        }
        float if float.is_floating() => {
            let array = cast(array, &DataType::Float64)?
                .as_primitive::<Float64Type>()
                .clone();
            Box::new(move |row, out| {
                Ok(write::fixed(
                    out,
                    Kind::Double,
                    array.value(row).to_le_bytes(),
                ))
            })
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
        DataType::Binary
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => {
            let array = cast(array, &DataType::Binary)?.as_binary::<i32>().clone();
            Box::new(move |row, out| Ok(write::binary(out, 0, array.value(row))))
        }
        DataType::List(_) => {
            let array = array.as_list::<i32>().clone();
            let (values, first) = in_use(array.values(), array.value_offsets());
            let item = encoder(&values, place.map(Place::item))?;
            Box::new(move |row, out| {
                let items =
                    (array.value_offsets()[row]..array.value_offsets()[row + 1]).enumerate();
                container(out, Kind::Array, items, |(index, at), out| {
                    element(
                        write::index_key(out, index),
                        &item,
                        at as usize - first,
                        out,
                    )
                    .map(drop)
                })
            })
        }
        DataType::Struct(members) => {
            let values = members.iter().zip(array.as_struct().columns());
            let values = values
                .map(|(member, values)| {
                    encoder(values, place.map(|place| place.member(Some(member.name()))))
                })
                .collect::<Result<Vec<_>>>()?;
            let keeps_nulls = place.is_none();
            Box::new(move |row, out| {
                container(
                    out,
                    Kind::EmbeddedDocument,
                    members.iter().zip(&values),
                    |(member, value), out| {
                        let tag = key(out, member.name())?;
                        if element(tag, value, row, out)? == Kind::Null && !keeps_nulls {
                            out.truncate(tag);
                        }
                        Ok(())
                    },
                )
            })
        }
        DataType::Map(..) => {
            let array = array.as_map().clone();
            let (keys, first) = in_use(array.keys(), array.value_offsets());
            let keys = cast(&keys, &DataType::Utf8)?.as_string::<i32>().clone();
            let value = encoder(
                &in_use(array.values(), array.value_offsets()).0,
                place.map(|place| place.member(None)),
            )?;
            Box::new(move |row, out| {
                let entries = array.value_offsets()[row] as usize - first
                    ..array.value_offsets()[row + 1] as usize - first;
                container(out, Kind::EmbeddedDocument, entries, |at, out| {
                    element(key(out, keys.value(at))?, &value, at, out).map(drop)
                })
            })
        }
        // Text, and the types that BSON lacks, such as times of day.
        _ => {
            let array = cast(array, &DataType::Utf8)?.as_string::<i32>().clone();
            Box::new(move |row, out| Ok(write::string(out, array.value(row).as_bytes())))
        }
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
    let (Ok(millis), finer) = (
        i64::try_from(nanoseconds.div_euclid(1_000_000)),
        nanoseconds.rem_euclid(1_000_000),
    ) else {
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

pub(super) fn key(out: &mut Vec<u8>, name: &str) -> Result<usize> {
    if name.contains('\0') {
        refuse!("the key {name:?} holds the character U+0000, which BSON keys cannot");
    }
    Ok(write::key(out, name.as_bytes()))
}

fn element(tag: usize, value: &Encoder, row: usize, out: &mut Vec<u8>) -> Result<Kind> {
    let kind = value(row, out)?;
    write::set_kind(out, tag, kind);
    Ok(kind)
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
