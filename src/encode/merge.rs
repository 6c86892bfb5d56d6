//! Puts back what a `combine` column took out of a document.

use crate::raw::keys::KeyMap;
use crate::raw::{Kind, Malformed, Value, write};

/// Appends `ours` with everything that only `theirs` has, at any depth, and returns its kind.
pub(super) fn merge(
    ours: Value<'_>,
    theirs: Value<'_>,
    out: &mut Vec<u8>,
) -> Result<Kind, Malformed> {
    let array = ours.kind == Kind::Array;
    let mut others = KeyMap::<Option<Value<'_>>>::default();
    match (ours.kind, theirs.kind) {
        (Kind::EmbeddedDocument, Kind::EmbeddedDocument) | (Kind::Array, Kind::Array) => {
            let mut elements = theirs.elements()?;
            while let Some((key, value)) = elements.next()? {
                others.entry(key).get_or_insert(value);
            }
        }
        // A lone document is read as a list of one.
        (Kind::Array, Kind::EmbeddedDocument) => {
            _ = others.insert(crate::raw::Key::new(b"0"), Some(theirs))
        }
        _ => {
            out.extend_from_slice(ours.bytes);
            return Ok(ours.kind);
        }
    }
    let (start, mut elements) = (write::open(out), ours.elements()?);
    while let Some((key, value)) = elements.next()? {
        let (tag, other) = (
            write::key(out, key.bytes),
            others.get_mut(key).and_then(Option::take),
        );
        let kind = merge(value, other.unwrap_or(Value::NULL), out)?;
        write::set_kind(out, tag, kind);
    }
    for (name, value) in others
        .iter()
        .filter_map(|(name, value)| Some((name, (*value)?)))
    {
        if !(array && value.is_null()) {
            write::element(out, name, value);
        }
    }
    write::close_document(out, start);
    Ok(ours.kind)
}
