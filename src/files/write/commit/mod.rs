//! Publishes staged files.
//!
//! **The rule:** a write has happened once its journal exists. The journal has one fixed name and
//! is made only if there is none, so it is also the lock that keeps two commits apart. Every step
//! after it can be repeated, so whoever finds the journal of a dead writer finishes it before
//! doing anything else.

mod journal;
mod publish;

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{debug, info};

pub(crate) use self::journal::{Journal, pending};
pub(super) use self::publish::{Change, SUCCESS};
use super::stage::Stage;
use crate::error::{Error, ErrorKind, Result};

/// How long a write waits for the commit of another that is alive.
const PATIENCE: Duration = Duration::from_secs(600);
/// How often it looks meanwhile, on a local disk and on an object store.
const LOCAL_POLL: Duration = Duration::from_millis(10);
const REMOTE_POLL: Duration = Duration::from_millis(250);

/// Publishes the files of `stage` as `journal` lists them, and removes the stage.
///
/// `still_allowed` is run once no other commit can come between it and this one. If it fails,
/// nothing is published.
pub(super) async fn commit(
    stage: Stage,
    journal: Journal,
    still_allowed: impl Future<Output = Result<()>>,
) -> Result<()> {
    let Err(error) = begin(&stage, &journal, still_allowed).await else {
        return conclude(stage, &journal).await;
    };
    // Unless the journal is known to be absent, the staged files must stay.
    match journal.is_pending(&stage.root).await {
        Ok(false) => stage.discard().await,
        Ok(true) | Err(_) => stage.lease.release().await,
    }
    Err(error)
}

/// Waits for a commit that is under way, or finishes one whose writer has died.
pub(super) async fn finish_pending(stage: &Stage) -> Result<()> {
    let root = &stage.root;
    let start = Instant::now();
    let mut has_waited = false;
    while let Some(journal) = pending(root).await? {
        if let Some(dead) = stage.take_over(&journal.id).await? {
            finish_for(dead, &journal).await?;
            continue;
        }
        if start.elapsed() > PATIENCE {
            return Err(Error::new(
                ErrorKind::Storage,
                "another writer has been committing here for ten minutes",
            ));
        }
        if !has_waited {
            info!(table = %root, write = journal.id, "waiting for another writer's commit");
            has_waited = true;
        }
        let is_local = root.local.is_some();
        sleep(if is_local { LOCAL_POLL } else { REMOTE_POLL }).await;
    }
    Ok(())
}

/// Finishes the commit of a writer that has gone, whose stage has been taken over.
async fn finish_for(dead: Stage, journal: &Journal) -> Result<()> {
    // It may have finished by itself, after its journal was read and before its lease was taken.
    if !journal.is_pending(&dead.root).await? {
        dead.discard().await;
        return Ok(());
    }
    info!(table = %dead.root, write = journal.id, "finishing the commit of a writer that died");
    conclude(dead, journal).await
}

/// Writes the journal once there is no other, and takes it back unless it is `still_allowed`.
async fn begin(
    stage: &Stage,
    journal: &Journal,
    still_allowed: impl Future<Output = Result<()>>,
) -> Result<()> {
    loop {
        stage.lease.confirm().await?;
        if journal.try_write(stage).await? {
            break;
        }
        finish_pending(stage).await?;
    }
    debug!(table = %stage.root, write = journal.id, "wrote the commit journal");
    let allowed = still_allowed.await;
    if allowed.is_err() {
        journal::remove(&stage.root).await?;
        debug!(table = %stage.root, write = journal.id, "took the commit journal back");
    }
    allowed
}

/// Does all that follows the journal. After a failure the stage stays, for the next writer.
async fn conclude(stage: Stage, journal: &Journal) -> Result<()> {
    if let Err(error) = apply(&stage, journal).await {
        stage.lease.release().await;
        return Err(error
            .advise("The commit was cut short, and the next write to this table will finish it"));
    }
    info!(table = %stage.root, write = journal.id, "committed");
    stage.discard().await;
    Ok(())
}

async fn apply(stage: &Stage, journal: &Journal) -> Result<()> {
    publish::all_partitions(stage, journal).await?;
    let partitions = journal.partitions.len();
    debug!(table = %stage.root, write = journal.id, partitions, "published the staged files");
    stage.lease.confirm().await?;
    journal::remove(&stage.root).await
}
