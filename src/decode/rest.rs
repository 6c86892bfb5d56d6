//! What is left of a document once the mapped paths are taken out.

use arrow::datatypes::DataType;

use crate::raw::keys::KeyMap;
use crate::raw::{Key, Kind, Malformed, Value, write};
use crate::schema::{Column, map_parts};

/// The parts of a value that columns read.
#[derive(Default)]
pub(super) struct Mask {
    /// A column holds all of it.
    whole: bool,
    /// A struct or map column reads it, and so accounts for a null here. A dotted path alone does not.
    typed: bool,
    /// The mask applies to each item of an array.
    list: bool,
    fields: KeyMap<Mask>,
    /// The mask of every value of a map.
    values: Option<Box<Mask>>,
}

impl Mask {
    pub fn of(columns: &[Column]) -> Self {
        let mut root = Self::default();
        for column in columns {
            if let Some(path) = column.path() {
                path.0
                    .iter()
                    .fold(&mut root, |mask, name| {
                        mask.fields.entry(Key::new(name.as_bytes()))
                    })
                    .cover(column.field.data_type());
            }
        }
        root
    }

    fn cover(&mut self, data_type: &DataType) {
        self.typed = true;
        match data_type {
            DataType::Struct(members) => members.iter().for_each(|member| {
                self.fields
                    .entry(Key::new(member.name().as_bytes()))
                    .cover(member.data_type())
            }),
            DataType::Map(entries, _) if let Some((_, value)) = map_parts(entries) => {
                self.values.get_or_insert_default().cover(value.data_type())
            }
            DataType::List(item) => {
                self.list = true;
                self.cover(item.data_type());
            }
            _ => self.whole = true,
        }
    }

    /// Appends what is left of `value` as BSON of the same kind. False, with nothing appended, if nothing is.
    pub fn write_rest(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<bool, Malformed> {
        self.write_within(value, 0, out)
    }

    fn write_within(
        &self,
        value: Value<'_>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, Malformed> {
        let array = value.kind == Kind::Array;
        if self.whole || !(value.kind == Kind::EmbeddedDocument || array && self.list) {
            out.extend_from_slice(if self.typed { &[] } else { value.bytes });
            return Ok(!self.typed);
        }
        if depth > crate::raw::MAX_DEPTH {
            return Err(Malformed::Depth);
        }
        let (start, mut elements, mut any) = (write::open(out), value.elements()?, false);
        while let Some((key, member)) = elements.next()? {
            let mask = if array {
                Some(self)
            } else {
                self.fields.get(key).or(self.values.as_deref())
            };
            if mask.is_some_and(|mask| mask.whole) {
                continue;
            }
            let tag = write::key(out, key.bytes);
            let left = match mask {
                Some(mask) => mask.write_within(member, depth + 1, out)?,
                None => {
                    out.extend_from_slice(member.bytes);
                    true
                }
            };
            any |= left;
            match (left, array) {
                (true, _) => write::set_kind(out, tag, member.kind),
                // An item with nothing left keeps its place, so that the others still line up with the list column.
                (false, true) => write::set_kind(out, tag, Kind::Null),
                (false, false) => out.truncate(tag),
            }
        }
        write::close_document(out, start);
        out.truncate(if any { out.len() } else { start });
        Ok(any)
    }
}
