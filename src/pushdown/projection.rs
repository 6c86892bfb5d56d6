//! The fields to ask the server for.

use crate::schema::{Column, Origin, Path};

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
