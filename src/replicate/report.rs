//! How far a replication has come.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::info;

/// The most notices that wait to be taken. Older ones are dropped, since nobody may be reading.
const MAX_NOTICES: usize = 1000;

/// What a replication is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Connecting, and making sure that no other replicator runs.
    #[default]
    Starting,
    /// Creating collections and views.
    Schema,
    /// Copying documents.
    Copy,
    /// Building indexes.
    Indexes,
    /// Applying changes.
    Changes,
}

/// The counts of one run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplicationReport {
    /// What it is doing now.
    pub phase: Phase,
    /// Documents that the full copy has written.
    pub documents_copied: u64,
    /// About how many it will write in all.
    pub documents_expected: u64,
    /// Changes that have been applied.
    pub changes_applied: u64,
    /// How old the last applied change was when it reached the target, by this machine's clock.
    /// It is zero when no change is waiting.
    pub lag: Option<Duration>,
    /// Documents that are off the target until a unique value that they need is free.
    pub documents_waiting: u64,
}

/// The report of a replication, which can be read while it runs.
#[derive(Clone, Debug, Default)]
pub struct ReplicationProgress(Arc<Mutex<Shared>>);

/// What all clones of a [`ReplicationProgress`] see.
#[derive(Debug, Default)]
struct Shared {
    report: ReplicationReport,
    notices: Vec<String>,
}

impl ReplicationProgress {
    /// The counts so far.
    pub fn report(&self) -> ReplicationReport {
        self.0.lock().report.clone()
    }

    /// Takes what the user should know and has not been told, such as that a fault is being ridden
    /// out.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().notices)
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut ReplicationReport)) {
        change(&mut self.0.lock().report);
    }

    pub(super) fn enter(&self, phase: Phase) {
        let previous = std::mem::replace(&mut self.0.lock().report.phase, phase);
        if previous != phase {
            info!(?phase, "the replication enters a phase");
        }
    }

    pub(super) fn notice(&self, notice: String) {
        let notices = &mut self.0.lock().notices;
        if notices.len() >= MAX_NOTICES {
            notices.remove(0);
        }
        notices.push(notice);
    }
}
