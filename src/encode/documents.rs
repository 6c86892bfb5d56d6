//! Rows to documents: a table's columns, applied in reverse.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListBuilder, RecordBatch, StringBuilder};
use arrow::datatypes::{DataType, FieldRef};
use indexmap::IndexMap;

use super::cast;
use super::merge::merge;
use super::stored::Place;
use super::values::{Encoder, encoder, key};
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::raw::json::describe;
use crate::raw::{Kind, MAX_DOCUMENT_BYTES, Value, write};
use crate::schema::infer::Profile;
use crate::schema::{Column, Origin, Path, Rules, TextForm};

/// Makes a document of each row.
#[derive(Debug)]
pub(crate) struct DocumentEncoder {
    /// One for each column of the rows.
    pub columns: Vec<Column>,
    /// The query's own field for each, before it was converted.
    pub sources: Vec<FieldRef>,
    pub rules: Rules,
    /// Documents of the collection.
    pub seen: Arc<Profile>,
}

/// One place in the document.
#[derive(Default)]
struct Node {
    /// The columns that hold all of it, with their names. For the root these are the `combine` columns.
    wholes: Vec<(String, Encoder)>,
    members: IndexMap<String, Node>,
}

impl DocumentEncoder {
    /// Appends the documents, each of which must have a value at `keys`. `rows_before` counts earlier batches' rows.
    pub fn encode(
        &self,
        batch: &RecordBatch,
        rows_before: u64,
        keys: &[Path],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let root = self.tree(batch)?;
        for row in 0..batch.num_rows() {
            let start = out.len();
            let written = root.write(row, out).and_then(|kind| match kind {
                Kind::Null => {
                    write::open(out);
                    write::close_document(out, start);
                    Ok(())
                }
                Kind::EmbeddedDocument if out.len() - start <= MAX_DOCUMENT_BYTES => Ok(()),
                Kind::EmbeddedDocument => {
                    refuse!("its document is larger than MongoDB's limit of 16 MiB")
                }
                kind => Err(not_an_object(
                    "a combine column",
                    Value {
                        kind,
                        bytes: &out[start..],
                    },
                )),
            });
            let has_key = |key: &Path| match key.value_in(Value::document(&out[start..])) {
                Some(value) if !value.is_null() && value.kind != Kind::Array => Ok(()),
                _ => refuse!("it needs one value for upsert_key {key}, and has none or an array"),
            };
            written
                .and_then(|()| keys.iter().try_for_each(has_key))
                .map_err(|error| {
                    misfit(error).at(format!("row {}", rows_before + row as u64 + 1))
                })?;
        }
        Ok(())
    }

    fn tree(&self, batch: &RecordBatch) -> Result<Node> {
        let mut root = Node::default();
        for ((column, source), array) in self.columns.iter().zip(&self.sources).zip(batch.columns())
        {
            let path = column.path().map_or(&[][..], |path| &path.0);
            let shares_its_place = |other: &Column| {
                other
                    .path()
                    .is_some_and(|other| other.0.len() > path.len() && other.0.starts_with(path))
            };
            let holds_json = array.data_type().is_string()
                && (column.origin == Origin::Combine || self.columns.iter().any(shares_its_place));
            let place = Place {
                rules: &self.rules,
                path: &path.join("."),
                mapped: if holds_json {
                    Some(TextForm::Json)
                } else {
                    column.form
                },
                inferred: column.inferred,
                seen: self.seen.at(path),
                source: Some(source),
            };
            let values = match &column.origin {
                Origin::Constant(_) => continue,
                Origin::Joined(_, splitter) => split(array, splitter, column.item_type.as_ref())
                    .and_then(|items| {
                        encoder(
                            &items,
                            Some(Place {
                                inferred: column.item_type.is_none(),
                                ..place
                            }),
                        )
                    }),
                Origin::Path(_) | Origin::Combine => encoder(array, Some(place)),
            };
            let (name, node) = (
                column.field.name(),
                path.iter().fold(&mut root, |node, name| {
                    node.members.entry(name.clone()).or_default()
                }),
            );
            node.wholes.push((
                name.clone(),
                values.map_err(|error| misfit(error).at(name))?,
            ));
        }
        Ok(root)
    }
}

impl Node {
    /// Appends nothing for a value that is NULL, or a document all of whose columns are.
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<Kind> {
        let (start, mut kind) = (out.len(), Kind::Null);
        if !self.members.is_empty() {
            write::open(out);
            for (name, member) in &self.members {
                let tag = key(out, name)?;
                match member.write(row, out)? {
                    Kind::Null => out.truncate(tag),
                    kind => write::set_kind(out, tag, kind),
                }
            }
            if out.len() == start + 4 {
                out.truncate(start);
            } else {
                write::close_document(out, start);
                kind = Kind::EmbeddedDocument;
            }
        }
        for (name, values) in &self.wholes {
            let split = out.len();
            match values(row, out).map_err(|error| error.at(name))? {
                Kind::Null => {}
                first if kind == Kind::Null => kind = first,
                other => {
                    let both = out.split_off(start);
                    let (ours, theirs) = both.split_at(split - start);
                    let theirs = Value {
                        kind: other,
                        bytes: theirs,
                    };
                    if !self.members.is_empty() && other != Kind::EmbeddedDocument {
                        return Err(not_an_object(name, theirs));
                    }
                    merge(Value { kind, bytes: ours }, theirs, out)?;
                }
            }
        }
        Ok(kind)
    }
}

fn not_an_object(name: &str, value: Value<'_>) -> Error {
    Error::invalid(format!(
        "{name} must hold a JSON object, and holds {}",
        describe(value)
    ))
}

fn misfit(error: Error) -> Error {
    Error::new(ErrorKind::Misfit, error)
}

/// Empty text is an empty array.
fn split(array: &ArrayRef, splitter: &str, item_type: Option<&DataType>) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for text in cast(array, &DataType::Utf8)?.as_string::<i32>() {
        lists.append_option(text.map(|text| {
            let items = text.splitn(if splitter.is_empty() { 1 } else { usize::MAX }, splitter);
            // A null item is joined as empty text, which no other type has.
            items
                .filter(|_| !text.is_empty())
                .map(|item| Some(item).filter(|item| item_type.is_none() || !item.is_empty()))
        }));
    }
    let lists: ArrayRef = Arc::new(lists.finish());
    match item_type {
        Some(item) => cast(&lists, &DataType::new_list(item.clone(), true)),
        None => Ok(lists),
    }
}
