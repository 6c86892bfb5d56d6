//! The fields to ask the server for.

use bson::{Bson, Document, doc};

use crate::schema::infer::Profile;
use crate::schema::{Column, Origin, Path};

/// A struct of up to this size is fetched whole, which is quicker than having it taken apart.
const SMALL_STRUCT_BYTES: u64 = 256;

/// The paths that hold all that `columns` read, or `None` if whole documents are needed.
///
/// No path lies inside another. `_id` is always among them, since a misfit is reported by it.
pub(crate) fn projection(columns: &[Column]) -> Option<Vec<Path>> {
    let mut paths = vec![Path::field("_id")];
    for column in columns {
        let names = match &column.origin {
            Origin::Combine => return None,
            Origin::Constant(_) => continue,
            Origin::Path(path) | Origin::Joined(path, _) => path.addressable(),
        };
        if names.is_empty() {
            return None;
        }
        paths.push(Path(names.to_vec()));
    }
    paths.sort_unstable();
    paths.dedup_by(|later, earlier| later.0.starts_with(&earlier.0));
    Some(paths)
}

/// The [`projection`] of `columns` as the server takes it. `profile` has the sizes of the fields.
///
/// For `"address.city": 1` the server leaves out an `address` that is text, which would hide that
/// misfit. So the members of a struct are not asked for by their paths.
pub(crate) fn projection_document(columns: &[Column], profile: &Profile) -> Option<Document> {
    let paths = projection(columns)?;
    let paths: Vec<_> = paths.iter().map(|path| path.0.as_slice()).collect();
    let mut fields = Document::new();
    for group in paths.chunk_by(|one, other| one.first() == other.first()) {
        let name = group.first()?.first()?;
        let is_member_here = |column: &Column| {
            column.member_depth > 0 && column.path().and_then(|path| path.0.first()) == Some(name)
        };
        let is_small = |seen: &Profile| seen.bytes <= seen.present * SMALL_STRUCT_BYTES;
        if !columns.iter().any(is_member_here) {
            fields.extend(group.iter().map(|path| (path.join("."), Bson::Int32(1))));
        } else if profile.member(name).is_none_or(is_small) || group[0].len() == 1 {
            fields.insert(name, 1);
        } else {
            fields.insert(name, cut_to(group, 1)?);
        }
    }
    Some(fields)
}

/// An expression for the value at the first `depth` names, which all of the sorted `paths` share.
///
/// A document is cut down to what lies on those paths. Any other value stays as it is.
fn cut_to(paths: &[&[String]], depth: usize) -> Option<Bson> {
    let first = paths.first()?;
    let value = format!("${}", first.get(..depth)?.join("."));
    if first.len() == depth {
        return Some(value.into());
    }
    let mut members = Document::new();
    for group in paths.chunk_by(|one, other| one.get(depth) == other.get(depth)) {
        members.insert(group.first()?.get(depth)?, cut_to(group, depth + 1)?);
    }
    let is_document = doc! { "$eq": [{ "$type": &value }, "object"] };
    Some(doc! { "$cond": [is_document, members, value] }.into())
}
