//! Rows to documents: a table's columns, applied in reverse.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListBuilder, RecordBatch, StringBuilder};
use arrow::datatypes::{DataType, Field, FieldRef};
use indexmap::IndexMap;

use super::merge::merge;
use super::nested::write_key;
use super::stored::Destination;
use super::values::{ValueEncoder, encoder};
use super::{cast, cast_to_strings};
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::raw::json::describe;
use crate::raw::{Kind, LENGTH_BYTES, MAX_DOCUMENT_BYTES, Value, write};
use crate::schema::infer::Profile;
use crate::schema::{Column, Origin, Path, Rules, TextForm};

/// Makes a document of each row.
#[derive(Debug)]
pub(crate) struct DocumentEncoder {
    /// The table's column for each column of the rows.
    pub columns: Vec<Column>,
    /// The query's own field for each column, before it was converted to the column's type.
    pub sources: Vec<FieldRef>,
    pub rules: Rules,
    /// What a sample of the collection holds. New values are given the same BSON types.
    pub seen: Arc<Profile>,
}

/// One place in the document, and the columns that fill it. The root is the document itself.
#[derive(Default)]
struct Node {
    /// The columns that hold the whole value. For the root these are the `combine` columns.
    wholes: Vec<ColumnEncoder>,
    /// The fields that columns with longer paths fill, in the order of those columns.
    members: IndexMap<String, Node>,
}

/// The values of one column of a batch.
struct ColumnEncoder {
    /// The column's name, for messages.
    name: String,
    encode: ValueEncoder,
}

impl DocumentEncoder {
    /// Appends a document for each row of `batch`, one after another.
    ///
    /// Each must have a value at every one of the upsert `keys`. `rows_before` counts the rows of
    /// earlier batches, so that an error can give the number of its row.
    pub fn encode(
        &self,
        batch: &RecordBatch,
        rows_before: u64,
        keys: &[Path],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let root = self.tree(batch)?;
        for row in 0..batch.num_rows() {
            root.write_document(row, keys, out).map_err(|error| {
                let number = rows_before + row as u64 + 1;
                error
                    .with_kind(ErrorKind::Misfit)
                    .at(format!("row {number}"))
            })?;
        }
        Ok(())
    }

    /// Arranges the columns of `batch` by their paths.
    fn tree(&self, batch: &RecordBatch) -> Result<Node> {
        let mut root = Node::default();
        let columns = self.columns.iter().zip(&self.sources);
        for ((column, source), array) in columns.zip(batch.columns()) {
            // A constant is not read from the document, so it is not written to it.
            if matches!(column.origin, Origin::Constant(_)) {
                continue;
            }
            let name = column.field.name().clone();
            let encode = self
                .column_encoder(column, source, array)
                .map_err(|error| error.with_kind(ErrorKind::Misfit).at(&name))?;
            let mut node = &mut root;
            for member in path_of(column) {
                node = node.members.entry(member.clone()).or_default();
            }
            node.wholes.push(ColumnEncoder { name, encode });
        }
        Ok(root)
    }

    fn column_encoder(
        &self,
        column: &Column,
        source: &Field,
        array: &ArrayRef,
    ) -> Result<ValueEncoder> {
        let path = path_of(column);
        // Text that is to be merged with other columns' values can only be a document.
        let is_merged = column.origin == Origin::Combine || self.has_column_below(path);
        let mapped = if is_merged && array.data_type().is_string() {
            Some(TextForm::Json)
        } else {
            column.form
        };
        let mut destination = Destination {
            rules: &self.rules,
            is_id: path == ["_id"],
            mapped,
            inferred: column.inferred,
            seen: self.seen.at(path),
            source: Some(source),
        };
        let Origin::Joined(_, splitter) = &column.origin else {
            return encoder(array, Some(destination));
        };
        let lists = split(array, splitter, column.item_type.as_ref())?;
        destination.inferred = column.item_type.is_none();
        encoder(&lists, Some(destination))
    }

    /// Whether some column's path goes through `path` to something inside it.
    fn has_column_below(&self, path: &[String]) -> bool {
        let mut paths = self.columns.iter().map(path_of);
        paths.any(|other| other.len() > path.len() && other.starts_with(path))
    }
}

/// The names that lead to a column's value. A `combine` column has none, as it fills the root.
fn path_of(column: &Column) -> &[String] {
    column.path().map_or(&[], |path| &path.0)
}

impl Node {
    /// Appends the whole document of `row`, and checks that it can be sent. This must be the root.
    fn write_document(&self, row: usize, keys: &[Path], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        match self.write(row, out)? {
            Kind::EmbeddedDocument => {}
            // A row of NULLs is an empty document.
            Kind::Null => {
                write::open(out);
                write::close_document(out, start);
            }
            kind => {
                let value = Value::new(kind, &out[start..]);
                return Err(not_an_object("a combine column", value));
            }
        }
        let document = Value::document(&out[start..]);
        if document.bytes.len() > MAX_DOCUMENT_BYTES {
            refuse!("its document is larger than MongoDB's limit of 16 MiB");
        }
        for key in keys {
            let value = key.value_in(document).unwrap_or(Value::NULL);
            if value.is_null() || value.kind == Kind::Array {
                refuse!("it needs one value for upsert_key {key}, and has none or an array");
            }
        }
        Ok(())
    }

    /// Appends the value of this place in `row`, and returns its kind.
    ///
    /// Where columns overlap, the members come first and each whole column adds what is missing. If
    /// all of them are NULL, nothing is appended.
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<Kind> {
        let start = out.len();
        let mut kind = Kind::Null;
        if !self.members.is_empty() {
            kind = self.write_members(row, out)?;
        }
        for column in &self.wholes {
            let written = out.len() - start;
            let added = (column.encode)(row, out).map_err(|error| error.at(&column.name))?;
            if added == Kind::Null {
                continue;
            }
            if kind == Kind::Null {
                kind = added;
                continue;
            }
            // Two values lie side by side in `out`, and are replaced by their merger.
            let both = out.split_off(start);
            let ours = Value::new(kind, &both[..written]);
            let theirs = Value::new(added, &both[written..]);
            if !self.members.is_empty() && added != Kind::EmbeddedDocument {
                return Err(not_an_object(&column.name, theirs));
            }
            merge(ours, theirs, out)?;
        }
        Ok(kind)
    }

    /// Appends a document of the members that are not NULL, or nothing if all of them are.
    fn write_members(&self, row: usize, out: &mut Vec<u8>) -> Result<Kind> {
        let start = write::open(out);
        for (name, member) in &self.members {
            let tag = write_key(out, name)?;
            match member.write(row, out)? {
                Kind::Null => out.truncate(tag),
                kind => write::set_kind(out, tag, kind),
            }
        }
        if out.len() == start + LENGTH_BYTES {
            out.truncate(start);
            return Ok(Kind::Null);
        }
        write::close_document(out, start);
        Ok(Kind::EmbeddedDocument)
    }
}

fn not_an_object(name: &str, value: Value<'_>) -> Error {
    Error::invalid(format!(
        "{name} must hold a JSON object, and holds {}",
        describe(value)
    ))
}

/// Splits the text of a joined column into lists of `item_type`, or of text if there is none.
///
/// Empty text is an empty list, and an empty `splitter` does not split.
fn split(array: &ArrayRef, splitter: &str, item_type: Option<&DataType>) -> Result<ArrayRef> {
    let most_items = if splitter.is_empty() { 1 } else { usize::MAX };
    let mut lists = ListBuilder::new(StringBuilder::new());
    for text in &cast_to_strings(array)? {
        let Some(text) = text else {
            lists.append_null();
            continue;
        };
        if !text.is_empty() {
            for item in text.splitn(most_items, splitter) {
                // A null item is joined as empty text, which is not a value of any other type.
                if item.is_empty() && item_type.is_some() {
                    lists.values().append_null();
                } else {
                    lists.values().append_value(item);
                }
            }
        }
        lists.append(true);
    }
    let lists: ArrayRef = Arc::new(lists.finish());
    match item_type {
        Some(item) => cast(&lists, &DataType::new_list(item.clone(), true)),
        None => Ok(lists),
    }
}
