//! Publishes one partition on a local disk, in one step where the file system allows it.
//!
//! The partition's next state is put together from hard links in a spare folder, and the two folders are exchanged.
//! The spare lies beside the table, out of reach of a glob over it, or inside if that is not possible.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use super::commit::{Change, SUCCESS};
use crate::files::hive::{PARQUET_MAGIC, is_data_name};

/// Keeps a table's folder from being exchanged under a writer whose staged files are in it.
///
/// An unpartitioned table's folder is itself exchanged, so its writers take turns. All others share the lock.
pub(super) async fn lock_folder(folder: &Path, alone: bool) -> io::Result<File> {
    loop {
        fs::create_dir_all(folder)?;
        let file = File::open(folder)?;
        // A file system that cannot lock folders cannot exchange them either.
        let busy = matches!(
            if alone {
                file.try_lock()
            } else {
                file.try_lock_shared()
            },
            Err(TryLockError::WouldBlock)
        );
        if !busy
            && fs::metadata(folder)
                .is_ok_and(|now| file.metadata().is_ok_and(|locked| same_file(&now, &locked)))
        {
            return Ok(file);
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}

fn same_file(a: &fs::Metadata, b: &fs::Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::ino(a) == std::os::unix::fs::MetadataExt::ino(b);
    #[cfg(not(unix))]
    return a.created().ok() == b.created().ok();
}

/// Can be repeated after a crash at any point. Gives the lock of the table's new folder, if that was exchanged.
pub(super) fn publish(root: &Path, spare_name: &str, change: &Change) -> io::Result<Option<File>> {
    let Some(folder) = change.folder.local.as_deref() else {
        return Ok(None);
    };
    // A partition may be a link to a folder elsewhere.
    let folder = &*fs::create_dir_all(folder).and_then(|()| folder.canonicalize())?;
    let spares: Vec<_> = root
        .parent()
        .into_iter()
        .chain((folder != root).then_some(root))
        .map(|parent| parent.join(spare_name))
        .collect();
    let arrived = |name: &String| folder.join(name).exists();
    let mut lock = None;
    // The exchange would take the working directory from under this process.
    let in_use =
        change.shared || std::env::current_dir().is_ok_and(|current| current.starts_with(folder));
    let one_step_anyway = change.added.len() == 1 && change.removed.is_empty();
    if !in_use && !one_step_anyway && !change.added.iter().any(|(_, name)| arrived(name)) {
        for spare in &spares {
            if let Ok(locked) = exchange(folder, spare, change) {
                lock = (folder == root).then_some(locked);
                break;
            }
            remove_if_there(fs::remove_dir_all(spare)).ok();
        }
    }
    // Whatever is left to do: nothing after an exchange, and everything where none is possible.
    for (staged, name) in change.added.iter().filter(|(_, name)| !arrived(name)) {
        fs::rename(staged.local.as_deref().unwrap_or(root), folder.join(name))?;
    }
    for name in &change.removed {
        remove_if_there(fs::remove_file(folder.join(name)))?;
    }
    File::options()
        .create(true)
        .append(true)
        .open(folder.join(SUCCESS))?;
    spares
        .iter()
        .filter(|spare| spare.exists())
        .try_for_each(|spare| clear_spare(spare, folder, change))?;
    Ok(lock)
}

fn exchange(folder: &Path, spare: &Path, change: &Change) -> io::Result<File> {
    remove_if_there(fs::remove_dir_all(spare))?;
    fs::create_dir(spare)?;
    copy_ownership(folder, spare)?;
    let removed: HashSet<_> = change.removed.iter().map(std::ffi::OsStr::new).collect();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() && !removed.contains(&*entry.file_name()) {
            remove_if_there(fs::hard_link(entry.path(), spare.join(entry.file_name())))?;
        }
    }
    for (staged, name) in &change.added {
        fs::hard_link(staged.local.as_deref().unwrap_or(folder), spare.join(name))?;
    }
    File::options()
        .create(true)
        .append(true)
        .open(spare.join(SUCCESS))?;
    let locked = File::open(spare)?;
    locked.sync_all().and_then(|()| locked.lock())?;
    rename(spare, folder, Rename::Exchange).map(|()| locked)
}

/// The spare now holds the partition's old entries. Folders, and files that were made after the links, move back.
fn clear_spare(spare: &Path, folder: &Path, change: &Change) -> io::Result<()> {
    for entry in fs::read_dir(spare)? {
        let entry = entry?;
        let (name, metadata, back) = (
            entry.file_name(),
            entry.metadata()?,
            folder.join(entry.file_name()),
        );
        let is_parquet = || {
            let mut start = [0; 4];
            File::open(entry.path())
                .and_then(|mut file| file.read_exact(&mut start))
                .is_ok()
                && start == PARQUET_MAGIC
        };
        let replaced = change.replaces.as_ref().is_some_and(|extension| {
            !metadata.is_dir()
                && is_data_name(&name.to_string_lossy(), extension).unwrap_or_else(is_parquet)
        });
        if !replaced
            && !fs::symlink_metadata(&back).is_ok_and(|linked| same_file(&linked, &metadata))
        {
            fs::rename(entry.path(), back)?;
        }
    }
    fs::remove_dir_all(spare)
}

fn remove_if_there(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|cause| {
        if cause.kind() == ErrorKind::NotFound {
            Ok(())
        } else {
            Err(cause)
        }
    })
}

fn copy_ownership(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::metadata(from)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, chown};
        // Only root may give a folder away, but a member may set its group.
        chown(to, Some(metadata.uid()), Some(metadata.gid()))
            .or_else(|_| chown(to, None, Some(metadata.gid())))
            .ok();
    }
    fs::set_permissions(to, metadata.permissions())
}

pub(super) fn rename_if_absent(from: &Path, to: &Path) -> io::Result<()> {
    match rename(from, to, Rename::IfAbsent) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => fs::hard_link(from, to),
        renamed => renamed,
    }
}

enum Rename {
    Exchange,
    IfAbsent,
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn rename(from: &Path, to: &Path, how: Rename) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    let flags = match how {
        Rename::Exchange => RenameFlags::EXCHANGE,
        Rename::IfAbsent => RenameFlags::NOREPLACE,
    };
    Ok(renameat_with(CWD, from, CWD, to, flags)?)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn rename(_: &Path, _: &Path, _: Rename) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// Makes a folder's entries survive a power cut.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(folder)?.sync_all()
    } else {
        Ok(())
    }
}

/// Syncs each partition and the folders above it, once.
pub(super) fn sync_all<'a>(
    root: &Path,
    partitions: impl Iterator<Item = &'a str>,
) -> io::Result<()> {
    let folders: BTreeSet<_> = partitions
        .flat_map(|partition| Path::new(partition).ancestors())
        .collect();
    folders
        .into_iter()
        .try_for_each(|folder| sync_folder(&root.join(folder)))
}
