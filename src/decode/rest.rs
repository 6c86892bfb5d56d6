//! What is left of a document once the mapped paths are taken out. A `combine` column holds it.

use arrow::datatypes::DataType;

use crate::raw::keys::KeyMap;
use crate::raw::{Key, Kind, LENGTH_BYTES, MAX_DEPTH, Malformed, Value, write};
use crate::schema::{Column, map_parts};

/// The parts of a value that columns read, as a tree with the shape of the document.
#[derive(Default)]
pub(super) struct Mask {
    /// A column holds all of the value, so nothing of it is left.
    whole: bool,
    /// A column or a struct's member reads this very value, and so accounts for a null or a scalar
    /// here. A dotted path that only goes through it does not.
    typed: bool,
    /// A list column reads the value, so this mask applies to each item of an array.
    list: bool,
    /// The masks of the fields that are read by name.
    fields: KeyMap<Mask>,
    /// The mask of every value of a map.
    map_values: Option<Box<Mask>>,
}

impl Mask {
    /// The mask of a whole document that `columns` read.
    pub fn of(columns: &[Column]) -> Self {
        let mut root = Self::default();
        for column in columns {
            let Some(path) = column.path() else {
                continue;
            };
            let mut mask = &mut root;
            for name in &path.0 {
                mask = mask.field(name);
            }
            mask.cover(column.field.data_type());
        }
        root
    }

    /// The mask of the field `name`, which is added if it is not there.
    fn field(&mut self, name: &str) -> &mut Self {
        self.fields.entry(Key::new(name.as_bytes()))
    }

    /// Marks what a column of `data_type` reads of this value.
    fn cover(&mut self, data_type: &DataType) {
        self.typed = true;
        match data_type {
            DataType::Struct(members) => {
                for member in members {
                    self.field(member.name()).cover(member.data_type());
                }
            }
            DataType::Map(entries, _) if let Some((_, value)) = map_parts(entries) => {
                let mask = self.map_values.get_or_insert_default();
                mask.cover(value.data_type());
            }
            DataType::List(item) => {
                self.list = true;
                self.cover(item.data_type());
            }
            _ => self.whole = true,
        }
    }

    /// Appends what is left of `value`, as BSON of the same kind.
    ///
    /// Returns whether anything is left. If not, nothing is appended.
    pub fn write_rest(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<bool, Malformed> {
        self.write_rest_at(value, 0, out)
    }

    /// [`Self::write_rest`] for a value that has `depth` documents and arrays around it.
    fn write_rest_at(
        &self,
        value: Value<'_>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, Malformed> {
        let has_masked_members = match value.kind {
            // An empty document has no members to take out, and is left as a scalar is.
            Kind::EmbeddedDocument => !is_empty(value.bytes),
            Kind::Array => self.list,
            _ => false,
        };
        if has_masked_members && !self.whole {
            return self.write_rest_of_members(value, depth, out);
        }
        if self.typed {
            return Ok(false);
        }
        out.extend_from_slice(value.bytes);
        Ok(true)
    }

    /// [`Self::write_rest_at`] for a document or an array of which columns read only a part.
    fn write_rest_of_members(
        &self,
        value: Value<'_>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, Malformed> {
        if depth > MAX_DEPTH {
            return Err(Malformed::Depth);
        }
        let is_array = value.kind == Kind::Array;
        let start = write::open(out);
        let mut any_left = false;
        let mut members = value.elements()?;
        while let Some((key, member)) = members.next()? {
            let mask = if is_array {
                Some(self)
            } else {
                self.fields.get(key).or(self.map_values.as_deref())
            };
            let Some(mask) = mask else {
                write::element(out, key.bytes, member);
                any_left = true;
                continue;
            };
            if mask.whole {
                continue;
            }
            let tag = write::key(out, key.bytes);
            if mask.write_rest_at(member, depth + 1, out)? {
                write::set_kind(out, tag, member.kind);
                any_left = true;
            } else if is_array {
                // The item keeps its place, so that the others still line up with the list column.
                write::set_kind(out, tag, Kind::Null);
            } else {
                out.truncate(tag);
            }
        }
        if any_left {
            write::close_document(out, start);
        } else {
            out.truncate(start);
        }
        Ok(any_left)
    }
}

/// Whether these are the bytes of `{}`: a length and the closing zero.
pub(super) fn is_empty(document: &[u8]) -> bool {
    document.len() == LENGTH_BYTES + 1
}
