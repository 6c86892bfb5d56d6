//! The full copy.

use futures::{StreamExt, TryStreamExt, stream};

use super::Phase;
use super::apply::Id;
use super::catalog::{Entry, Sort};
use super::run::{Route, Run};
use crate::compute::prefetch;
use crate::error::{Curable, Error, ErrorKind, Result};
use crate::source::server::{Find, IdRange, REQUEST_BYTES, REQUEST_DOCUMENTS};

const RANGE_BYTES: u64 = 32 << 20;

impl Run<'_> {
    pub async fn plan_copy(&mut self, entry: &Entry) -> Result<Vec<Option<IdRange>>> {
        if entry.sort == Sort::View {
            return Ok(Vec::new());
        }
        let from = entry.open(&self.plan.source).await?;
        let count = if entry.can_resume() {
            from.bytes.unwrap_or(0) / RANGE_BYTES
        } else {
            1
        };
        Ok(from
            .ranges((count as usize).clamp(1, self.plan.parallelism))
            .await
            .into_iter()
            .map(Some)
            .collect())
    }

    /// The target expires documents by itself. While it had an older rule than the source, it may have
    /// removed some that the source keeps. This is stored before the rule is changed, which would hide the need.
    pub async fn copy_again(&mut self, entry: &Entry) -> Result<()> {
        if entry.sort != Sort::Collection {
            return Ok(());
        }
        let ranges = self.plan_copy(entry).await?;
        self.lease
            .checkpoint
            .lock()
            .collections
            .entry(entry.id())
            .and_modify(|tracked| tracked.ranges = ranges);
        self.lease.save().await?;
        // The order of a capped collection counts, so the next attempt drops it first.
        let anew = || {
            Error::new(
                ErrorKind::Interrupted,
                format!("{entry} must be copied again"),
            )
            .curable(Curable::CollectionChanged)
        };
        if entry.can_resume() {
            Ok(())
        } else {
            Err(anew())
        }
    }

    pub async fn copy(&mut self) -> Result<()> {
        let unfinished: Vec<_> = (self.lease.checkpoint.lock().collections.iter())
            .filter(|(_, tracked)| !tracked.is_copied())
            .map(|(id, tracked)| (id.clone(), tracked.ranges.clone()))
            .collect();
        let (mut work, mut expected) = (Vec::new(), self.progress.report().documents_copied);
        for (id, ranges) in unfinished {
            let Some(route) = self.route(&id).await? else {
                continue;
            };
            let there = self
                .plan
                .target
                .describe(
                    self.plan.scope.target_of(&route.entry.database),
                    &route.entry.name,
                    &Default::default(),
                )
                .await?;
            expected += route
                .from
                .documents
                .unwrap_or(0)
                .saturating_sub(there.and_then(|copy| copy.documents).unwrap_or(0));
            work.extend(
                ranges
                    .into_iter()
                    .enumerate()
                    .filter_map(|(place, range)| Some((route.clone(), place, range?))),
            );
        }
        if !work.is_empty() {
            self.progress.update(|report| {
                (report.phase, report.documents_expected) = (Phase::Copy, expected)
            });
        }
        let copies: Vec<_> = work
            .iter()
            .map(|(route, place, range)| {
                self.without_eviction(route, self.copy_range(route, *place, range.clone()))
            })
            .collect();
        stream::iter(copies)
            .buffer_unordered(self.plan.parallelism)
            .try_collect::<()>()
            .await?;
        self.lease.save().await
    }

    async fn copy_range(&self, route: &Route, place: usize, mut range: IdRange) -> Result<()> {
        let average = route
            .from
            .bytes
            .zip(route.from.documents)
            .and_then(|(bytes, documents)| bytes.checked_div(documents));
        let per_reply = (REQUEST_BYTES * 7 / 8 / average.unwrap_or(1).max(1) as usize)
            .clamp(1, REQUEST_DOCUMENTS);
        let find = Find {
            batch_size: Some(per_reply as u32),
            after: self.read_after,
            ..Find::default()
        };
        let in_ranges = route.entry.can_resume();
        let mut batches = prefetch(if in_ranges {
            route.from.read_range(find, range.clone())
        } else {
            route.from.read(find)
        });
        let record = |left: Option<IdRange>| {
            self.lease
                .checkpoint
                .lock()
                .collections
                .entry(route.id.clone())
                .and_modify(|tracked| tracked.ranges[place] = left);
        };
        let mut last: Option<Id> = None;
        while let Some(batch) = batches
            .try_next()
            .await
            .map_err(|error| error.at(&route.entry))?
        {
            let documents = batch.to_vec()?;
            let ids = || {
                documents
                    .iter()
                    .filter_map(|document| document.get("_id"))
                    .filter(|_| in_ranges)
            };
            let pairs = last
                .iter()
                .map(Id::value)
                .chain(ids())
                .zip(ids().skip(usize::from(last.is_none())));
            for id in pairs
                .filter(|(before, id)| before == id)
                .map(|(_, id)| id)
                .collect::<Vec<_>>()
            {
                self.check_single(route, id).await?;
            }
            self.put(route, &documents, &[]).await?;
            self.progress
                .update(|report| report.documents_copied += documents.len() as u64);
            if let Some(id) = ids().next_back().map(Id::of) {
                range.start = id.to_bson()?;
                // No range can start at its own end, which only the `_id` MaxKey is.
                record((range.start != range.end).then(|| range.clone()));
                last = Some(id);
            }
        }
        record(None);
        Ok(())
    }
}
