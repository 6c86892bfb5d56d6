//! Arrow to raw BSON, with no I/O.
//!
//! [`DocumentEncoder`] makes the documents that are written to a collection. [`convert`] encodes
//! values and decodes them again, which is an exact conversion between two Arrow types.

mod documents;
mod merge;
mod nested;
mod stored;
mod values;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef};

pub(crate) use self::documents::DocumentEncoder;
use crate::decode::decode_values;
use crate::error::Result;
use crate::raw::time::Zone;
use crate::schema::Rules;

/// Converts `array` to the type of `field`, by the rules of a collection's columns.
///
/// Unlike a cast, it loses no digit unnoticed: a value that does not fit is a misfit.
pub(crate) fn convert(array: &ArrayRef, field: &FieldRef, rules: &Rules) -> Result<ArrayRef> {
    let from = array.data_type();
    let to = field.data_type();
    if from == to {
        return Ok(array.clone());
    }
    let mut rules = rules.clone();
    if let DataType::Timestamp(_, Some(zone)) = from {
        // The day of an instant is the one in its own zone, as it is for CAST.
        rules.zone = Zone::new(zone)?;
    }
    if cast_is_exact(from, to) {
        return cast(array, to);
    }
    decode_values(field, &rules, array.len(), values::encoder(array, None)?)
}

/// Whether Arrow's own cast keeps every value as it is, so that the way through BSON is not needed.
fn cast_is_exact(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Null, _) => true,
        (DataType::Int8 | DataType::Int16 | DataType::Int32, DataType::Int64) => true,
        (DataType::Timestamp(from_unit, Some(_)), DataType::Timestamp(to_unit, Some(_))) => {
            from_unit == to_unit
        }
        _ => from.is_string() && to.is_string(),
    }
}

/// Arrow's cast, set to fail on a value that it cannot convert. By default it would give NULL.
fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let options = CastOptions {
        safe: false,
        ..Default::default()
    };
    Ok(cast_with_options(array, to, &options)?)
}

fn cast_to_strings(array: &ArrayRef) -> Result<StringArray> {
    Ok(cast(array, &DataType::Utf8)?.as_string().clone())
}

fn cast_to_binaries(array: &ArrayRef) -> Result<BinaryArray> {
    Ok(cast(array, &DataType::Binary)?.as_binary().clone())
}

fn cast_to_integers(array: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(array, &DataType::Int64)?.as_primitive().clone())
}

#[cfg(test)]
mod tests;
