//! The full copy of a collection's documents, in ranges of `_id` that the checkpoint follows.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tracing::{debug, info};

use super::Phase;
use super::catalog::{CollectionInfo, CollectionType};
use super::run::{Route, Run};
use crate::compute::prefetch;
use crate::error::{Curable, Error, ErrorKind, Result};
use crate::raw::Value;
use crate::raw::id::Id;
use crate::source::server::{Collection, Find, IdRange, REQUEST_BYTES, REQUEST_DOCUMENTS};

/// A collection is not cut into ranges smaller than this.
const MIN_RANGE_BYTES: u64 = 32 << 20;

/// One range that is still to be copied.
struct RangeCopy {
    route: Route,
    /// Its place among the collection's ranges in the checkpoint.
    place: usize,
    range: IdRange,
}

impl Run<'_> {
    /// The ranges in which to copy all of `original`, as the checkpoint holds them.
    pub async fn plan_copy(&self, original: &CollectionInfo) -> Result<Vec<Option<IdRange>>> {
        if original.is_view() {
            return Ok(Vec::new());
        }
        let from = original.open(&self.replication.source).await?;
        let mut count = 1;
        if original.can_resume() {
            let by_size = from.bytes.unwrap_or(0) / MIN_RANGE_BYTES;
            count = (by_size as usize).clamp(1, self.replication.parallelism);
        }
        Ok(from.ranges(count).await.into_iter().map(Some).collect())
    }

    /// Records that all of `original` must be copied again, because its rule of expiry has changed.
    ///
    /// The target expires documents by itself. While it had an older rule than the source, it may
    /// have removed some that the source keeps. Call this before the copy's rule is changed, since
    /// after that a later run could not see the need.
    pub async fn copy_again(&self, original: &CollectionInfo) -> Result<()> {
        if original.kind != CollectionType::Collection {
            return Ok(());
        }
        info!(collection = %original, "copying again, since its rule of expiry has changed");
        let ranges = self.plan_copy(original).await?;
        if let Some(tracked) = self
            .lease
            .checkpoint
            .lock()
            .collections
            .get_mut(&original.id())
        {
            tracked.ranges = ranges;
        }
        self.lease.save().await?;
        if original.can_resume() {
            return Ok(());
        }
        // The order of a capped collection counts, so the next attempt drops the copy first.
        let message = format!("{original} must be copied again");
        Err(Error::new(ErrorKind::Interrupted, message).curable(Curable::CollectionChanged))
    }

    /// Copies every range that the checkpoint has as unfinished.
    pub async fn copy(&mut self) -> Result<()> {
        let mut work = Vec::new();
        let mut expected = self.progress.report().documents_copied;
        for (id, ranges) in self.unfinished_ranges() {
            let Some(route) = self.route(&id).await? else {
                continue;
            };
            expected += self.documents_left(&route).await?;
            for (place, range) in ranges.into_iter().enumerate() {
                if let Some(range) = range {
                    work.push(RangeCopy {
                        route: route.clone(),
                        place,
                        range,
                    });
                }
            }
        }
        if !work.is_empty() {
            self.progress
                .update(|report| report.documents_expected = expected);
            self.progress.enter(Phase::Copy);
        }
        let mut copies = Vec::new();
        for task in &work {
            copies.push(self.without_eviction(&task.route, self.copy_range(task)));
        }
        stream::iter(copies)
            .buffer_unordered(self.replication.parallelism)
            .try_collect::<()>()
            .await?;
        self.lease.save().await
    }

    /// The id and the ranges of each original that is not wholly copied.
    fn unfinished_ranges(&self) -> Vec<(String, Vec<Option<IdRange>>)> {
        let checkpoint = self.lease.checkpoint.lock();
        checkpoint
            .collections
            .iter()
            .filter(|(_, tracked)| !tracked.is_copied())
            .map(|(id, tracked)| (id.clone(), tracked.ranges.clone()))
            .collect()
    }

    /// An estimate of how many more documents the original has than its copy.
    async fn documents_left(&self, route: &Route) -> Result<u64> {
        let database = self.replication.scope.target_of(&route.original.database);
        let target = &self.replication.target;
        let copy = target
            .open_collection(database, &route.original.name, &Arc::default())
            .await?;
        let copied = copy.and_then(|copy| copy.documents).unwrap_or(0);
        Ok(route.from.documents.unwrap_or(0).saturating_sub(copied))
    }

    async fn copy_range(&self, task: &RangeCopy) -> Result<()> {
        let route = &task.route;
        debug!(collection = %route.original, range = task.place, "copying a range");
        let find = Find {
            batch_size: Some(documents_per_request(&route.from)),
            after: self.read_after,
            ..Find::default()
        };
        let in_id_order = route.original.can_resume();
        let mut batches = prefetch(if in_id_order {
            route.from.read_range(find, task.range.clone())
        } else {
            route.from.read(find)
        });
        let mut last_id = None;
        while let Some(batch) = batches.next().await {
            let batch = batch.map_err(|error| error.at(&route.original))?;
            let documents = batch.to_vec()?;
            if in_id_order {
                last_id = self.check_neighbours(route, last_id, &documents).await?;
            }
            self.put(route, &documents, &[]).await?;
            let copied = documents.len() as u64;
            self.progress
                .update(|report| report.documents_copied += copied);
            if let Some(id) = &last_id {
                self.record_left(task, rest_of(&task.range, id)?);
            }
        }
        self.record_left(task, None);
        Ok(())
    }

    /// Looks among `documents`, which are in `_id` order and come after `last_id`, for an `_id`
    /// that is on two shards. Gives the last `_id` so far.
    async fn check_neighbours(
        &self,
        route: &Route,
        last_id: Option<Id>,
        documents: &[Value<'_>],
    ) -> Result<Option<Id>> {
        let mut previous = last_id.as_ref().map(Id::value);
        for document in documents {
            if let Some(id) = document.get("_id") {
                if previous == Some(id) {
                    self.check_single(route, id).await?;
                }
                previous = Some(id);
            }
        }
        Ok(previous.map(Id::of))
    }

    fn record_left(&self, task: &RangeCopy, left: Option<IdRange>) {
        let mut checkpoint = self.lease.checkpoint.lock();
        checkpoint.set_range(&task.route.id, task.place, left);
    }
}

/// The part of `range` from `id` on.
fn rest_of(range: &IdRange, id: &Id) -> Result<Option<IdRange>> {
    let start = id.to_bson()?;
    // No range can start at its own end, which happens only with the `_id` MaxKey.
    if start == range.end {
        return Ok(None);
    }
    let end = range.end.clone();
    Ok(Some(IdRange { start, end }))
}

/// How many documents to read in one reply, so that they will most likely fit one write.
fn documents_per_request(collection: &Collection) -> u32 {
    let average_bytes = match (collection.bytes, collection.documents) {
        (Some(bytes), Some(documents)) if documents > 0 => (bytes / documents).max(1),
        _ => 1,
    };
    let fitting = REQUEST_BYTES * 7 / 8 / average_bytes as usize;
    fitting.clamp(1, REQUEST_DOCUMENTS) as u32
}
