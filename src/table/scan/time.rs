//! The time at which a scan reads.
//!
//! **The rule:** all scans of a statement on one deployment read at one cluster time, which is
//! taken after the statement began. A scan that cannot keep to it says so and goes on, unless its
//! table insists on a snapshot.

use std::sync::Arc;

use bson::Timestamp;

use crate::error::{Error, ErrorKind, Result};
use crate::source::server::{Clock, Collection, ReadOptions, SnapshotFallback};
use crate::source::{Dataset, OpenDataset};
use crate::statement::StatementContext;

/// The time that a scan of a server has been given.
#[derive(Clone)]
pub(crate) struct ReadTime {
    /// With `None`, the scan reads each document as it finds it.
    pub at: Option<Timestamp>,
    clock: Clock,
    /// Losing the snapshot is an error.
    insists: bool,
}

impl ReadTime {
    /// Opens `dataset`, and settles its time in the same round trip. A dump has none.
    pub async fn open(
        dataset: &Dataset,
        statement: &StatementContext,
    ) -> Result<(OpenDataset, Option<Self>)> {
        let Dataset::Server {
            server, reading, ..
        } = dataset
        else {
            return Ok((dataset.open().await?, None));
        };
        let (opened, clock) = tokio::try_join!(dataset.open(), server.clock())?;
        let time = Self::choose(reading, clock, statement).map_err(|error| error.at(dataset))?;
        Ok((opened, Some(time)))
    }

    fn choose(reading: &ReadOptions, clock: Clock, statement: &StatementContext) -> Result<Self> {
        let insists = reading.snapshot == Some(true);
        let wanted = reading.snapshot.unwrap_or(!statement.outlasts_history);
        let at = match (&reading.share, clock.now) {
            (Some(share), _) => share.at,
            (None, Some(now)) if wanted => Some(statement.read_time(&clock.deployment, now)),
            (None, None) if insists => {
                return Err(Error::new(ErrorKind::Server, "the server has no snapshots").advise(
                    "The snapshot option needs a replica set or a sharded cluster of MongoDB 5.0 \
                     or later",
                ));
            }
            (None, _) => None,
        };
        Ok(Self { at, clock, insists })
    }

    /// `collection`, with what its reads must know of the deployment.
    pub fn prepare(&self, collection: &Collection) -> Collection {
        let mut collection = collection.clone();
        Arc::make_mut(&mut collection.reading).is_sharded = self.clock.is_router;
        collection
    }

    /// Waits until `collection` can be read at this time.
    pub async fn await_snapshot(&self, collection: &Collection) -> Result<()> {
        match self.at {
            Some(at) => collection.await_snapshot(at, &self.clock).await,
            None => Ok(()),
        }
    }

    /// Whether the scan has a snapshot, and may go on without it.
    pub fn may_be_left(&self) -> bool {
        self.at.is_some() && !self.insists
    }

    /// What a read does on losing the snapshot: it tells `on_loss` and goes on, or else it fails.
    pub fn fallback(
        &self,
        on_loss: impl Fn(&Error) + Send + Sync + 'static,
    ) -> Option<SnapshotFallback> {
        self.may_be_left()
            .then(|| SnapshotFallback(Arc::new(on_loss)))
    }
}
