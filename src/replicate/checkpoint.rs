//! What a replication has done, as it is stored on the target. Everything in it has been acknowledged by a majority.

use std::collections::BTreeMap;
use std::time::Instant;

use bson::{Bson, Document, Timestamp, doc};

use super::apply::Id;
use crate::error::{Result, refuse};
use crate::source::server::IdRange;

pub(super) const VERSION: i32 = 1;

#[derive(Default)]
pub(super) struct Checkpoint {
    /// The source and the selection that it is of.
    pub origin: Document,
    pub position: Option<Position>,
    /// The time of an event that has been seen, by which to know the source's history again.
    pub last_event: Option<Timestamp>,
    /// By the id of the source's collection.
    pub collections: BTreeMap<String, Tracked>,
    /// Documents that a unique index keeps off the target, by collection and `_id`.
    pub waiting: BTreeMap<(String, Id), Waiting>,
}

#[derive(Clone)]
pub(super) enum Position {
    At(Timestamp),
    After(Document),
}

pub(super) struct Tracked {
    /// The id of the target's collection.
    pub target: String,
    /// What is still to be copied. `None` marks a range that is done, so that the others keep their places.
    pub ranges: Vec<Option<IdRange>>,
}

#[derive(Clone)]
pub(super) struct Waiting {
    pub since: Instant,
    pub cause: String,
}

impl Tracked {
    pub fn is_copied(&self) -> bool {
        self.ranges.iter().all(Option::is_none)
    }
}

impl Checkpoint {
    pub fn read(stored: &Document) -> Result<Self> {
        if stored.get_i32("version").ok() != Some(VERSION) {
            refuse!(
                "the checkpoint on the target is not of version {VERSION}; go on with the release that wrote it"
            );
        }
        let documents = |parent: &Document, key| {
            parent
                .get_array(key)
                .into_iter()
                .flatten()
                .filter_map(Bson::as_document)
                .cloned()
                .collect::<Vec<_>>()
        };
        let value = |parent: &Document, key| parent.get(key).cloned().unwrap_or_default();
        let tracked = |entry: &Document| {
            let range = |range: &Document| {
                Some(IdRange {
                    start: value(range, "start"),
                    end: value(range, "end"),
                })
            };
            let (target, ranges) = (
                entry.get_str("target")?.to_owned(),
                documents(entry, "ranges").iter().map(range).collect(),
            );
            Ok((
                entry.get_str("source")?.to_owned(),
                Tracked { target, ranges },
            ))
        };
        let waiting = |entry: &Document| {
            let key = (
                entry.get_str("collection")?.to_owned(),
                Id::from_bson(value(entry, "id"))?,
            );
            Ok((
                key,
                Waiting {
                    since: Instant::now(),
                    cause: String::new(),
                },
            ))
        };
        Ok(Self {
            origin: stored.get_document("origin").cloned().unwrap_or_default(),
            last_event: stored.get_timestamp("lastEvent").ok(),
            position: match stored.get("position") {
                Some(Bson::Timestamp(time)) => Some(Position::At(*time)),
                Some(Bson::Document(token)) => Some(Position::After(token.clone())),
                _ => None,
            },
            collections: documents(stored, "collections")
                .iter()
                .map(tracked)
                .collect::<Result<_>>()?,
            waiting: documents(stored, "waiting")
                .iter()
                .map(waiting)
                .collect::<Result<_>>()?,
        })
    }

    /// Its fields. While too many documents wait to be listed, the stored position stays behind them instead.
    pub fn fields(&self) -> Result<Document> {
        const MAX_WAITING_BYTES: usize = 4 << 20;
        let tracked = |(source, tracked): (&String, &Tracked)| {
            let ranges = tracked
                .ranges
                .iter()
                .flatten()
                .map(|range| doc! { "start": &range.start, "end": &range.end });
            doc! { "source": source, "target": &tracked.target, "ranges": ranges.collect::<Vec<_>>() }
        };
        let mut fields = doc! { "origin": &self.origin, "collections": self.collections.iter().map(tracked).collect::<Vec<_>>() };
        if self
            .waiting
            .keys()
            .map(|(_, id)| id.value().bytes.len() + 80)
            .sum::<usize>()
            <= MAX_WAITING_BYTES
        {
            let waiting = self
                .waiting
                .keys()
                .map(|(collection, id)| Ok(doc! { "collection": collection, "id": id.to_bson()? }));
            let position = self.position.clone().map(|position| match position {
                Position::At(time) => Bson::from(time),
                Position::After(token) => token.into(),
            });
            fields.extend(doc! { "position": position, "lastEvent": self.last_event, "waiting": waiting.collect::<Result<Vec<_>>>()? });
        }
        Ok(fields)
    }
}
