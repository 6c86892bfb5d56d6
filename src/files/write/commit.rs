//! Publishes staged files.
//!
//! **The rule:** a write has happened once its journal exists. The journal has one fixed name and is made only if
//! there is none, so it is also the lock that keeps two commits apart. Every step after it can be repeated, so
//! whoever finds the journal of a dead writer finishes it before doing anything else.

use std::io::{ErrorKind as IoKind, Write};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{Error as StoreError, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};

use super::files::Output;
use super::options::is_prefix;
use super::stage::{Stage, is_id};
use super::{Mode, WriteOptions, swap};
use crate::error::{Error, ErrorKind, Result};
use crate::files::Location;
use crate::files::hive::{data_files, prefixed_files};

const JOURNAL_NAME: &str = "_dfmongo.commit";
/// Version 1 is the same without `prefix`, and is still written where there is none.
const JOURNAL_VERSION: u32 = 2;
pub(super) const SUCCESS: &str = "_SUCCESS";
/// How long a write waits for the commit of another that is alive.
const PATIENCE: Duration = Duration::from_secs(600);
const CONCURRENT_REQUESTS: usize = 16;

#[derive(Serialize, Deserialize)]
pub(crate) struct Journal {
    version: u32,
    pub id: String,
    mode: Mode,
    extension: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    prefix: Option<String>,
    partitions: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    folder: String,
    /// The numbers of the staged files.
    files: Vec<usize>,
}

/// What publishing one partition comes to.
pub(super) struct Change {
    pub folder: Location,
    /// Each staged file and the name that it gets.
    pub added: Vec<(Location, String)>,
    /// The names of the data files that go.
    pub removed: Vec<String>,
    /// For an overwrite, the extension of data files.
    pub replaces: Option<String>,
    /// Other programs may have their files in the folder, and work in it.
    pub shared: bool,
}

impl Journal {
    pub(super) fn new(
        stage: &Stage,
        mode: Mode,
        options: &WriteOptions,
        outputs: &[Output],
    ) -> Self {
        let partitions = outputs
            .iter()
            .map(|output| Entry {
                folder: output.folder.clone(),
                files: output.files.clone(),
            })
            .collect();
        let (extension, prefix) = (
            options.format.extension().to_owned(),
            options.file_prefix.clone(),
        );
        Self {
            version: if prefix.is_some() { JOURNAL_VERSION } else { 1 },
            id: stage.id.clone(),
            mode,
            extension,
            prefix,
            partitions,
        }
    }

    fn name_of(&self, file: usize) -> String {
        format!(
            "{}-{}-{file:05}.{}",
            self.prefix.as_deref().unwrap_or("part"),
            self.id,
            self.extension
        )
    }

    /// False if there is another.
    async fn try_write(&self, stage: &Stage) -> Result<bool> {
        let (journal, bytes) = (
            stage.root.join(JOURNAL_NAME)?,
            serde_json::to_vec(self).map_err(Error::invalid)?,
        );
        let (Some(root), Some(path)) = (&stage.root.local, &journal.local) else {
            return match journal
                .store
                .put_opts(&journal.path, bytes.into(), PutMode::Create.into())
                .await
            {
                Ok(_) => Ok(true),
                // A request that is repeated after a lost answer fails on its own first success.
                Err(StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }) => {
                    Ok(pending(&stage.root)
                        .await?
                        .is_some_and(|found| found.id == self.id))
                }
                Err(cause) => Err(cause.into()),
            };
        };
        let draft = root.join(stage.temporary_name("journal"));
        let mut file = std::fs::File::create(&draft)?;
        file.write_all(&bytes).and_then(|()| file.sync_all())?;
        match swap::rename_if_absent(&draft, path) {
            Err(cause) if cause.kind() == IoKind::AlreadyExists => Ok(false),
            renamed => Ok(renamed
                .and_then(|()| swap::sync_folder(root))
                .map(|()| true)?),
        }
    }

    async fn apply(&self, stage: &Stage) -> Result<()> {
        let (root, concurrency) = (
            &stage.root,
            if stage.root.local.is_some() {
                1
            } else {
                CONCURRENT_REQUESTS
            },
        );
        stream::iter(0..self.partitions.len())
            .map(|entry| self.publish(stage, entry))
            .buffer_unordered(concurrency)
            .try_collect::<()>()
            .await?;
        if let Some(path) = &root.local {
            swap::sync_all(
                path,
                self.partitions.iter().map(|entry| entry.folder.as_str()),
            )?;
        }
        stage.lease.confirm().await?;
        Ok(root.store.delete(&root.join(JOURNAL_NAME)?.path).await?)
    }

    async fn publish(&self, stage: &Stage, entry: usize) -> Result<()> {
        let Entry { folder, files } = &self.partitions[entry];
        let folder = stage.root.join(folder)?;
        let added = files
            .iter()
            .map(|file| Ok((stage.file(*file)?, self.name_of(*file))))
            .collect::<Result<Vec<_>>>()?;
        let old = match &self.prefix {
            _ if self.mode != Mode::Overwrite => Vec::new(),
            Some(prefix) => prefixed_files(&folder, prefix, &self.extension).await?,
            None => data_files(&folder, &self.extension).await?,
        };
        let removed = old
            .iter()
            .map(|file| folder.relative(&file.location).to_owned())
            .filter(|name| !name.contains(&self.id))
            .collect();
        let replaces = (self.mode == Mode::Overwrite).then(|| self.extension.clone());
        let change = Change {
            folder,
            added,
            removed,
            replaces,
            shared: self.prefix.is_some(),
        };
        if let Some(root) = &stage.root.local {
            stage.folder_locks.lock().extend(swap::publish(
                root,
                &stage.temporary_name("swap"),
                &change,
            )?);
            return Ok(());
        }
        // New files arrive before old ones go, and `_SUCCESS` is absent in between.
        let (store, path_of) = (&change.folder.store, |name: &str| {
            change.folder.join(name).map(|file| file.path)
        });
        stage.lease.confirm().await?;
        match store.delete(&path_of(SUCCESS)?).await {
            Ok(()) | Err(StoreError::NotFound { .. }) => {}
            Err(cause) => return Err(cause.into()),
        }
        for (staged, name) in &change.added {
            store.copy(&staged.path, &path_of(name)?).await?;
        }
        stage.lease.confirm().await?;
        let removed = change
            .removed
            .iter()
            .map(|name| path_of(name).map(Ok))
            .collect::<Result<Vec<_>>>()?;
        store
            .delete_stream(stream::iter(removed).boxed())
            .try_for_each(|_| async { Ok(()) })
            .await?;
        store.put(&path_of(SUCCESS)?, Vec::new().into()).await?;
        Ok(())
    }
}

/// The journal in a table's folder, if there is one.
pub(crate) async fn pending(root: &Location) -> Result<Option<Journal>> {
    let file = root.join(JOURNAL_NAME)?;
    let bytes = match file.store.get(&file.path).await {
        Err(StoreError::NotFound { .. }) => return Ok(None),
        object => object?.bytes().await?,
    };
    let stays_inside = |journal: &Journal| {
        let is_partition = |entry: &Entry| {
            entry
                .folder
                .split_terminator('/')
                .all(|folder| folder.contains('='))
        };
        is_id(&journal.id)
            && journal
                .extension
                .bytes()
                .all(|byte| byte.is_ascii_alphabetic())
            && journal.prefix.as_deref().is_none_or(is_prefix)
            && journal.partitions.iter().all(is_partition)
    };
    match serde_json::from_slice::<Journal>(&bytes) {
        Ok(journal)
            if (1..=JOURNAL_VERSION).contains(&journal.version) && stays_inside(&journal) =>
        {
            Ok(Some(journal))
        }
        _ => Err(Error::new(
            ErrorKind::Storage,
            format!(
                "{file} is not a commit journal of a version up to {JOURNAL_VERSION}; finish it with the release that wrote it"
            ),
        )),
    }
}

/// Waits for a commit that is under way, or finishes one whose writer has died.
pub(super) async fn finish_pending(stage: &Stage) -> Result<()> {
    let start = tokio::time::Instant::now();
    while let Some(journal) = pending(&stage.root).await? {
        match stage.take_over(&journal.id).await? {
            // Its writer may have finished between the two steps above.
            Some(dead)
                if pending(&stage.root)
                    .await?
                    .is_some_and(|still| still.id == journal.id) =>
            {
                conclude(dead, &journal).await?
            }
            Some(finished) => finished.discard().await,
            None if start.elapsed() > PATIENCE => {
                return Err(Error::new(
                    ErrorKind::Storage,
                    "another writer has been committing here for ten minutes",
                ));
            }
            None => {
                tokio::time::sleep(Duration::from_millis(if stage.root.local.is_some() {
                    10
                } else {
                    250
                }))
                .await
            }
        }
    }
    Ok(())
}

async fn conclude(stage: Stage, journal: &Journal) -> Result<()> {
    let applied = journal.apply(&stage).await;
    match applied {
        Ok(()) => stage.discard().await,
        Err(_) => stage.lease.release().await,
    }
    applied.map_err(|error| {
        error.advise("The commit was cut short, and the next write to this table will finish it")
    })
}

/// `still_allowed` is run once no other commit can come between it and this one.
pub(super) async fn commit(
    stage: Stage,
    journal: Journal,
    still_allowed: impl Future<Output = Result<()>>,
) -> Result<()> {
    let written = async {
        loop {
            stage.lease.confirm().await?;
            if journal.try_write(&stage).await? {
                break;
            }
            finish_pending(&stage).await?;
        }
        let allowed = still_allowed.await;
        if allowed.is_err() {
            stage
                .root
                .store
                .delete(&stage.root.join(JOURNAL_NAME)?.path)
                .await?;
        }
        allowed
    };
    let Err(error) = written.await else {
        return conclude(stage, &journal).await;
    };
    // If it cannot be told that the journal is absent, the staged files must stay.
    match pending(&stage.root).await {
        Ok(found) if found.as_ref().is_none_or(|found| found.id != journal.id) => {
            stage.discard().await
        }
        _ => stage.lease.release().await,
    }
    Err(error)
}
