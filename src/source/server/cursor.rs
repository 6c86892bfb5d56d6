//! One cursor as a stream of raw batches, which resumes where it can.

use std::time::Duration;

use bson::{Bson, Document, Timestamp, doc};
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mongodb::ClientSession;
use mongodb::action::Action;
use mongodb::options::{AggregateOptions, FindOptions, Hint};
use mongodb::raw_batch_cursor::{RawBatch, SessionRawBatchCursor};

use super::Collection;
use super::collection::{selection, whole_number};
use super::failure::{MAX_ATTEMPTS, pause_after};
use crate::error::{Error, ErrorKind, Result};
use crate::pushdown::all_of;
use crate::raw::{Batch, Value};

/// The server keeps a session's cursors until the session has been idle for 30 minutes.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
const CANCEL_GRACE: Duration = Duration::from_secs(1);
const COMMENT: &str = "datafusion-mongodb scan";

/// One read, within the table's own query or pipeline. Plain data.
#[derive(Clone, Debug, Default)]
pub(crate) struct Find {
    pub filter: Document,
    pub projection: Option<Document>,
    pub sort: Option<Document>,
    pub limit: Option<usize>,
    pub batch_size: Option<u32>,
    /// Reads this part of the `_id` index in order, and so can resume.
    pub range: Option<IdRange>,
    pub at: Option<Timestamp>,
    /// For a pinned collection: reads what a majority has, and no state older than this.
    pub after: Option<Timestamp>,
}

impl Find {
    /// As far as one reply holds it.
    pub(super) fn in_one_reply() -> Self {
        Self {
            batch_size: Some(u32::MAX >> 1),
            ..Self::default()
        }
    }
}

/// From `start` up to `end`, in the order of the index, which runs through all BSON types.
#[derive(Clone, Debug, Default)]
pub(crate) struct IdRange {
    pub start: Bson,
    pub end: Bson,
}

struct Open {
    cursor: SessionRawBatchCursor,
    session: ClientSession,
    _keep_alive: SpawnedTask<()>,
}

struct Reader {
    collection: Collection,
    find: Find,
    open: Option<Open>,
    delivered: Option<Delivered>,
    failures: u32,
}

enum Delivered {
    Unordered,
    /// The kind and bytes of the last `_id`.
    UpTo(crate::raw::Kind, Vec<u8>),
}

impl Collection {
    /// Fetches a batch each time it is polled.
    pub fn read(&self, find: Find) -> BoxStream<'static, Result<Batch>> {
        let reader = Reader {
            collection: self.clone(),
            find,
            open: None,
            delivered: None,
            failures: 0,
        };
        stream::try_unfold(reader, |mut reader| async move {
            Ok(reader.next().await?.map(|batch| (batch, reader)))
        })
        .boxed()
    }

    pub async fn read_all(&self, find: Find) -> Result<Vec<Batch>> {
        self.read(find).try_collect().await
    }

    /// The exact count. The `count` command would take it from metadata, which may be stale or include orphans.
    pub async fn count(&self, filter: Document, at: Option<Timestamp>) -> Result<u64> {
        let mut counting = self.clone();
        let mut reading = (*self.reading).clone();
        let filter = all_of([std::mem::take(&mut reading.query), filter]);
        if filter.is_empty() && self.has_id_index {
            reading.hint.get_or_insert(Hint::Keys(doc! { "_id": 1 }));
        }
        reading
            .pipeline
            .get_or_insert_default()
            .extend([doc! { "$match": filter }, doc! { "$count": "n" }]);
        counting.reading = reading.into();
        let counts = counting
            .values_of(
                "n",
                Find {
                    at,
                    ..Find::default()
                },
            )
            .await?;
        Ok(counts.first().and_then(whole_number).unwrap_or(0))
    }

    /// One top-level field of each document that a small read gives.
    pub(super) async fn values_of(&self, field: &str, find: Find) -> Result<Vec<Bson>> {
        let mut values = Vec::new();
        for batch in self.read_all(find).await? {
            let mut documents = batch.documents()?;
            while let Some(document) = documents.next()? {
                values.push(field_of(document, field)?);
            }
        }
        Ok(values)
    }

    /// A cluster time at which several reads can all be made.
    pub async fn snapshot_time(&self) -> Result<Timestamp> {
        let mut session = self
            .database
            .client()
            .start_session()
            .snapshot(true)
            .await?;
        let needs = |error: Error| {
            error.advise("The snapshot option needs a replica set or a sharded cluster")
        };
        let probe = self.database.collection::<Document>(&self.name);
        probe
            .find_one(doc! { "_id": { "$in": [] } })
            .session(&mut session)
            .await
            .map_err(|cause| needs(cause.into()))?;
        session.snapshot_time().ok_or_else(|| {
            needs(Error::new(
                ErrorKind::Server,
                "the server gave no cluster time",
            ))
        })
    }

    /// A cursor can be killed only once its id has come back, so a cancelled read waits a little for that, on its own
    /// task. After that it hangs up, which ends the operation on the server.
    async fn open(&self, find: Find) -> Result<Open> {
        let (collection, (_caller, gone)) = (self.clone(), tokio::sync::oneshot::channel::<()>());
        let given_up = async {
            gone.await.ok();
            tokio::time::sleep(CANCEL_GRACE).await;
        };
        let opening = tokio::spawn(async move {
            tokio::select! {
                open = collection.send(find) => open,
                () = given_up => Err(Error::new(ErrorKind::Interrupted, "cancelled")),
            }
        });
        opening.await?
    }

    async fn send(&self, find: Find) -> Result<Open> {
        let client = self.database.client();
        let mut session = match find.at {
            Some(time) => {
                client
                    .start_session()
                    .snapshot(true)
                    .snapshot_time(time)
                    .await?
            }
            None => client.start_session().causal_consistency(false).await?,
        };
        let collection = self.database.collection::<Document>(&self.name);
        let (reading, limit) = (
            &self.reading,
            find.limit
                .map(|limit| i64::try_from(limit).unwrap_or(i64::MAX)),
        );
        let batch_size = reading.batch_size.or(find.batch_size);
        let cursor = if let Some(pipeline) = &reading.pipeline {
            let filter = Some(find.filter).filter(|filter| !filter.is_empty());
            let stages = [
                ("$match", filter.map(Bson::from)),
                ("$sort", find.sort.map(Bson::from)),
                ("$limit", limit.map(Bson::from)),
                ("$project", find.projection.map(Bson::from)),
            ];
            let stages = pipeline.iter().cloned().chain(
                stages
                    .into_iter()
                    .filter_map(|(name, stage)| Some(doc! { name: stage? })),
            );
            let options = AggregateOptions::builder()
                .batch_size(batch_size)
                .hint(reading.hint.clone())
                .comment(Bson::from(COMMENT))
                .build();
            collection
                .aggregate(stages)
                .with_options(options)
                .session(&mut session)
                .batch()
                .await?
        } else {
            let mut options = FindOptions::builder()
                .projection(find.projection)
                .sort(find.sort)
                .limit(limit)
                .batch_size(batch_size)
                .comment(Bson::from(COMMENT))
                .build();
            options.hint = reading.hint.clone();
            if let Some(range) = find.range {
                (options.min, options.max) = (
                    Some(doc! { "_id": range.start }),
                    Some(doc! { "_id": range.end }),
                );
                (options.hint, options.sort) =
                    (Some(Hint::Keys(doc! { "_id": 1 })), Some(doc! { "_id": 1 }));
            }
            let filter = all_of([reading.query.clone(), find.filter]);
            if let Some(uuid) = &reading.pinned_to {
                // The driver's `find` has no way to say these.
                let mut command =
                    doc! { "find": &self.name, "filter": filter, "collectionUUID": uuid };
                command.extend(find.after.map(|time| {
                    (
                        "readConcern".to_owned(),
                        doc! { "level": "majority", "afterClusterTime": time }.into(),
                    )
                }));
                let parts = [
                    ("projection", options.projection),
                    ("sort", options.sort),
                    ("min", options.min.clone()),
                    ("max", options.max),
                ];
                command.extend(
                    parts
                        .into_iter()
                        .filter_map(|(key, part)| Some((key.to_owned(), part?.into()))),
                );
                command.extend(
                    options
                        .min
                        .map(|_| ("hint".to_owned(), doc! { "_id": 1 }.into())),
                );
                command.extend(
                    batch_size.map(|size| ("batchSize".to_owned(), i64::from(size).into())),
                );
                let command = self
                    .database
                    .run_cursor_command(command)
                    .selection_criteria(selection(&self.database));
                command
                    .optional(batch_size, |command, size| command.batch_size(size))
                    .session(&mut session)
                    .batch()
                    .await?
            } else {
                collection
                    .find(filter)
                    .with_options(options)
                    .session(&mut session)
                    .batch()
                    .await?
            }
        };
        let (admin, refresh) = (
            client.database("admin"),
            doc! { "refreshSessions": [session.id()] },
        );
        let keep_alive = SpawnedTask::spawn(async move {
            loop {
                tokio::time::sleep(KEEP_ALIVE).await;
                admin
                    .run_command(refresh.clone())
                    .selection_criteria(selection(&admin))
                    .await
                    .ok();
            }
        });
        Ok(Open {
            cursor,
            session,
            _keep_alive: keep_alive,
        })
    }
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            let error = match self.fetch().await {
                Ok(batch) => return Ok(batch),
                Err(error) if error.is_transient() => error,
                Err(error) => return Err(error),
            };
            (self.open, self.failures) = (None, self.failures + 1);
            if let Some(Delivered::Unordered) = self.delivered {
                return Err(Error::new(ErrorKind::Interrupted, error).advise(
                    "A scan in _id order could have resumed; set the parallelism option to get one",
                ));
            }
            if self.failures >= MAX_ATTEMPTS {
                return Err(Error::new(ErrorKind::Connection, error)
                    .advise(format!("Gave up after {MAX_ATTEMPTS} attempts")));
            }
            pause_after(self.failures).await;
        }
    }

    async fn fetch(&mut self) -> Result<Option<Batch>> {
        let reopened = self.open.is_none();
        let open = match &mut self.open {
            Some(open) => open,
            closed => {
                let open = self.collection.open(self.find.clone()).await?;
                if self.failures > 0 {
                    self.collection.check_unchanged().await?;
                }
                closed.insert(open)
            }
        };
        let Some(reply) = open.cursor.stream(&mut open.session).try_next().await? else {
            return Ok(None);
        };
        let mut batch = body_of(&bytes_of(reply))?;
        // A range includes its start, which was delivered before the failure.
        if let (true, Some(Delivered::UpTo(kind, bytes))) = (reopened, &self.delivered) {
            batch = batch
                .filter(|document| document.get("_id") != Some(Value { kind: *kind, bytes }))?;
        }
        self.note_position(&batch)?;
        Ok(Some(batch))
    }

    fn note_position(&mut self, batch: &Batch) -> Result<()> {
        let mut documents = batch.documents()?;
        let Some(mut last) = documents.next()? else {
            return Ok(());
        };
        (self.failures, self.delivered) = (0, Some(Delivered::Unordered));
        if let Some(range) = &mut self.find.range {
            while let Some(document) = documents.next()? {
                last = document;
            }
            if let (Some(id), Ok(start)) = (last.get("_id"), field_of(last, "_id")) {
                (self.delivered, range.start) =
                    (Some(Delivered::UpTo(id.kind, id.bytes.to_vec())), start);
            }
        }
        Ok(())
    }
}

fn field_of(document: Value<'_>, name: &str) -> Result<Bson> {
    document.get(name).unwrap_or(Value::NULL).to_bson()
}

/// The reply, without a copy.
pub(super) fn bytes_of(reply: RawBatch) -> Bytes {
    struct Reply(RawBatch);
    impl AsRef<[u8]> for Reply {
        fn as_ref(&self) -> &[u8] {
            self.0.as_raw_document().as_bytes()
        }
    }
    Bytes::from_owner(Reply(reply))
}

/// The array of documents in a reply.
pub(super) fn body_of(reply: &Bytes) -> Result<Batch> {
    let cursor = Value::document(reply).get("cursor");
    let body =
        cursor.and_then(|cursor| cursor.get("firstBatch").or_else(|| cursor.get("nextBatch")));
    Ok(Batch::Array(
        reply.slice_ref(
            body.ok_or_else(|| Error::new(ErrorKind::Server, "the server's reply has no batch"))?
                .bytes,
        ),
    ))
}
