//! Shows other writers that a write is alive, and lets exactly one of them take over from a dead one.
//!
//! On a local disk the lease is a file lock, which ends with its process. On an object store it is an object that is
//! rewritten every few seconds, always on condition that nobody else has rewritten it.

use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use object_store::{Error as StoreError, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::sync::Mutex;

use crate::error::{Error, ErrorKind, Result};
use crate::files::Location;

const HEARTBEAT: Duration = Duration::from_secs(3);
const DEAD_AFTER_SECONDS: i64 = 20;

pub(super) struct Lease {
    marker: Location,
    hold: Hold,
}

enum Hold {
    Lock {
        _file: File,
    },
    Heartbeat {
        version: Arc<Mutex<UpdateVersion>>,
        _task: SpawnedTask<()>,
    },
}

impl Lease {
    /// Takes the lease unless a live writer holds it. `clock` is a lease of ours, whose age tells the store's time.
    pub async fn try_take(marker: Location, clock: Option<&Self>) -> Result<Option<Self>> {
        if let Some(path) = &marker.local {
            let file = File::options()
                .create(true)
                .truncate(false)
                .write(true)
                .open(path)?;
            return match file.try_lock() {
                // Whoever held it until a moment ago may have removed it.
                Ok(()) => Ok(path.exists().then_some(Self {
                    marker,
                    hold: Hold::Lock { _file: file },
                })),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(cause)) => Err(cause.into()),
            };
        }
        let mode = match clock {
            None => PutMode::Create,
            Some(clock) => match marker.store.head(&marker.path).await {
                Err(StoreError::NotFound { .. }) => PutMode::Create,
                Err(cause) => return Err(cause.into()),
                Ok(theirs)
                    if (marker.store.head(&clock.marker.path).await?.last_modified
                        - theirs.last_modified)
                        .num_seconds()
                        < DEAD_AFTER_SECONDS =>
                {
                    return Ok(None);
                }
                Ok(theirs) => PutMode::Update(UpdateVersion {
                    e_tag: theirs.e_tag,
                    version: theirs.version,
                }),
            },
        };
        let holder = uuid::Uuid::new_v4().simple().to_string();
        let Some(version) = beat(&marker, &holder, mode).await? else {
            return Ok(None);
        };
        let version = Arc::new(Mutex::new(version));
        let (place, current) = (marker.clone(), version.clone());
        let task = SpawnedTask::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                renew(&place, &current).await.ok();
            }
        });
        Ok(Some(Self {
            marker,
            hold: Hold::Heartbeat {
                version,
                _task: task,
            },
        }))
    }

    /// Fails if the lease has been taken over. Called before each step that another writer must not see late.
    pub async fn confirm(&self) -> Result<()> {
        match &self.hold {
            Hold::Lock { .. } => Ok(()),
            Hold::Heartbeat { version, .. } => renew(&self.marker, version).await,
        }
    }

    pub async fn release(self) {
        // Holding the version keeps a heartbeat from bringing the marker back.
        let _quiet = if let Hold::Heartbeat { version, .. } = &self.hold {
            Some(version.lock().await)
        } else {
            None
        };
        self.marker.store.delete(&self.marker.path).await.ok();
    }
}

/// The content changes each time, since a store may derive the version from it.
async fn beat(marker: &Location, holder: &str, mode: PutMode) -> Result<Option<UpdateVersion>> {
    match marker
        .store
        .put_opts(&marker.path, holder.to_owned().into(), mode.into())
        .await
    {
        Ok(put) => Ok(Some(put.into())),
        Err(
            StoreError::AlreadyExists { .. }
            | StoreError::Precondition { .. }
            | StoreError::NotFound { .. },
        ) => {
            // A request that is repeated after a lost answer fails on its own first success.
            let Ok(current) = marker.store.get(&marker.path).await else {
                return Ok(None);
            };
            let version = UpdateVersion {
                e_tag: current.meta.e_tag.clone(),
                version: current.meta.version.clone(),
            };
            Ok((current.bytes().await? == holder).then_some(version))
        }
        Err(cause) => Err(cause.into()),
    }
}

async fn renew(marker: &Location, version: &Mutex<UpdateVersion>) -> Result<()> {
    let mut version = version.lock().await;
    let renewed = beat(
        marker,
        &uuid::Uuid::new_v4().simple().to_string(),
        PutMode::Update(version.clone()),
    )
    .await?;
    *version = renewed.ok_or_else(|| {
        Error::new(
            ErrorKind::Storage,
            format!("this write stalled for over {DEAD_AFTER_SECONDS} s, and another writer took it for dead"),
        )
    })?;
    Ok(())
}
