//! A cast of a local time to an instant, which takes the times that clocks skip or show twice.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::{CastOptions, cast};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

use crate::error::Error;
use crate::raw::time::{Zone, nanoseconds_in};

/// Casts its first argument to the type of its second, which is a timestamp with a zone.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct InZone {
    signature: Signature,
    /// Whether what is no time gives NULL, as in `TRY_CAST`.
    pub tries: bool,
}

impl InZone {
    pub fn new(tries: bool) -> Self {
        Self {
            signature: Signature::any(2, Volatility::Immutable),
            tries,
        }
    }
}

impl ScalarUDFImpl for InZone {
    fn name(&self) -> &str {
        if self.tries {
            "try_cast_in_zone"
        } else {
            "cast_in_zone"
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types.last().cloned().unwrap_or(DataType::Null))
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let [value, model] = arguments.arg_fields else {
            return internal_err!("{} takes two arguments", self.name());
        };
        let nullable = self.tries || value.is_nullable();
        let field = Field::new(self.name(), model.data_type().clone(), nullable);
        Ok(Arc::new(field))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let target = arguments.return_field.data_type();
        let ([values, _], DataType::Timestamp(unit, Some(zone))) = (&arguments.args[..], target)
        else {
            return internal_err!("{} casts only to a timestamp with a zone", self.name());
        };
        let values = values.to_array(arguments.number_rows)?;
        let instants = cast_values(&values, target, true)?;
        if instants.null_count() == values.logical_null_count() {
            return Ok(ColumnarValue::Array(instants));
        }

        let zone = Zone::new(zone)?;
        let per_unit = nanoseconds_in(*unit);
        let resolve = |wall_clock: i64| {
            let nanoseconds = zone.instant_in_nanoseconds(i128::from(wall_clock) * per_unit)?;
            i64::try_from(nanoseconds / per_unit).ok()
        };
        let wall_clocks = cast_values(&values, &DataType::Timestamp(*unit, None), self.tries)?;
        let wall_clocks = cast(&wall_clocks, &DataType::Int64)?;
        let instants = cast(&instants, &DataType::Int64)?;
        let mut resolved = Vec::with_capacity(values.len());
        let rows = instants.as_primitive::<Int64Type>().iter();
        for (instant, wall_clock) in rows.zip(wall_clocks.as_primitive::<Int64Type>()) {
            let instant = instant.or_else(|| wall_clock.and_then(resolve));
            if instant.is_none() && wall_clock.is_some() && !self.tries {
                return Err(Error::invalid("a timestamp is out of range").into());
            }
            resolved.push(instant);
        }
        Ok(ColumnarValue::Array(cast(
            &Int64Array::from(resolved),
            target,
        )?))
    }
}

/// DataFusion's own cast. A `safe` one gives NULL where the other fails.
fn cast_values(values: &ArrayRef, to: &DataType, safe: bool) -> Result<ArrayRef> {
    let options = CastOptions {
        safe,
        ..Default::default()
    };
    ColumnarValue::Array(values.clone())
        .cast_to(to, Some(&options))?
        .into_array(values.len())
}
