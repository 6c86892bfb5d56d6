//! Rows as CSV and JSON, for the command's output and for `COPY`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::error::{Result, refuse};
use crate::raw::time::write_instant;

/// A text format that loses nothing that it can say: NULL differs from empty text, and NaN from NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum TextFormat {
    /// NULL is an empty field and empty text is `""`. Nested values are JSON.
    Csv {
        /// The byte between fields.
        delimiter: u8,
        /// Whether the first line names the columns.
        header: bool,
    },
    /// One object per line. NaN and the infinities are strings.
    JsonLines,
}

/// The CSV of other tools.
#[derive(Clone, Debug, Default)]
pub(crate) struct CsvStyle {
    pub null: String,
    pub timestamp_format: Option<String>,
    /// A quote inside a value is no reason to quote it.
    pub minimal_quoting: bool,
}

impl CsvStyle {
    fn needs_quotes(&self, text: &[u8], delimiter: u8) -> bool {
        let quote = if self.minimal_quoting {
            delimiter
        } else {
            b'"'
        };
        let special = |byte: &u8| {
            (*byte == delimiter) | (*byte == quote) | (*byte == b'\n') | (*byte == b'\r')
        };
        text == self.null.as_bytes()
            || text.starts_with(b"\"")
            || text.iter().fold(false, |any, byte| any | special(byte))
    }
}

type Cell<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> Result<()> + 'a>;

impl TextFormat {
    /// Appends what comes before the first row.
    pub fn write_header(self, schema: &arrow::datatypes::Schema, out: &mut Vec<u8>) {
        if let Self::Csv {
            delimiter,
            header: true,
        } = self
        {
            for (position, field) in schema.fields().iter().enumerate() {
                out.extend((position > 0).then_some(delimiter));
                let start = out.len();
                out.extend_from_slice(field.name().as_bytes());
                if CsvStyle::default().needs_quotes(&out[start..], delimiter) {
                    quote_field(out, start);
                }
            }
            out.push(b'\n');
        }
    }

    /// Appends a line for each row.
    pub fn write_rows(self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        self.write_styled(batch, &CsvStyle::default(), out)
    }

    pub(crate) fn write_styled(
        self,
        batch: &RecordBatch,
        style: &CsvStyle,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (options, mut columns, mut names) =
            (json_options(), Vec::new(), std::collections::HashSet::new());
        if let Some(repeated) = batch
            .schema_ref()
            .fields()
            .iter()
            .find(|field| self == Self::JsonLines && !names.insert(field.name()))
        {
            refuse!(
                "two columns are called {}, and a JSON reader would keep only one; rename one with AS",
                repeated.name()
            );
        }
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let cell = if self == Self::JsonLines || field.data_type().is_nested() {
                json_cell(field, array, &options)?
            } else {
                bare_cell(array, style.timestamp_format.as_deref())?
            };
            columns.push((
                format!("{}:", serde_json::Value::from(field.name().as_str())),
                array.logical_nulls(),
                cell,
            ));
        }
        for row in 0..batch.num_rows() {
            out.extend((self == Self::JsonLines).then_some(b'{'));
            for (position, (key, nulls, cell)) in columns.iter_mut().enumerate() {
                let null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                if let Self::Csv { delimiter, .. } = self {
                    out.extend((position > 0).then_some(delimiter));
                    let start = out.len();
                    if null {
                        out.extend_from_slice(style.null.as_bytes())
                    } else {
                        cell(row, out)?
                    }
                    // Readers pass over an empty line, so a lone NULL must be written as empty text.
                    if !null && style.needs_quotes(&out[start..], delimiter)
                        || batch.num_columns() == 1 && out.len() == start
                    {
                        quote_field(out, start);
                    }
                } else {
                    out.extend((position > 0).then_some(b','));
                    out.extend_from_slice(key.as_bytes());
                    if null {
                        out.extend_from_slice(b"null")
                    } else {
                        cell(row, out)?
                    }
                }
            }
            out.extend_from_slice(if self == Self::JsonLines {
                b"}\n"
            } else {
                b"\n"
            });
        }
        Ok(())
    }
}

/// The text of each value of a column, as CSV gives it before quoting.
pub fn column_text(field: &FieldRef, array: &ArrayRef) -> Result<Vec<Option<String>>> {
    let (options, nulls) = (json_options(), array.logical_nulls());
    let mut cell = if field.data_type().is_nested() {
        json_cell(field, array, &options)?
    } else {
        bare_cell(array, None)?
    };
    let mut text = |row| {
        let mut bytes = Vec::new();
        cell(row, &mut bytes).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    };
    (0..array.len())
        .map(|row| {
            nulls
                .as_ref()
                .is_none_or(|nulls| nulls.is_valid(row))
                .then(|| text(row))
                .transpose()
        })
        .collect()
}

fn json_options() -> EncoderOptions {
    EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Lossless))
}

fn quote_field(out: &mut Vec<u8>, start: usize) {
    // Widened in place, from the back.
    let (mut read, quotes) = (
        out.len(),
        out[start..].iter().filter(|byte| **byte == b'"').count(),
    );
    out.resize(read + quotes + 2, b'"');
    let mut write = out.len() - 1;
    while read > start {
        read -= 1;
        let byte = out[read];
        out[write - 1] = byte;
        write -= 1 + usize::from(byte == b'"');
        out[write] = byte;
    }
    out[start] = b'"';
}

fn json_cell<'a>(
    field: &'a FieldRef,
    array: &'a ArrayRef,
    options: &'a EncoderOptions,
) -> Result<Cell<'a>> {
    let mut encoder = make_encoder(field, array, options)?;
    Ok(Box::new(move |row, out| {
        encoder.encode(row, out);
        Ok(())
    }))
}

fn bare_cell<'a>(array: &'a dyn Array, timestamp_format: Option<&'a str>) -> Result<Cell<'a>> {
    if let Some(strings) = array.as_string_opt::<i32>() {
        return Ok(Box::new(|row, out| {
            out.extend_from_slice(strings.value(row).as_bytes());
            Ok(())
        }));
    }
    let options = FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_tz_format(timestamp_format);
    let (formatter, mut text) = (
        ArrayFormatter::try_new(array, &options.with_timestamp_format(timestamp_format))?,
        String::new(),
    );
    let millis = array.as_primitive_opt::<arrow::datatypes::TimestampMillisecondType>();
    let in_utc = timestamp_format.is_none()
        && matches!(array.data_type(), DataType::Timestamp(_, Some(zone)) if **zone == *"UTC");
    Ok(Box::new(move |row, out| {
        text.clear();
        match millis {
            // Ours is quicker than Arrow's formatter, and goes on past the year 262,000.
            Some(millis) if in_utc || millis.value_as_datetime(row).is_none() => {
                write_instant(millis.value(row), out)
            }
            _ => formatter.value(row).write(&mut text)?,
        }
        out.extend_from_slice(text.as_bytes());
        Ok(())
    }))
}

/// Arrow's JSON writer gives NaN as null, and a date past its range as an error message.
#[derive(Debug)]
struct Lossless;

struct Floats(Float64Array);

struct Quoted<'a>(Cell<'a>);

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Float32 | DataType::Float64 => {
                let doubles = arrow::compute::cast(array, &DataType::Float64)?
                    .as_primitive::<Float64Type>()
                    .clone();
                if doubles.values().iter().all(|double| double.is_finite()) {
                    return Ok(None);
                }
                Box::new(Floats(doubles))
            }
            DataType::Timestamp(arrow::datatypes::TimeUnit::Millisecond, _) => Box::new(Quoted(
                bare_cell(array, None).map_err(|error| ArrowError::ExternalError(error.into()))?,
            )),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

impl Encoder for Floats {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let (double, mut buffer) = (self.0.value(row), ryu::Buffer::new());
        let text = match double {
            f64::INFINITY => "\"Infinity\"",
            f64::NEG_INFINITY => "\"-Infinity\"",
            _ if double.is_nan() => "\"NaN\"",
            _ => buffer.format_finite(double),
        };
        out.extend_from_slice(text.as_bytes());
    }
}

impl Encoder for Quoted<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.push(b'"');
        // Every count of milliseconds has a text.
        (self.0)(row, out).ok();
        out.push(b'"');
    }
}
