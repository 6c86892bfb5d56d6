//! Rows as CSV and JSON, for the command's output and for `COPY`.

mod cells;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use serde::{Deserialize, Serialize};

use self::cells::{Cells, json_options};
use crate::error::{Result, refuse};

/// A text format that loses nothing that it can say: NULL differs from empty text, and NaN from
/// NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// The ways in which the CSV of other tools differs from ours, which is the default.
#[derive(Clone, Debug, Default)]
pub(crate) struct CsvStyle {
    /// The text that stands for NULL.
    pub null: String,
    /// A `strftime` pattern for timestamps.
    pub timestamp_format: Option<String>,
    /// A quote inside a value is no reason to quote it.
    pub minimal_quoting: bool,
}

impl CsvStyle {
    /// Whether a reader would misread a field with this text, unless it is quoted.
    fn needs_quotes(&self, text: &[u8], delimiter: u8) -> bool {
        // With minimal quoting the delimiter is compared twice, and the quote not at all.
        let quote = if self.minimal_quoting {
            delimiter
        } else {
            b'"'
        };
        // There are no branches and no early exit, so that the compiler can vectorise the search.
        let special = |byte: &u8| {
            (*byte == delimiter) | (*byte == quote) | (*byte == b'\n') | (*byte == b'\r')
        };
        text == self.null.as_bytes()
            || text.starts_with(b"\"")
            || text.iter().fold(false, |any, byte| any | special(byte))
    }
}

impl TextFormat {
    /// Appends what comes before the first row.
    pub fn write_header(self, schema: &Schema, out: &mut Vec<u8>) {
        let delimiter = match self {
            Self::Csv { delimiter, header } if header => delimiter,
            _ => return,
        };
        for (position, field) in schema.fields().iter().enumerate() {
            if position > 0 {
                out.push(delimiter);
            }
            let start = out.len();
            out.extend_from_slice(field.name().as_bytes());
            if CsvStyle::default().needs_quotes(&out[start..], delimiter) {
                quote_field(out, start);
            }
        }
        out.push(b'\n');
    }

    /// Appends a line for each row.
    pub fn write_rows(self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        self.write_styled(batch, &CsvStyle::default(), out)
    }

    /// Appends a line for each row. The `style` applies only to CSV.
    pub(crate) fn write_styled(
        self,
        batch: &RecordBatch,
        style: &CsvStyle,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match self {
            Self::Csv { delimiter, .. } => write_csv(batch, delimiter, style, out),
            Self::JsonLines => write_json_lines(batch, out),
        }
    }
}

/// The text of each value of a column, as CSV gives it before quoting.
pub fn column_text(field: &FieldRef, array: &ArrayRef) -> Result<Vec<Option<String>>> {
    let options = json_options();
    let mut cells = Cells::csv(field, array, &options, None)?;
    let mut texts = Vec::with_capacity(array.len());
    let mut bytes = Vec::new();
    for row in 0..array.len() {
        if cells.is_null(row) {
            texts.push(None);
        } else {
            bytes.clear();
            cells.write(row, &mut bytes)?;
            texts.push(Some(String::from_utf8_lossy(&bytes).into_owned()));
        }
    }
    Ok(texts)
}

fn write_csv(
    batch: &RecordBatch,
    delimiter: u8,
    style: &CsvStyle,
    out: &mut Vec<u8>,
) -> Result<()> {
    let options = json_options();
    let timestamp_format = style.timestamp_format.as_deref();
    let mut columns = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        columns.push(Cells::csv(field, array, &options, timestamp_format)?);
    }
    let one_column = columns.len() == 1;
    for row in 0..batch.num_rows() {
        for (position, cells) in columns.iter_mut().enumerate() {
            if position > 0 {
                out.push(delimiter);
            }
            let start = out.len();
            let needs_quotes = if cells.is_null(row) {
                out.extend_from_slice(style.null.as_bytes());
                false
            } else {
                cells.write(row, out)?;
                style.needs_quotes(&out[start..], delimiter)
            };
            // Readers pass over an empty line, so a lone NULL must be written as empty text.
            if needs_quotes || (one_column && out.len() == start) {
                quote_field(out, start);
            }
        }
        out.push(b'\n');
    }
    Ok(())
}

/// Puts the field from `start` to the end of `out` in quotes, and doubles the quotes in it.
///
/// It is widened in place, from the back.
fn quote_field(out: &mut Vec<u8>, start: usize) {
    let mut read = out.len();
    let quotes = out[start..].iter().filter(|byte| **byte == b'"').count();
    out.resize(read + quotes + 2, b'"');
    // The closing quote is in place already.
    let mut write = out.len() - 1;
    while read > start {
        read -= 1;
        let byte = out[read];
        // These are two places for a quote, and the same place for any other byte.
        out[write - 1] = byte;
        write -= 1 + usize::from(byte == b'"');
        out[write] = byte;
    }
    out[start] = b'"';
}

/// One column as a member of each row's JSON object.
struct Member<'a> {
    /// Its quoted name and the colon.
    key: String,
    cells: Cells<'a>,
}

fn write_json_lines(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let options = json_options();
    let mut names = HashSet::new();
    let mut members = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let name = field.name().as_str();
        if !names.insert(name) {
            refuse!(
                "two columns are called {name}, and a JSON reader would keep only one",
                advice = "rename one with AS"
            );
        }
        members.push(Member {
            key: format!("{}:", serde_json::Value::from(name)),
            cells: Cells::json(field, array, &options)?,
        });
    }
    for row in 0..batch.num_rows() {
        out.push(b'{');
        for (position, member) in members.iter_mut().enumerate() {
            if position > 0 {
                out.push(b',');
            }
            out.extend_from_slice(member.key.as_bytes());
            if member.cells.is_null(row) {
                out.extend_from_slice(b"null");
            } else {
                member.cells.write(row, out)?;
            }
        }
        out.extend_from_slice(b"}\n");
    }
    Ok(())
}
