//! Tells the folders of Delta, Iceberg and Hudi tables, which are neither read nor written.
//!
//! Only such a table's log says which of its Parquet files count. Reading them all brings deleted
//! rows back, and replacing them destroys the table.

use futures::StreamExt;
use futures::future::join_all;
use object_store::path::Path;

use super::Location;
use crate::error::{Error, Result};

/// The folders, directly within a table's own, that may hold its log.
const LOG_FOLDERS: [&str; 3] = ["_delta_log", ".hoodie", "metadata"];
/// How many files of such a folder are looked at. One called `metadata` may hold anything.
const FILES_LOOKED_AT: usize = 1000;

/// A table that has a log.
pub(super) struct LoggedTable {
    /// Its folder in the store.
    pub folder: Path,
    format: &'static str,
}

impl LoggedTable {
    /// The table to whose log `file` belongs, if it belongs to one.
    pub fn of_log_file(file: &Path) -> Option<Self> {
        let name = file.filename()?;
        let mut start = 0;
        for folder in file.as_ref().split('/') {
            let rest = &file.as_ref()[start + folder.len()..];
            let format = match folder {
                "_delta_log" => Some("a Delta"),
                ".hoodie" => Some("a Hudi"),
                "metadata" if rest.len() == name.len() + 1 && is_iceberg_file(name) => {
                    Some("an Iceberg")
                }
                _ => None,
            };
            if let Some(format) = format {
                let folder = Path::parse(&file.as_ref()[..start]).ok()?;
                return Some(Self { folder, format });
            }
            start += folder.len() + 1;
        }
        None
    }

    /// The error for a read or a write of `place`, which holds the table or lies in it.
    pub fn refusal(&self, place: &Location) -> Error {
        let store = match place.local {
            Some(_) => "/",
            None => place.store_url.as_str(),
        };
        let Self { folder, format } = self;
        Error::invalid(format!(
            "{store}{folder} is {format} table, which cannot be read or written as plain files"
        ))
        .advise("use another folder, or export the table with an engine that knows its format")
    }
}

/// Whether this is the name of a version, a snapshot or a manifest of an Iceberg table.
///
/// The dump of a database called `metadata` has files such as `orders.metadata.json`.
fn is_iceberg_file(name: &str) -> bool {
    let version = name.trim_start_matches('v').split(['.', '-']).next();
    let is_numbered = version.is_some_and(|version| version.parse::<u64>().is_ok());
    is_numbered && name.contains(".metadata.json")
        || name.starts_with("snap-") && name.ends_with(".avro")
        || name.ends_with("-m0.avro")
}

/// Refuses a `folder` that is such a table, or lies within one.
///
/// A folder that cannot be listed counts as none, since access is often granted only further down.
pub(crate) async fn refuse_within_table(folder: &Location) -> Result<()> {
    // A web server has no listings.
    if folder.store_url.as_str().starts_with("http") {
        return Ok(());
    }
    let parts: Vec<_> = folder.path.parts().collect();
    let mut logs = Vec::new();
    for depth in 0..=parts.len() {
        for name in LOG_FOLDERS {
            let above = parts[..depth].iter().cloned();
            logs.push(above.chain([name.into()]).collect::<Path>());
        }
    }
    let tables = join_all(logs.iter().map(|log| table_logged_in(folder, log))).await;
    let mut tables = tables.into_iter().flatten();
    match tables.find(|table| folder.path.prefix_matches(&table.folder)) {
        Some(table) => Err(table.refusal(folder)),
        None => Ok(()),
    }
}

async fn table_logged_in(place: &Location, log: &Path) -> Option<LoggedTable> {
    let mut files = place.store.list(Some(log)).take(FILES_LOOKED_AT);
    while let Some(Ok(file)) = files.next().await {
        if let Some(table) = LoggedTable::of_log_file(&file.location) {
            return Some(table);
        }
    }
    None
}
