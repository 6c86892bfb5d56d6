//! The `NAME.metadata.json` that `mongodump` writes beside the documents of a collection.

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
use object_store::ObjectStoreExt;
use serde_json::Value;

use super::Dump;
use super::name::Format;
use crate::error::{Error, Result, refuse};
use crate::files::Location;

/// Refuses the `.bson` file `dump`, whose name starts with `stem`, if it is that of a time series.
///
/// Such a file holds the server's compressed buckets, and not the documents that were inserted.
pub(super) async fn refuse_time_series(dump: &Location, stem: &str) -> Result<()> {
    let stem = stem.strip_prefix("system.buckets.").unwrap_or(stem);
    let Some(metadata) = read(&dump.parent()?, stem).await? else {
        return Ok(());
    };
    if metadata["type"] != "timeseries" && !metadata["options"]["timeseries"].is_object() {
        return Ok(());
    }
    // A long name is shortened in the names of the files.
    let name = metadata["collectionName"].as_str().unwrap_or(stem);
    refuse!(
        "{name} is a time series, and {dump} holds its buckets instead of its documents",
        advice = "read it from a server, after mongorestore if need be, or from a file of \
                  mongoexport"
    )
}

/// The metadata of the collection `stem`, if `folder` has it and it is JSON.
async fn read(folder: &Location, stem: &str) -> Result<Option<Value>> {
    for (extension, gzip) in [("json", false), ("json.gz", true)] {
        let location = folder.join(&format!("{stem}.metadata.{extension}"))?;
        let meta = match location.store.head(&location.path).await {
            Ok(meta) => meta,
            // A store that may not be listed denies a file that is not there.
            Err(NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. }) => continue,
            Err(cause) => return Err(Error::from(cause).at(&location)),
        };
        let file = Dump {
            location,
            meta,
            format: Format::Json,
            gzip,
        };
        let chunks: Result<Vec<Bytes>> = file.chunks()?.try_collect().await;
        let text = chunks.map_err(|error| error.at(&file.location))?.concat();
        return Ok(serde_json::from_slice(&text).ok());
    }
    Ok(None)
}
