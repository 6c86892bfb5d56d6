//! Puts back what a `combine` column took out of a document.

use crate::raw::keys::KeyMap;
use crate::raw::{Key, Kind, Malformed, Value, write};

/// The members of a document or array by name. A member is taken out when it has been written.
type Members<'a> = KeyMap<Option<Value<'a>>>;

/// Appends `ours` with everything that only `theirs` has, at any depth, and returns its kind.
///
/// Where both have a value and the two cannot be merged, ours stays. Arrays are merged by index.
pub(super) fn merge(
    ours: Value<'_>,
    theirs: Value<'_>,
    out: &mut Vec<u8>,
) -> Result<Kind, Malformed> {
    let Some(mut their_members) = members_to_merge(ours.kind, theirs)? else {
        out.extend_from_slice(ours.bytes);
        return Ok(ours.kind);
    };
    let start = write::open(out);
    let mut our_members = ours.elements()?;
    while let Some((key, our_value)) = our_members.next()? {
        let their_value = their_members.get_mut(key).and_then(Option::take);
        let tag = write::key(out, key.bytes);
        let kind = merge(our_value, their_value.unwrap_or(Value::NULL), out)?;
        write::set_kind(out, tag, kind);
    }
    for (name, value) in their_members.iter() {
        let Some(value) = *value else {
            continue;
        };
        // In an array of theirs, null only keeps the place of an item that had nothing left.
        let is_placeholder = ours.kind == Kind::Array && value.is_null();
        if !is_placeholder {
            write::element(out, name, value);
        }
    }
    write::close_document(out, start);
    Ok(ours.kind)
}

/// The members of `theirs`, or `None` if it cannot be merged into a value of `our_kind`.
fn members_to_merge(our_kind: Kind, theirs: Value<'_>) -> Result<Option<Members<'_>>, Malformed> {
    let mut members = Members::default();
    match (our_kind, theirs.kind) {
        (Kind::EmbeddedDocument, Kind::EmbeddedDocument) | (Kind::Array, Kind::Array) => {
            let mut elements = theirs.elements()?;
            while let Some((key, value)) = elements.next()? {
                members.entry(key).get_or_insert(value);
            }
        }
        // A list column reads a lone document as a list of one.
        (Kind::Array, Kind::EmbeddedDocument) => {
            members.insert(Key::new(b"0"), Some(theirs));
        }
        _ => return Ok(None),
    }
    Ok(Some(members))
}
