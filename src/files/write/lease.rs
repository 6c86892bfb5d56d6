//! Shows other writers that a write is alive, and lets exactly one of them take over from a dead
//! one.
//!
//! On a local disk the lease is a file lock, which ends with its process. On an object store it is
//! an object that is rewritten every few seconds, always on condition that nobody else has
//! rewritten it.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use object_store::{Error as StoreError, ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::error::{Error, ErrorKind, Result};
use crate::files::Location;

/// How often a marker on an object store is rewritten.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// A marker that has not been rewritten for this long is that of a dead writer.
const DEAD_AFTER_SECONDS: i64 = 20;

/// The right to work on one stage.
pub(super) struct Lease {
    /// The file or object that other writers look at.
    marker: Location,
    hold: Hold,
}

/// What keeps a lease alive until it is dropped.
enum Hold {
    Lock {
        _file: File,
    },
    Heartbeat {
        /// The version of the marker that this process wrote last.
        version: Arc<Mutex<UpdateVersion>>,
        _task: SpawnedTask<()>,
    },
}

impl Lease {
    /// Takes the lease, unless a live writer holds it.
    ///
    /// `clock` is a lease of ours. The last write of its marker tells the store's time, which may
    /// differ from this machine's. Without one, a marker on an object store is never taken over.
    pub async fn try_take(marker: Location, clock: Option<&Self>) -> Result<Option<Self>> {
        let hold = match &marker.local {
            Some(path) => try_lock(path)?,
            None => try_start_heartbeat(&marker, clock).await?,
        };
        Ok(hold.map(|hold| Self { marker, hold }))
    }

    /// Fails if the lease has been taken over.
    ///
    /// It is called before each step that would do harm if it came after another writer's.
    pub async fn confirm(&self) -> Result<()> {
        match &self.hold {
            Hold::Lock { .. } => Ok(()),
            Hold::Heartbeat { version, .. } => renew(&self.marker, version).await,
        }
    }

    /// Removes the marker. One that cannot be removed is swept by a later write.
    pub async fn release(self) {
        // Holding the version keeps a heartbeat from bringing the marker back.
        let _no_heartbeat = match &self.hold {
            Hold::Heartbeat { version, .. } => Some(version.lock().await),
            Hold::Lock { .. } => None,
        };
        self.marker.store.delete(&self.marker.path).await.ok();
    }
}

fn try_lock(path: &Path) -> Result<Option<Hold>> {
    let file = File::options()
        .create(true)
        .truncate(false)
        .write(true)
        .open(path)?;
    match file.try_lock() {
        Ok(()) if path.exists() => Ok(Some(Hold::Lock { _file: file })),
        // Whoever held it until a moment ago has removed it.
        Ok(()) => Ok(None),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(cause.into()),
    }
}

async fn try_start_heartbeat(marker: &Location, clock: Option<&Lease>) -> Result<Option<Hold>> {
    let Some(condition) = condition_for_taking(marker, clock).await? else {
        return Ok(None);
    };
    let Some(version) = write_marker(marker, condition).await? else {
        return Ok(None);
    };
    let version = Arc::new(Mutex::new(version));
    let task = SpawnedTask::spawn(keep_renewing(marker.clone(), version.clone()));
    Ok(Some(Hold::Heartbeat {
        version,
        _task: task,
    }))
}

/// The condition on which `marker` may be written, or `None` if its writer is alive.
async fn condition_for_taking(marker: &Location, clock: Option<&Lease>) -> Result<Option<PutMode>> {
    let Some(clock) = clock else {
        return Ok(Some(PutMode::Create));
    };
    let theirs = match marker.store.head(&marker.path).await {
        Err(StoreError::NotFound { .. }) => return Ok(Some(PutMode::Create)),
        found => found?,
    };
    let ours = marker.store.head(&clock.marker.path).await?;
    let silence = ours.last_modified - theirs.last_modified;
    if silence.num_seconds() < DEAD_AFTER_SECONDS {
        return Ok(None);
    }
    Ok(Some(PutMode::Update(version_of(&theirs))))
}

async fn keep_renewing(marker: Location, version: Arc<Mutex<UpdateVersion>>) {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        // A lease that is lost is noticed by the next `confirm`.
        renew(&marker, &version).await.ok();
    }
}

async fn renew(marker: &Location, version: &Mutex<UpdateVersion>) -> Result<()> {
    let mut version = version.lock().await;
    let Some(renewed) = write_marker(marker, PutMode::Update(version.clone())).await? else {
        let message = format!(
            "this write stalled for over {DEAD_AFTER_SECONDS} s, and another writer took it for \
             dead"
        );
        return Err(Error::new(ErrorKind::Storage, message));
    };
    *version = renewed;
    Ok(())
}

/// Writes the marker, and gives its new version. `None` if the `condition` does not hold.
async fn write_marker(marker: &Location, condition: PutMode) -> Result<Option<UpdateVersion>> {
    // The content changes each time, since a store may derive the version from it.
    let content = Uuid::new_v4().simple().to_string();
    let put = marker
        .store
        .put_opts(&marker.path, content.clone().into(), condition.into());
    match put.await {
        Ok(written) => return Ok(Some(written.into())),
        Err(
            StoreError::AlreadyExists { .. }
            | StoreError::Precondition { .. }
            | StoreError::NotFound { .. },
        ) => {}
        Err(cause) => return Err(cause.into()),
    }
    // A request that is repeated after a lost answer fails on its own first success.
    let Ok(current) = marker.store.get(&marker.path).await else {
        return Ok(None);
    };
    let version = version_of(&current.meta);
    let is_ours = current.bytes().await? == content;
    Ok(is_ours.then_some(version))
}

fn version_of(object: &ObjectMeta) -> UpdateVersion {
    UpdateVersion {
        e_tag: object.e_tag.clone(),
        version: object.version.clone(),
    }
}
