//! Chooses between one cursor in storage order and several in `_id` order.
//!
//! Reading in `_id` order costs the server about twice the CPU. It pays over a slow link, where one
//! cursor would leave the server idle for every round trip, and for a scan that is too long to
//! start again.

use std::time::Duration;

use bson::{Bson, Document, doc};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tracing::debug;

use super::commands::run_read;
use super::{Collection, Find, IdRange};
use crate::error::Result;
use crate::pushdown::all_of;
use crate::raw::Batch;

/// A collection of this size is read in `_id` order, so that a fault does not restart the scan.
const WORTH_RESUMING_BYTES: u64 = 1 << 30;
/// A collection below this size is read with no regard to the link.
const WORTH_SPLITTING_BYTES: u64 = 64 << 20;
/// A link is slow if a round trip takes this long.
const SLOW_LINK: Duration = Duration::from_millis(3);
/// The most cursors that a scan takes unless the table asks for more.
const MAX_CHOSEN_CURSORS: usize = 4;
/// On a fast link, replies of this size are as quick as full ones of 16 MiB, and hold less memory.
const FAST_LINK_REPLY_BYTES: u64 = 8 << 20;
/// On a slow link a size is asked for because the server's own first reply has only 101 documents,
/// which wastes a round trip.
const SLOW_LINK_REPLY_BYTES: u64 = 12 << 20;
/// DataFusion's default batch size. Replies hold a multiple of it, since one that ends in a short
/// batch makes the decoder shrink its buffers and grow them again.
const BATCH_ROWS: u32 = 8192;
const SAMPLES_PER_RANGE: usize = 64;
const MAX_SAMPLES: usize = 200_000;

impl Collection {
    /// Reads all that `find` matches, in no set order. Also gives the number of cursors.
    pub async fn scan(
        &self,
        mut find: Find,
        must_resume: bool,
    ) -> Result<(BoxStream<'static, Result<Batch>>, usize)> {
        if self.is_large() && find.projection.is_none() {
            find.batch_size = self.documents_per_reply();
        }
        if let Some(share) = &self.reading.share
            && let Some(range) = &share.range
        {
            return Ok((self.read_range(find, range.clone()), 1));
        }
        if let Some(wanted) = self.ranges_wanted(must_resume)
            && self.suits_ranges(&find.filter).await
        {
            let ranges = self.ranges(wanted).await;
            let cursors = ranges.len();
            let reads = ranges
                .into_iter()
                .map(|range| self.read_range(find.clone(), range));
            return Ok((stream::select_all(reads).boxed(), cursors));
        }
        debug!(collection = self.namespace(), "scanning on one cursor");
        Ok((self.read_once(find), 1))
    }

    fn is_large(&self) -> bool {
        self.bytes.unwrap_or(0) >= WORTH_SPLITTING_BYTES
    }

    fn is_on_slow_link(&self) -> bool {
        self.round_trip >= SLOW_LINK
    }

    /// How many whole documents make a reply of the size that suits the link.
    fn documents_per_reply(&self) -> Option<u32> {
        let reply_bytes = if self.is_on_slow_link() {
            SLOW_LINK_REPLY_BYTES
        } else {
            FAST_LINK_REPLY_BYTES
        };
        let fraction = reply_bytes as f64 / self.bytes? as f64;
        let documents = (fraction * self.documents? as f64).ceil().max(1.0) as u32;
        if documents > BATCH_ROWS {
            Some(documents - documents % BATCH_ROWS)
        } else {
            Some(documents)
        }
    }

    /// How many ranges a scan should read, or `None` if storage order is better.
    fn ranges_wanted(&self, must_resume: bool) -> Option<usize> {
        if self.reading.parallelism.is_some() {
            return self.reading.parallelism;
        }
        if self.is_large() && self.is_on_slow_link() {
            return Some(MAX_CHOSEN_CURSORS);
        }
        if must_resume || self.bytes.unwrap_or(0) >= WORTH_RESUMING_BYTES {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            return Some((cores / 2).clamp(1, MAX_CHOSEN_CURSORS));
        }
        None
    }

    /// Whether a read with this filter can be made in ranges.
    ///
    /// Ranges force the `_id` index on the server, which must not displace a better one.
    pub async fn suits_ranges(&self, filter: &Document) -> bool {
        self.has_id_index && self.reading.hint.is_none() && !self.may_use_an_index(filter).await
    }

    /// Reads one range in `_id` order, so that the read can resume after a fault.
    pub fn read_range(&self, mut find: Find, range: IdRange) -> BoxStream<'static, Result<Batch>> {
        // A range never includes its end, and no end lies past MaxKey. So a document with that
        // `_id` takes a read of its own.
        let mut greatest = None;
        if range.end == Bson::MaxKey {
            let is_max_key = doc! { "_id": { "$eq": Bson::MaxKey } };
            greatest = Some(self.read_once(Find {
                filter: all_of([find.filter.clone(), is_max_key]),
                ..find.clone()
            }));
        }
        find.range = Some(range);
        self.read(find)
            .chain(stream::iter(greatest).flatten())
            .boxed()
    }

    /// Asks the server for its plan. If it gives none, an index is assumed.
    async fn may_use_an_index(&self, filter: &Document) -> bool {
        let filter = all_of([self.reading.query.clone(), filter.clone()]);
        if filter.is_empty() {
            return false;
        }
        let explain = doc! {
            "explain": { "find": &self.name, "filter": filter },
            "verbosity": "queryPlanner",
        };
        let Ok(reply) = run_read(&self.database, explain).await else {
            return true;
        };
        let planner = reply.get_document("queryPlanner").ok();
        let plan = planner.and_then(|planner| planner.get("winningPlan"));
        !plan.is_some_and(has_collection_scan)
    }

    /// Cuts the `_id` index into at most `count` ranges of about the same size.
    ///
    /// Any split points give ranges that cover every `_id` once. A poor sample, or one that fails,
    /// only makes them uneven or fewer.
    pub async fn ranges(&self, count: usize) -> Vec<IdRange> {
        let mut ids = Vec::new();
        if count > 1 {
            let size = (count * SAMPLES_PER_RANGE).min(MAX_SAMPLES);
            ids = self.random_ids(size).await.unwrap_or_default();
        }
        let ranges = split_at_ids(ids, count);
        debug!(
            collection = self.namespace(),
            wanted = count,
            ranges = ranges.len(),
            "chose ranges of _id"
        );
        ranges
    }

    /// Distinct `_id` values from all over the collection.
    ///
    /// The server sorts them, so they are in the index's order whatever their types and collation.
    async fn random_ids(&self, size: usize) -> Result<Vec<Bson>> {
        let pipeline = vec![
            doc! { "$sample": { "size": size as i64 } },
            doc! { "$group": { "_id": "$_id" } },
            doc! { "$sort": { "_id": 1 } },
        ];
        self.through(pipeline)
            .values_of("_id", Find::in_one_reply())
            .await
    }
}

/// At most `count` ranges that cover all values, with an equal share of the sorted `ids` in each.
fn split_at_ids(mut ids: Vec<Bson>, count: usize) -> Vec<IdRange> {
    ids.retain(|id| !matches!(id, Bson::MinKey | Bson::MaxKey));
    let step = ids.len().div_ceil(count.max(1)).max(1);
    let points = ids.into_iter().step_by(step).skip(1);
    let mut ranges = Vec::new();
    let mut start = Bson::MinKey;
    for end in points.chain([Bson::MaxKey]) {
        ranges.push(IdRange {
            start,
            end: end.clone(),
        });
        start = end;
    }
    ranges
}

/// Whether any stage of an explained plan reads the whole collection.
fn has_collection_scan(plan: &Bson) -> bool {
    match plan {
        Bson::Document(stage) if stage.get_str("stage").ok() == Some("COLLSCAN") => true,
        Bson::Document(stage) => stage.iter().any(|(key, inner)| {
            !matches!(key.as_str(), "rejectedPlans" | "filter" | "parsedQuery")
                && has_collection_scan(inner)
        }),
        Bson::Array(stages) => stages.iter().any(has_collection_scan),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use bson::bson;

    use super::*;

    #[test]
    fn ranges_meet_and_cover_every_value() {
        for (ids, count, expected) in [
            (0, 4, "MinKey..MaxKey"),
            (2, 4, "MinKey..1 1..MaxKey"),
            (9, 3, "MinKey..3 3..6 6..MaxKey"),
            (9, 1, "MinKey..MaxKey"),
        ] {
            let ids = (0..ids).map(Bson::Int32).chain([Bson::MaxKey]).collect();
            let shown: Vec<_> = split_at_ids(ids, count)
                .iter()
                .map(|range| format!("{}..{}", range.start, range.end))
                .collect();
            assert_eq!(shown.join(" "), expected);
        }
    }

    #[test]
    fn only_a_stage_that_runs_counts_as_a_collection_scan() {
        let scan = doc! { "stage": "COLLSCAN" };
        for (plan, expected) in [
            (bson!({ "shards": [{ "winningPlan": &scan }] }), true),
            (bson!({ "stage": "FETCH", "filter": &scan }), false),
            (bson!({ "shards": [{ "rejectedPlans": [&scan] }] }), false),
        ] {
            assert_eq!(has_collection_scan(&plan), expected, "{plan}");
        }
    }
}
