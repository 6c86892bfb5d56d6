//! The live changes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bson::{DateTime, Document, Timestamp, doc};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::Phase;
use super::apply::{Id, Touch};
use super::catalog::id_of_uuid;
use super::checkpoint::Position;
use super::run::Run;
use crate::compute::prefetch;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::Value;
use crate::raw::json::describe;
use crate::source::server::{Changes, requests};

const IDS_PER_READ: usize = 2000;
/// Some changes to a sharded catalog have no event.
const CATALOG_INTERVAL: Duration = Duration::from_secs(60);
const INDEX_RETRY: Duration = Duration::from_secs(1);
/// How long a unique value may stay taken once no change is outstanding that could free it.
const MAX_BLOCKED: Duration = Duration::from_secs(30);
const CAUGHT_UP: Duration = Duration::from_secs(1);

/// What a batch of events comes to.
#[derive(Default)]
struct Touched {
    documents: HashMap<String, HashMap<Id, Touch>>,
    catalog: bool,
    changes: usize,
    /// The cluster time and the wall time of the last event.
    last: Option<(Timestamp, i64)>,
}

impl Run<'_> {
    /// Only the keys are asked for, so no event can pass the size limit.
    pub async fn watch(&self, position: Position) -> Result<BoxStream<'static, Result<Changes>>> {
        let database = self.plan.scope.source_database();
        let mut options =
            doc! { "showExpandedEvents": true, "allChangesForCluster": database.is_none() };
        options.extend(match position {
            Position::At(time) => doc! { "startAtOperationTime": time },
            Position::After(token) => doc! { "startAfter": token },
        });
        let fields = [
            "operationType",
            "ns",
            "to",
            "collectionUUID",
            "documentKey._id",
            "clusterTime",
            "wallTime",
        ];
        let fields: Document = fields
            .into_iter()
            .map(|field| (field.to_owned(), 1.into()))
            .collect();
        self.plan
            .source
            .watch(
                database,
                vec![
                    doc! { "$changeStream": options },
                    doc! { "$project": fields },
                ],
            )
            .await
    }

    /// With `until`, ends once every change up to then has been applied.
    pub async fn follow(&mut self, until: Option<Timestamp>) -> Result<()> {
        let (mut last_look, mut index_blocked) = (Instant::now(), Instant::now());
        // Dropping the database ends its stream.
        loop {
            let Some(position) = self.lease.checkpoint.lock().position.clone() else {
                return Ok(());
            };
            let mut replies = prefetch(self.watch(position).await?).ready_chunks(4);
            while let Some(replies) = replies.next().await {
                let (mut touched, mut token, mut quiet) =
                    (Touched::default(), Document::new(), false);
                for reply in replies {
                    let Changes {
                        events,
                        token: after,
                    } = reply?;
                    let events = events.to_vec()?;
                    events
                        .iter()
                        .try_for_each(|event| self.note(*event, &mut touched))?;
                    (token, quiet) = (after, events.is_empty());
                }
                let lag = |(_, wall): (Timestamp, i64)| {
                    Duration::from_millis((DateTime::now().timestamp_millis() - wall).max(0) as u64)
                };
                let caught_up = quiet || touched.last.map(lag) < Some(CAUGHT_UP);
                self.read_after = self.read_after.max(touched.last.map(|(time, _)| time));

                let retries_index =
                    self.index_fault.is_some() && caught_up && last_look.elapsed() > INDEX_RETRY;
                if touched.catalog || retries_index || last_look.elapsed() > CATALOG_INTERVAL {
                    self.bring_up_to_date(false).await?;
                    last_look = Instant::now();
                }
                self.progress.enter(Phase::Changes);
                self.apply(touched.documents, caught_up).await?;

                let reached = token_time(&token);
                let waiting = {
                    let mut checkpoint = self.lease.checkpoint.lock();
                    checkpoint.position = Some(Position::After(token));
                    checkpoint.last_event =
                        touched.last.map(|(time, _)| time).or(checkpoint.last_event);
                    checkpoint.waiting.len() as u64
                };
                self.progress.update(|report| {
                    report.changes_applied += touched.changes as u64;
                    (report.lag, report.documents_waiting) =
                        (Some(touched.last.map(lag).unwrap_or_default()), waiting);
                });
                match &self.index_fault {
                    Some(fault)
                        if caught_up && index_blocked.elapsed() > MAX_BLOCKED && retries_index =>
                    {
                        return Err(fault.clone());
                    }
                    Some(_) if caught_up => {}
                    _ => index_blocked = Instant::now(),
                }
                // The events of a transaction share their time, and may fill several replies.
                let is_past = |until| {
                    quiet && reached >= Some(until)
                        || touched.last.is_some_and(|(time, _)| time > until)
                };
                if until.is_some_and(is_past) && waiting == 0 && self.index_fault.is_none() {
                    return self.lease.save().await;
                }
            }
        }
    }

    fn note(&self, event: Value<'_>, touched: &mut Touched) -> Result<()> {
        let field = |name| event.get(name).unwrap_or(Value::NULL);
        let time = time_of(event);
        touched.last = Some((
            time,
            event
                .get("wallTime")
                .map_or(i64::from(time.time) * 1000, Value::i64),
        ));

        let selected = |namespace: Value<'_>| {
            let part = |name| namespace.get(name).and_then(Value::as_str);
            part("db").is_some_and(|database| {
                part("coll").is_none_or(|name| self.plan.scope.selects(database, name))
            })
        };
        let collection = event
            .get("collectionUUID")
            .map(Value::binary)
            .transpose()?
            .map(|(_, uuid)| id_of_uuid(uuid));
        let is_known = collection
            .as_ref()
            .is_some_and(|id| self.known.contains_key(id));
        if !is_known && !selected(field("ns")) && !selected(field("to")) {
            return Ok(());
        }
        touched.changes += 1;
        match (
            field("operationType").as_str(),
            field("documentKey").get("_id"),
            collection,
        ) {
            (
                Some(verb @ ("insert" | "update" | "replace" | "delete")),
                Some(id),
                Some(collection),
            ) => {
                let touch = touched
                    .documents
                    .entry(collection)
                    .or_default()
                    .entry(Id::of(id))
                    .or_default();
                touch.deleted |= verb == "delete";
                touch.inserted = (verb == "insert")
                    .then_some(touched.changes)
                    .or(touch.inserted);
                touched.catalog |= !is_known;
            }
            (Some("insert" | "update" | "replace" | "delete"), ..) => {
                return Err(Error::new(
                    ErrorKind::Server,
                    "the source's change events lack the _id or the collection's UUID",
                ));
            }
            _ => touched.catalog = true,
        }
        Ok(())
    }

    async fn apply(
        &mut self,
        mut touched: HashMap<String, HashMap<Id, Touch>>,
        caught_up: bool,
    ) -> Result<()> {
        // They stay in the checkpoint until they are written. One that is refused again is noted anew.
        let (waited, start) = (self.lease.checkpoint.lock().waiting.clone(), Instant::now());
        for (collection, id) in waited.keys() {
            touched
                .entry(collection.clone())
                .or_default()
                .entry(id.clone())
                .or_default();
        }
        let mut work = Vec::new();
        for (collection, touches) in &touched {
            let mut ids: Vec<_> = touches.iter().collect();
            ids.sort_unstable_by_key(|(id, touch)| (touch.inserted, *id));
            let ids: Vec<_> = ids.into_iter().map(|(id, _)| id.value()).collect();
            work.extend(
                self.route(collection)
                    .await?
                    .map(|route| (route, ids, touches)),
            );
        }
        let (run, mut turns) = (&*self, Vec::new());
        for (route, ids, touches) in &work {
            let reads: Vec<_> = requests(ids, IDS_PER_READ).collect();
            let in_order = if route.entry.is_capped() {
                reads.len().max(1)
            } else {
                1
            };
            for reads in reads.chunks(in_order).map(<[_]>::to_vec) {
                turns.push(run.without_eviction(route, async move {
                    for ids in reads {
                        run.refresh(route, ids, |id| {
                            touches.get(id).copied().unwrap_or_default()
                        })
                        .await?;
                    }
                    Ok(())
                }));
            }
        }
        stream::iter(turns)
            .buffer_unordered(self.plan.parallelism)
            .try_collect::<()>()
            .await?;

        let waiting = &mut self.lease.checkpoint.lock().waiting;
        waiting.retain(|_, refused| refused.since >= start);
        for (key, refused) in waiting.iter_mut().filter(|_| caught_up) {
            refused.since = waited
                .get(key)
                .map_or(refused.since, |earlier| earlier.since);
            if refused.since.elapsed() > MAX_BLOCKED {
                let message = format!(
                    "the target keeps refusing _id {}: {}",
                    describe(key.1.value()),
                    refused.cause
                );
                return Err(Error::new(ErrorKind::Server, message)
                    .advise("Remove the document that is in its way"));
            }
        }
        Ok(())
    }
}

pub(super) fn time_of(event: Value<'_>) -> Timestamp {
    let (time, increment) = event.get("clusterTime").unwrap_or(Value::NULL).timestamp();
    Timestamp { time, increment }
}

/// A resume token is hex text that starts with a type byte and the cluster time.
pub(super) fn token_time(token: &Document) -> Option<Timestamp> {
    let number = |digits| u32::from_str_radix(token.get_str("_data").ok()?.get(digits)?, 16).ok();
    Some(Timestamp {
        time: number(2..10)?,
        increment: number(10..18)?,
    })
}
