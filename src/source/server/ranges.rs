//! Chooses between one cursor in storage order and several in `_id` order.
//!
//! Reading in `_id` order costs the server about twice the CPU. It pays over a slow link, where one cursor would
//! leave the server idle for every round trip, and for a scan that is too long to start again.

use std::time::Duration;

use bson::{Bson, Document, doc};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::collection::selection;
use super::cursor::IdRange;
use super::{Collection, Find};
use crate::error::Result;
use crate::pushdown::all_of;
use crate::raw::Batch;

const WORTH_RESUMING_BYTES: u64 = 1 << 30;
const WORTH_SPLITTING_BYTES: u64 = 64 << 20;
const SLOW_LINK: Duration = Duration::from_millis(3);
/// On a fast link, replies of this size are as quick as full ones of 16 MiB, and hold less memory.
const FAST_LINK_REPLY_BYTES: u64 = 8 << 20;
/// The server's own first reply has 101 documents, which wastes a round trip.
const SLOW_LINK_REPLY_BYTES: u64 = 12 << 20;
/// DataFusion's default. A reply that ends in a short batch makes the decoder shrink its buffers and grow them again.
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
        let bytes = self.bytes.unwrap_or(0);
        let slow = bytes >= WORTH_SPLITTING_BYTES && self.round_trip >= SLOW_LINK;
        if bytes >= WORTH_SPLITTING_BYTES && find.projection.is_none() {
            let share = if slow {
                SLOW_LINK_REPLY_BYTES
            } else {
                FAST_LINK_REPLY_BYTES
            } as f64
                / bytes as f64;
            let fitting = self
                .documents
                .map(|documents| (share * documents as f64).ceil().max(1.0) as u32);
            find.batch_size = fitting.map(|rows| {
                if rows > BATCH_ROWS {
                    rows - rows % BATCH_ROWS
                } else {
                    rows
                }
            });
        }
        if let Some(range) = self
            .reading
            .share
            .as_ref()
            .and_then(|share| share.range.clone())
        {
            return Ok((self.read_range(find, range), 1));
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let cursors = match self.reading.parallelism {
            Some(cursors) => cursors,
            None if slow => 4,
            None if must_resume || bytes >= WORTH_RESUMING_BYTES => (cores / 2).clamp(1, 4),
            None => return Ok((self.read(find), 1)),
        };
        if !self.suits_ranges(&find.filter).await {
            return Ok((self.read(find), 1));
        }
        let ranges = self.ranges(cursors).await;
        let cursors = ranges.len();
        Ok((
            stream::select_all(
                ranges
                    .into_iter()
                    .map(|range| self.read_range(find.clone(), range)),
            )
            .boxed(),
            cursors,
        ))
    }

    pub async fn suits_ranges(&self, filter: &Document) -> bool {
        self.has_id_index && self.reading.hint.is_none() && !self.uses_an_index(filter).await
    }

    pub fn read_range(&self, find: Find, range: IdRange) -> BoxStream<'static, Result<Batch>> {
        // A range never includes its end, and no end lies past this one value.
        let greatest = (range.end == Bson::MaxKey).then(|| {
            self.read(Find {
                filter: all_of([find.filter.clone(), doc! { "_id": { "$eq": Bson::MaxKey } }]),
                ..find.clone()
            })
        });
        self.read(Find {
            range: Some(range),
            ..find
        })
        .chain(stream::iter(greatest).flatten())
        .boxed()
    }

    /// Ranges force the `_id` index on the server, which must not displace a better one.
    async fn uses_an_index(&self, filter: &Document) -> bool {
        let filter = all_of([self.reading.query.clone(), filter.clone()]);
        if filter.is_empty() {
            return false;
        }
        let explain = doc! { "explain": { "find": &self.name, "filter": filter }, "verbosity": "queryPlanner" };
        let reply = self
            .database
            .run_command(explain)
            .selection_criteria(selection(&self.database))
            .await;
        let plan = reply.ok().and_then(|reply| {
            reply
                .get_document("queryPlanner")
                .ok()?
                .get("winningPlan")
                .cloned()
        });
        !plan.is_some_and(|plan| has_collection_scan(&plan))
    }

    /// The server sorts the split points, so they are in the order of the index whatever their types and collation.
    /// Any points give ranges that cover every `_id` once; a poor sample only makes them uneven.
    pub async fn ranges(&self, count: usize) -> Vec<IdRange> {
        let pipeline = vec![
            doc! { "$sample": { "size": (count * SAMPLES_PER_RANGE).min(MAX_SAMPLES) as i64 } },
            doc! { "$group": { "_id": "$_id" } },
            doc! { "$sort": { "_id": 1 } },
        ];
        let mut ids = if count > 1 {
            self.through(pipeline)
                .values_of("_id", Find::in_one_reply())
                .await
                .unwrap_or_default()
        } else {
            Vec::new()
        };
        ids.retain(|id| !matches!(id, Bson::MinKey | Bson::MaxKey));
        let points: Vec<_> = ids
            .iter()
            .step_by(ids.len().div_ceil(count).max(1))
            .skip(1)
            .cloned()
            .collect();
        let (starts, ends) = (
            [Bson::MinKey].into_iter().chain(points.clone()),
            points.into_iter().chain([Bson::MaxKey]),
        );
        starts
            .zip(ends)
            .map(|(start, end)| IdRange { start, end })
            .collect()
    }
}

fn has_collection_scan(plan: &Bson) -> bool {
    match plan {
        Bson::Document(stage) if stage.get_str("stage").is_ok_and(|name| name == "COLLSCAN") => {
            true
        }
        Bson::Document(stage) => stage.iter().any(|(key, inner)| {
            !matches!(key.as_str(), "rejectedPlans" | "filter" | "parsedQuery")
                && has_collection_scan(inner)
        }),
        Bson::Array(stages) => stages.iter().any(has_collection_scan),
        _ => false,
    }
}
