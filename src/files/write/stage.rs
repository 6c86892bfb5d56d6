//! The staged files of one write.
//!
//! They lie in the table's folder as `_dfmongo-<id>-<n>.staged`: Hive readers pass over the underscore, and globs over
//! the extension.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use object_store::path::Path;

use super::lease::Lease;
use super::{Mode, already_there, commit, swap};
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::files::Location;

const PREFIX: &str = "_dfmongo-";
const ID_LENGTH: usize = 32;

pub(super) struct Stage {
    pub root: Location,
    pub id: String,
    pub lease: Lease,
    /// Held until the write ends: see [`swap::lock_folder`].
    pub folder_locks: parking_lot::Mutex<Vec<std::fs::File>>,
    made_root: bool,
}

impl Stage {
    /// A write that `swaps_root` waits until it is the only one there.
    pub async fn begin(root: Location, swaps_root: bool) -> Result<Self> {
        let made_root = root.local.as_ref().is_some_and(|path| !path.exists());
        let mut folder_locks = Vec::new();
        if let Some(path) = &root.local {
            if path.is_file() {
                refuse!("{root} is a file, not a folder");
            }
            folder_locks.push(swap::lock_folder(path, swaps_root).await?);
        }
        // Only another writer's sweep, in the instant before the lock is taken, can make this fail.
        for _ in 0..3 {
            let id = uuid::Uuid::new_v4().simple().to_string();
            if let Some(lease) =
                Lease::try_take(root.join(&format!("{PREFIX}{id}.lock"))?, None).await?
            {
                return Ok(Self {
                    root,
                    id,
                    lease,
                    made_root,
                    folder_locks: folder_locks.into(),
                });
            }
        }
        Err(Error::new(
            ErrorKind::Storage,
            "the lock file cannot be made",
        ))
    }

    /// The stage of another write, if that write is dead.
    pub async fn take_over(&self, id: &str) -> Result<Option<Self>> {
        let lease = Lease::try_take(
            self.root.join(&format!("{PREFIX}{id}.lock"))?,
            Some(&self.lease),
        )
        .await?;
        Ok(lease.map(|lease| Self {
            root: self.root.clone(),
            id: id.to_owned(),
            lease,
            made_root: false,
            folder_locks: Default::default(),
        }))
    }

    pub fn file(&self, number: usize) -> Result<Location> {
        staged_file(&self.root, &self.id, number)
    }

    pub async fn own_files(&self) -> Result<BTreeSet<Path>> {
        Ok(self
            .all_files()
            .await?
            .into_iter()
            .filter(|(id, _)| *id == self.id)
            .map(|(_, path)| path)
            .collect())
    }

    /// A name for something else of this write's that is hidden and temporary.
    pub fn temporary_name(&self, extension: &str) -> String {
        format!("{PREFIX}{}.{extension}", self.id)
    }

    /// The files of all writes, with their ids.
    async fn all_files(&self) -> Result<Vec<(String, Path)>> {
        let objects = self
            .root
            .store
            .list_with_delimiter(Some(&self.root.path))
            .await?
            .objects;
        let id_of = |path: &Path| {
            Some(
                path.filename()?
                    .strip_prefix(PREFIX)?
                    .get(..ID_LENGTH)
                    .filter(|id| is_id(id))?
                    .to_owned(),
            )
        };
        Ok(objects
            .into_iter()
            .filter_map(|object| Some((id_of(&object.location)?, object.location)))
            .collect())
    }

    /// Removes what dead writes have left.
    pub async fn sweep(&self) -> Result<()> {
        let others: BTreeSet<_> = self
            .all_files()
            .await?
            .into_iter()
            .map(|(id, _)| id)
            .filter(|id| *id != self.id)
            .collect();
        for id in others {
            let Some(dead) = self.take_over(&id).await? else {
                continue;
            };
            // It may have died after it wrote its journal, and then its files are still needed.
            match commit::pending(&self.root).await? {
                Some(journal) if journal.id == id => dead.lease.release().await,
                _ => dead.discard().await,
            }
        }
        Ok(())
    }

    /// Removes this write's files. What cannot be removed now is swept by the next write.
    pub async fn discard(self) {
        let files = self.own_files().await.unwrap_or_default().into_iter();
        let own: Vec<_> = files
            .filter(|path| path.extension() != Some("lock"))
            .map(Ok)
            .collect();
        self.root
            .store
            .delete_stream(stream::iter(own).boxed())
            .count()
            .await;
        self.lease.release().await;
        if let Some(path) = self.root.local.filter(|_| self.made_root) {
            std::fs::remove_dir(path).ok();
        }
    }

    /// Gives the one staged file its name, in one step.
    pub async fn publish_file(&self, target: &Location, mode: Mode) -> Result<()> {
        let (Some(staged), Some(path), Some(folder)) =
            (self.file(0)?.local, &target.local, &self.root.local)
        else {
            return Ok(());
        };
        // A link fails if another writer was quicker. Some file systems have none.
        match (mode == Mode::Create).then(|| std::fs::hard_link(&staged, path)) {
            Some(Ok(())) => {}
            Some(Err(_)) if path.exists() => return Err(already_there(target)),
            _ => std::fs::rename(staged, path)?,
        }
        Ok(swap::sync_folder(folder)?)
    }
}

pub(super) fn staged_file(root: &Location, id: &str, number: usize) -> Result<Location> {
    root.join(&format!("{PREFIX}{id}-{number}.staged"))
}

pub(super) fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
