//! Stores the documents that a scan rejects, as JSON Lines in the table's `rejects` folder.

use std::fs::{self, File};
use std::io::Write;

use chrono::Utc;
use object_store::ObjectStoreExt;
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::files::Location;
use crate::statement::Progress;

/// Writes the rejects of one scan, and names each new file in the statement's report.
///
/// On a local disk they all go to one file. An object store cannot append, and Google's takes only
/// one write a second to one name, so there each call makes a new object.
pub(super) struct RejectWriter {
    folder: Location,
    progress: Progress,
    /// The local file, once there has been something to write.
    open: Option<LocalFile>,
}

struct LocalFile {
    location: Location,
    file: File,
}

impl RejectWriter {
    pub fn new(folder: Location, progress: Progress) -> Self {
        Self {
            folder,
            progress,
            open: None,
        }
    }

    /// Stores whole lines.
    ///
    /// A local file is written without yielding, so a cancelled scan leaves no half of a line.
    pub async fn write(&mut self, lines: Vec<u8>) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        if let Some(open) = &mut self.open {
            let written = open.file.write_all(&lines);
            return written.map_err(|cause| Error::from(cause).at(&open.location));
        }
        let time = Utc::now().format("%Y%m%dT%H%M%SZ");
        let name = format!("rejects-{time}-{}.jsonl", Uuid::new_v4().simple());
        let location = self.folder.join(&name)?;
        let created = self.create(&location, lines).await;
        created.map_err(|error| error.at(&location))?;
        self.progress
            .update(|report| report.reject_files.push(location.to_string()));
        Ok(())
    }

    async fn create(&mut self, location: &Location, lines: Vec<u8>) -> Result<()> {
        let Some(path) = &location.local else {
            location.store.put(&location.path, lines.into()).await?;
            return Ok(());
        };
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        let mut file = File::create_new(path)?;
        file.write_all(&lines)?;
        self.open = Some(LocalFile {
            location: location.clone(),
            file,
        });
        Ok(())
    }
}
