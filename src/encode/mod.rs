//! Arrow to raw BSON, with no I/O, and the exact conversion between Arrow types that this makes possible.

mod documents;
mod merge;
mod stored;
mod values;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef};

pub(crate) use self::documents::DocumentEncoder;
use crate::decode::decode_values;
use crate::error::Result;
use crate::raw::time::Zone;
use crate::schema::Rules;

/// Converts `array` to the type of `field` by the rules of a collection's columns, so that no digit is lost unnoticed.
pub(crate) fn convert(array: &ArrayRef, field: &FieldRef, rules: &Rules) -> Result<ArrayRef> {
    let (from, to) = (array.data_type(), field.data_type());
    if from == to {
        return Ok(array.clone());
    }
    let relabelled = match (from, to) {
        (DataType::Timestamp(from, Some(_)), DataType::Timestamp(to, Some(_))) => from == to,
        (DataType::Int8 | DataType::Int16 | DataType::Int32, DataType::Int64)
        | (DataType::Null, _) => true,
        _ => from.is_string() && to.is_string(),
    };
    // The day of an instant is the one in its own zone, as it is for CAST.
    let rules = match from {
        DataType::Timestamp(_, Some(zone)) => &Rules {
            zone: Zone::new(zone)?,
            ..rules.clone()
        },
        _ => rules,
    };
    if relabelled {
        cast(array, to)
    } else {
        decode_values(field, rules, array.len(), values::encoder(array, None)?)
    }
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..Default::default()
        },
    )?)
}
