//! The text of single values, as JSON or bare.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type, TimeUnit, TimestampMillisecondType};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::error::Result;
use crate::raw::time::write_instant;

/// Appends the text of the value in a row, which must not be NULL.
type WriteValue<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> Result<()> + 'a>;

/// The values of one column, as text.
pub(super) struct Cells<'a> {
    nulls: Option<NullBuffer>,
    write: WriteValue<'a>,
}

impl<'a> Cells<'a> {
    /// Every value is JSON. The `options` are those of [`json_options`].
    pub fn json(
        field: &'a FieldRef,
        array: &'a ArrayRef,
        options: &'a EncoderOptions,
    ) -> Result<Self> {
        let mut encoder = make_encoder(field, array, options)?;
        Ok(Self {
            nulls: array.logical_nulls(),
            write: Box::new(move |row, out| {
                encoder.encode(row, out);
                Ok(())
            }),
        })
    }

    /// Nested values are JSON, and all others are bare, with no quotes and no escapes.
    pub fn csv(
        field: &'a FieldRef,
        array: &'a ArrayRef,
        options: &'a EncoderOptions,
        timestamp_format: Option<&'a str>,
    ) -> Result<Self> {
        if field.data_type().is_nested() {
            return Self::json(field, array, options);
        }
        Ok(Self {
            nulls: array.logical_nulls(),
            write: bare_writer(array, timestamp_format)?,
        })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends the text of a value that is not NULL.
    #[inline]
    pub fn write(&mut self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        (self.write)(row, out)
    }
}

/// The options with which Arrow's JSON writer loses nothing.
pub(super) fn json_options() -> EncoderOptions {
    EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(LosslessEncoders))
}

fn bare_writer<'a>(
    array: &'a dyn Array,
    timestamp_format: Option<&'a str>,
) -> Result<WriteValue<'a>> {
    if let Some(strings) = array.as_string_opt::<i32>() {
        return Ok(Box::new(|row, out| {
            out.extend_from_slice(strings.value(row).as_bytes());
            Ok(())
        }));
    }
    let options = FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_tz_format(timestamp_format)
        .with_timestamp_format(timestamp_format);
    let formatter = ArrayFormatter::try_new(array, &options)?;
    let millis = array.as_primitive_opt::<TimestampMillisecondType>();
    let is_plain_utc = timestamp_format.is_none()
        && matches!(array.data_type(), DataType::Timestamp(_, Some(zone)) if **zone == *"UTC");
    let mut text = String::new();
    Ok(Box::new(move |row, out| {
        // Our text for an instant is quicker than Arrow's, and goes on past the year 262,000.
        if let Some(millis) = millis
            && (is_plain_utc || millis.value_as_datetime(row).is_none())
        {
            write_instant(millis.value(row), out);
            return Ok(());
        }
        text.clear();
        formatter.value(row).write(&mut text)?;
        out.extend_from_slice(text.as_bytes());
        Ok(())
    }))
}

/// Replaces those of Arrow's JSON encoders that lose values.
///
/// Arrow writes NaN as null, and a date past its range as an error message.
#[derive(Debug)]
struct LosslessEncoders;

impl EncoderFactory for LosslessEncoders {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Float32 | DataType::Float64 => {
                let doubles = cast(array, &DataType::Float64)?;
                let doubles = doubles.as_primitive::<Float64Type>();
                if doubles.values().iter().all(|double| double.is_finite()) {
                    return Ok(None);
                }
                Box::new(FloatEncoder {
                    doubles: doubles.clone(),
                    is_single: *array.data_type() == DataType::Float32,
                })
            }
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                let write = bare_writer(array, None)
                    .map_err(|error| ArrowError::ExternalError(error.into()))?;
                Box::new(TimestampEncoder(write))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// Writes NaN and the infinities as strings, since JSON has no numbers for them.
struct FloatEncoder {
    doubles: Float64Array,
    /// Whether they were FLOATs, whose shortest digits are fewer than those of the same double.
    is_single: bool,
}

impl Encoder for FloatEncoder {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let double = self.doubles.value(row);
        let mut buffer = ryu::Buffer::new();
        let text = match double {
            f64::INFINITY => "\"Infinity\"",
            f64::NEG_INFINITY => "\"-Infinity\"",
            _ if double.is_nan() => "\"NaN\"",
            _ if self.is_single => buffer.format_finite(double as f32),
            _ => buffer.format_finite(double),
        };
        out.extend_from_slice(text.as_bytes());
    }
}

/// Writes the bare text of a timestamp in quotes.
struct TimestampEncoder<'a>(WriteValue<'a>);

impl Encoder for TimestampEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.push(b'"');
        // It cannot fail, since every count of milliseconds has a text.
        (self.0)(row, out).ok();
        out.push(b'"');
    }
}
