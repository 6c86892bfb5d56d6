//! The fields to ask the server for.

use crate::schema::{Column, Origin, Path};

/// The paths that hold all that `columns` read, none inside another. `None` if whole documents are needed.
///
/// `_id` is always among them, since a misfit is reported by it.
pub(crate) fn projection(columns: &[Column]) -> Option<Vec<Path>> {
    let mut paths = vec![Path::field("_id")];
    for column in columns {
        match &column.origin {
            Origin::Combine => return None,
            Origin::Constant(_) => {}
            Origin::Path(path) | Origin::Joined(path, _) => paths.push(Path(
                Some(path.addressable())
                    .filter(|names| !names.is_empty())?
                    .to_vec(),
            )),
        }
    }
    paths.sort_unstable();
    paths.dedup_by(|later, earlier| later.0.starts_with(&earlier.0));
    Some(paths)
}
