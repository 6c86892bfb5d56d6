//! Puts the source's present version of some documents on the target.

use std::collections::HashSet;
use std::time::Instant;

use bson::{Bson, doc};
use futures::TryStreamExt;

use super::checkpoint::Waiting;
use super::lease::KEEP_EMPTY_TIMESTAMPS;
use super::run::{Route, Run};
use crate::error::{Result, refuse};
use crate::raw::json::describe;
use crate::raw::{Kind, Value};
use crate::schema::Path;
use crate::source::server::{Find, REQUEST_DOCUMENTS, Refusal, can_replace, requests};

/// An `_id`, told apart by its bytes: 1, 1.0 and "1" are three.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Id(u8, Vec<u8>);

impl Id {
    pub fn of(value: Value<'_>) -> Self {
        Self(value.kind as u8, value.bytes.to_vec())
    }

    pub fn in_document(document: Value<'_>) -> Self {
        Self::of(document.get("_id").unwrap_or(Value::NULL))
    }

    pub fn from_bson(id: Bson) -> Result<Self> {
        Ok(Self::in_document(Value::document(
            &doc! { "_id": id }.to_vec()?,
        )))
    }

    pub fn value(&self) -> Value<'_> {
        Value {
            kind: Kind::from(self.0).unwrap_or(Kind::Null),
            bytes: &self.1,
        }
    }

    pub fn to_bson(&self) -> Result<Bson> {
        self.value().to_bson()
    }
}

/// What the events of a batch say of one document.
#[derive(Clone, Copy, Default)]
pub(super) struct Touch {
    pub deleted: bool,
    /// The place of its last insert among the events.
    pub inserted: Option<usize>,
}

pub(super) fn with_ids(ids: &[Value<'_>]) -> Result<Find> {
    let ids = ids
        .iter()
        .map(|id| id.to_bson())
        .collect::<Result<Vec<_>>>()?;
    Ok(Find {
        batch_size: Some(ids.len() as u32 + 1),
        filter: doc! { "_id": { "$in": ids } },
        ..Find::default()
    })
}

/// A server that cannot be told otherwise stores the present time in place of one at the top level.
fn refuse_empty_timestamp(route: &Route, document: Value<'_>) -> Result<()> {
    let mut elements = document.elements()?;
    while let Some((key, value)) = elements.next()? {
        if value.kind == Kind::Timestamp && value.timestamp() == (0, 0) && key.bytes != b"_id" {
            refuse!(
                "_id {} of {} holds Timestamp(0, 0), which the target would change; upgrade the target to its latest patch release, or change that value",
                describe(Id::in_document(document).value()),
                route.entry
            );
        }
    }
    Ok(())
}

impl Run<'_> {
    /// Only a delete event deletes. A document that is not found has one still to come.
    pub async fn refresh(
        &self,
        route: &Route,
        ids: &[Value<'_>],
        touch_of: impl Fn(&Id) -> Touch,
    ) -> Result<()> {
        // A capped collection keeps the order of its inserts, so one that is applied again moves to the end again.
        let goes =
            |touch: Touch| touch.deleted || touch.inserted.is_some() && route.entry.is_capped();
        self.delete(
            route,
            ids.iter()
                .copied()
                .filter(|id| goes(touch_of(&Id::of(*id))))
                .collect(),
        )
        .await?;

        let mut batches = route.from.read(Find {
            after: self.read_after,
            ..with_ids(ids)?
        });
        let (mut held, mut seen) = (Vec::new(), HashSet::new());
        loop {
            let next = batches
                .try_next()
                .await
                .map_err(|error| error.at(&route.entry))?;
            let ended = next.is_none();
            held.extend(next);
            if route.entry.is_capped() && !ended {
                continue;
            }
            let mut documents = Vec::new();
            for batch in &held {
                for document in batch.to_vec()? {
                    let id = Id::in_document(document);
                    documents.push((touch_of(&id), document));
                    if let Some(repeated) = seen.replace(id) {
                        self.check_single(route, repeated.value()).await?;
                    }
                }
            }
            documents.sort_by_key(|(touch, _)| touch.inserted);
            let those = |new: bool| {
                let is_new = |touch: &Touch| touch.deleted || touch.inserted.is_some();
                documents
                    .iter()
                    .filter(|(touch, _)| is_new(touch) == new)
                    .map(|(_, document)| *document)
                    .collect::<Vec<_>>()
            };
            self.put(route, &those(true), &those(false)).await?;
            if ended {
                return Ok(());
            }
            held.clear();
        }
    }

    /// The source's evictions arrive as deletes. Documents reach the target in other sizes and at other moments, so its
    /// own would remove others. Lowering the limits again removes nothing.
    pub async fn without_eviction(
        &self,
        route: &Route,
        writes: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        const LARGEST_CAPPED_SIZE: i64 = 1 << 50;
        if !route.entry.is_capped() {
            return writes.await;
        }
        let (database, limits) = (
            self.plan.scope.target_of(&route.entry.database),
            route.entry.changeable_options(),
        );
        self.change(database, doc! { "collMod": &route.entry.name, "cappedSize": LARGEST_CAPPED_SIZE, "cappedMax": 0 })
            .await?;
        writes.await?;
        let restore = doc! { "collMod": &route.entry.name, "cappedSize": limits.get("cappedSize"), "cappedMax": limits.get("cappedMax") };
        self.change(database, restore).await
    }

    /// For an `_id` that one read gave twice, which a document on its way to another shard may also cause.
    pub async fn check_single(&self, route: &Route, id: Value<'_>) -> Result<()> {
        if route
            .from
            .count(doc! { "_id": { "$eq": id.to_bson()? } }, None)
            .await?
            > 1
        {
            refuse!(
                "{} has the _id {} on two shards, and the target can hold only one of them; change one",
                route.entry,
                describe(id)
            );
        }
        Ok(())
    }

    async fn delete(&self, route: &Route, ids: Vec<Value<'_>>) -> Result<()> {
        for ids in requests(&ids, REQUEST_DOCUMENTS) {
            self.lease.held().await?;
            let reply = route
                .to
                .delete(ids.iter().map(|id| id.to_bson()).collect::<Result<_>>()?)
                .await?;
            if let Some(refusal) = reply.refusals.first() {
                return Err(refusal
                    .error()
                    .at(format!("deleting from the copy of {}", route.entry)));
            }
        }
        Ok(())
    }

    /// `new` are likely not on the target yet, and an insert is several times quicker than a replacement.
    ///
    /// A unique value may have moved here from a document whose event is still to come. Then this document is taken
    /// off the target, which also undoes a swap of two values, and waits.
    pub async fn put(&self, route: &Route, new: &[Value<'_>], others: &[Value<'_>]) -> Result<()> {
        if !self.write_options.contains_key(KEEP_EMPTY_TIMESTAMPS) {
            new.iter()
                .chain(others)
                .try_for_each(|document| refuse_empty_timestamp(route, *document))?;
        }
        let (mut others, mut blocked) = (others.to_vec(), Vec::new());
        others.extend(
            self.write(route, new, false)
                .await?
                .into_iter()
                .map(|(document, _)| document),
        );
        let (replaceable, odd): (Vec<_>, Vec<_>) = others
            .into_iter()
            .partition(|document| can_replace(*document));
        blocked.extend(self.write(route, &replaceable, true).await?);
        self.delete(
            route,
            odd.iter()
                .filter_map(|document| document.get("_id"))
                .collect(),
        )
        .await?;
        blocked.extend(self.write(route, &odd, false).await?);

        // They are noted first: only that brings them back if this attempt ends here.
        for (document, refusal) in &blocked {
            let waiting = Waiting {
                since: Instant::now(),
                cause: refusal.message.clone(),
            };
            self.lease
                .checkpoint
                .lock()
                .waiting
                .insert((route.id.clone(), Id::in_document(*document)), waiting);
        }
        self.delete(
            route,
            blocked
                .iter()
                .filter_map(|(document, _)| document.get("_id"))
                .collect(),
        )
        .await
    }

    /// Gives the documents that collide with another.
    async fn write<'d>(
        &self,
        route: &Route,
        documents: &[Value<'d>],
        replace: bool,
    ) -> Result<Vec<(Value<'d>, Refusal)>> {
        let (key, mut collided) = ([Path::field("_id")], Vec::new());
        for request in requests(documents, REQUEST_DOCUMENTS) {
            self.lease.held().await?;
            let reply = if replace {
                route.to.replace(request, &key).await
            } else {
                route.to.insert(request).await
            };
            for refusal in reply
                .map_err(|error| error.at(format!("writing the copy of {}", route.entry)))?
                .refusals
            {
                let document = request.get(refusal.index).copied().unwrap_or(Value::NULL);
                if !refusal.is_duplicate() {
                    let id = describe(Id::in_document(document).value());
                    return Err(refusal
                        .error()
                        .at(format!("writing _id {id} of {}", route.entry)));
                }
                collided.push((document, refusal));
            }
        }
        Ok(collided)
    }
}
