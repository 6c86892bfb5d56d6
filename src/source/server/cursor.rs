//! One read as a stream of raw batches, which resumes after a fault where it can.

use bson::{Bson, Document, Timestamp, doc};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mongodb::options::Hint;
use tracing::info;

use super::failure::{MAX_ATTEMPTS, pause_after};
use super::find::OpenCursor;
use super::{Collection, Find, ReadOptions, whole_number};
use crate::error::{Error, ErrorKind, Result};
use crate::pushdown::all_of;
use crate::raw::id::Id;
use crate::raw::{Batch, Value};

impl Collection {
    /// Reads on one cursor, which fetches a batch each time that the stream is polled.
    pub fn read(&self, find: Find) -> BoxStream<'static, Result<Batch>> {
        let reader = Reader {
            collection: self.clone(),
            find,
            cursor: None,
            delivered: Delivered::Nothing,
            failures: 0,
        };
        stream::try_unfold(reader, |mut reader| async move {
            let batch = reader.next().await?;
            Ok(batch.map(|batch| (batch, reader)))
        })
        .boxed()
    }

    pub async fn read_all(&self, find: Find) -> Result<Vec<Batch>> {
        self.read(find).try_collect().await
    }

    /// Counts exactly the documents that match `filter`.
    ///
    /// The `count` command would answer from metadata, which may be stale or include orphans.
    pub async fn count(&self, filter: Document, at: Option<Timestamp>) -> Result<u64> {
        let mut reading = ReadOptions::clone(&self.reading);
        let filter = all_of([std::mem::take(&mut reading.query), filter]);
        if filter.is_empty() && self.has_id_index {
            reading.hint.get_or_insert(Hint::Keys(doc! { "_id": 1 }));
        }
        let pipeline = reading.pipeline.get_or_insert_default();
        pipeline.push(doc! { "$match": filter });
        pipeline.push(doc! { "$count": "n" });
        let find = Find {
            at,
            ..Find::default()
        };
        let counts = self.with_reading(reading).values_of("n", find).await?;
        Ok(counts.first().and_then(whole_number).unwrap_or(0))
    }

    /// One top-level field of each document that a small read gives. A missing one is null.
    pub(super) async fn values_of(&self, field: &str, find: Find) -> Result<Vec<Bson>> {
        let mut values = Vec::new();
        for batch in self.read_all(find).await? {
            let mut documents = batch.documents()?;
            while let Some(document) = documents.next()? {
                values.push(document.get(field).unwrap_or(Value::NULL).to_bson()?);
            }
        }
        Ok(values)
    }
}

/// The state of one read, across the cursors that it may take.
struct Reader {
    collection: Collection,
    /// What is left to read. The start of its range moves up as batches are delivered.
    find: Find,
    /// `None` before the first fetch and after a fault.
    cursor: Option<OpenCursor>,
    delivered: Delivered,
    /// Faults since a document was last delivered.
    failures: u32,
}

/// What a read has handed on so far, which decides whether it can go on after a fault.
enum Delivered {
    /// It can start again.
    Nothing,
    /// Documents in no known order. It cannot go on.
    Unordered,
    /// Documents in `_id` order, up to and including this one. It can go on from there.
    UpTo(Id),
}

impl Reader {
    /// Fetches the next batch, on a new cursor if the present one is lost.
    async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            let error = match self.fetch().await {
                Err(error) if error.is_transient() => error,
                Err(loss) if loss.has_lost_snapshot() && self.may_leave_snapshot() => {
                    self.leave_snapshot(&loss).await;
                    continue;
                }
                outcome => return outcome,
            };
            self.cursor = None;
            self.failures += 1;
            if let Delivered::Unordered = self.delivered {
                return Err(error.with_kind(ErrorKind::Interrupted).advise(
                    "A scan in _id order could have resumed; set the parallelism option to get one",
                ));
            }
            if self.failures >= MAX_ATTEMPTS {
                return Err(error
                    .with_kind(ErrorKind::Connection)
                    .advise(format!("Gave up after {MAX_ATTEMPTS} attempts")));
            }
            info!(
                collection = self.collection.namespace(),
                failures = self.failures,
                %error,
                "resuming a read on a new cursor"
            );
            pause_after(self.failures).await;
        }
    }

    /// A read in `_id` order can go on at any later time, since no update moves a document in it.
    fn may_leave_snapshot(&self) -> bool {
        let is_in_order =
            self.find.range.is_some() && !matches!(self.delivered, Delivered::Unordered);
        is_in_order && self.find.at.is_some() && self.find.fallback.is_some()
    }

    async fn leave_snapshot(&mut self, loss: &Error) {
        self.find.give_up_snapshot(loss);
        self.cursor = None;
        // A snapshot that was lost before it gave a document would be lost again.
        self.find.at = if self.failures == 0 {
            self.collection.later_snapshot().await
        } else {
            None
        };
        self.failures += 1;
    }

    async fn fetch(&mut self) -> Result<Option<Batch>> {
        let is_new_cursor = self.cursor.is_none();
        let cursor = match &mut self.cursor {
            Some(cursor) => cursor,
            closed => {
                let cursor = OpenCursor::open(&self.collection, self.find.clone()).await?;
                if self.failures > 0 {
                    self.collection.check_unchanged().await?;
                }
                closed.insert(cursor)
            }
        };
        let Some(mut batch) = cursor.next_batch().await? else {
            return Ok(None);
        };
        // A range includes its start, which was delivered before the fault.
        if is_new_cursor && let Delivered::UpTo(last) = &self.delivered {
            let last = last.value();
            batch = batch.filter(|document| document.get("_id") != Some(last))?;
        }
        self.note_delivery(&batch)?;
        Ok(Some(batch))
    }

    /// Records how far the read has come with `batch`.
    fn note_delivery(&mut self, batch: &Batch) -> Result<()> {
        let mut documents = batch.documents()?;
        let Some(mut last) = documents.next()? else {
            return Ok(());
        };
        self.failures = 0;
        self.delivered = Delivered::Unordered;
        let Some(range) = &mut self.find.range else {
            return Ok(());
        };
        while let Some(document) = documents.next()? {
            last = document;
        }
        if let Some(id) = last.get("_id")
            && let Ok(start) = id.to_bson()
        {
            self.delivered = Delivered::UpTo(Id::of(id));
            range.start = start;
        }
        Ok(())
    }
}
