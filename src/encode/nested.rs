//! The encoders of lists, structs and maps.

use std::ops::Range;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::OffsetBuffer;

use super::cast_to_strings;
use super::stored::Destination;
use super::values::{ValueEncoder, encoder};
use crate::error::{Result, refuse};
use crate::raw::{Kind, write};

/// Which of a list's or a map's child values belong to each row.
///
/// A slice of a long list keeps all of its child values. Only the part that the slice uses is given
/// to an encoder, so that the rest is not converted.
struct ChildRanges {
    offsets: OffsetBuffer<i32>,
    /// The child values that some row uses.
    used: Range<usize>,
}

impl ChildRanges {
    fn new(offsets: &OffsetBuffer<i32>) -> Self {
        // An offset buffer is never empty.
        let used = offsets[0] as usize..offsets[offsets.len() - 1] as usize;
        Self {
            offsets: offsets.clone(),
            used,
        }
    }

    /// The part of `child` that some row uses.
    fn used_part(&self, child: &ArrayRef) -> ArrayRef {
        child.slice(self.used.start, self.used.len())
    }

    /// The values of `row`, as indexes into [`Self::used_part`].
    #[inline]
    fn of_row(&self, row: usize) -> Range<usize> {
        let start = self.offsets[row] as usize;
        let end = self.offsets[row + 1] as usize;
        start - self.used.start..end - self.used.start
    }
}

/// Each list becomes an array.
pub(super) fn lists(
    array: &ListArray,
    destination: Option<Destination<'_>>,
) -> Result<ValueEncoder> {
    let ranges = ChildRanges::new(array.offsets());
    let items = ranges.used_part(array.values());
    let encode_item = encoder(&items, destination.map(Destination::item))?;
    Ok(Box::new(move |row, out| {
        let start = write::open(out);
        for (index, item) in ranges.of_row(row).enumerate() {
            let tag = write::index_key(out, index);
            let kind = encode_item(item, out)?;
            write::set_kind(out, tag, kind);
        }
        write::close_document(out, start);
        Ok(Kind::Array)
    }))
}

/// Each struct becomes a document. For a collection, a member that is NULL is left out.
pub(super) fn structs(
    array: &StructArray,
    destination: Option<Destination<'_>>,
) -> Result<ValueEncoder> {
    let members = array.fields().clone();
    let mut encoders = Vec::with_capacity(members.len());
    for (member, values) in members.iter().zip(array.columns()) {
        let inner = destination.map(|outer| outer.member(Some(member.name())));
        encoders.push(encoder(values, inner)?);
    }
    let omits_nulls = destination.is_some();
    Ok(Box::new(move |row, out| {
        let start = write::open(out);
        for (member, encode) in members.iter().zip(&encoders) {
            let tag = write_key(out, member.name())?;
            match encode(row, out)? {
                Kind::Null if omits_nulls => out.truncate(tag),
                kind => write::set_kind(out, tag, kind),
            }
        }
        write::close_document(out, start);
        Ok(Kind::EmbeddedDocument)
    }))
}

/// Each map becomes a document, with the text of its keys as names.
pub(super) fn maps(array: &MapArray, destination: Option<Destination<'_>>) -> Result<ValueEncoder> {
    let ranges = ChildRanges::new(array.offsets());
    let keys = cast_to_strings(&ranges.used_part(array.keys()))?;
    let values = ranges.used_part(array.values());
    let encode_value = encoder(&values, destination.map(|outer| outer.member(None)))?;
    Ok(Box::new(move |row, out| {
        let start = write::open(out);
        for entry in ranges.of_row(row) {
            let tag = write_key(out, keys.value(entry))?;
            let kind = encode_value(entry, out)?;
            write::set_kind(out, tag, kind);
        }
        write::close_document(out, start);
        Ok(Kind::EmbeddedDocument)
    }))
}

/// [`write::key`] for a name that comes from the user, and so may hold a zero.
pub(super) fn write_key(out: &mut Vec<u8>, name: &str) -> Result<usize> {
    if name.contains('\0') {
        refuse!("the key {name:?} holds the character U+0000, which BSON keys cannot");
    }
    Ok(write::key(out, name.as_bytes()))
}
