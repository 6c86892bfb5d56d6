//! Bare commands, which go to the primary.

use std::time::Duration;

use bson::{Document, doc};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use mongodb::options::CursorType;

use super::Server;
use super::cursor::{body_of, bytes_of};
use super::write::check_write_concern;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Batch, Value};

/// How long the server holds a request for changes when it has none.
const QUIET_WAIT: Duration = Duration::from_millis(200);
const EVENTS_PER_REPLY: u32 = 20_000;

/// One reply of a change stream.
pub(crate) struct Changes {
    pub events: Batch,
    /// Where to go on after them. It advances when there are no events, too.
    pub token: Document,
}

/// With no time limit, a set that has lost its majority would hang a write in silence.
pub(crate) fn majority() -> Document {
    doc! { "w": "majority", "wtimeout": 30_000 }
}

impl Server {
    pub async fn command(&self, database: &str, command: Document) -> Result<Document> {
        let reply = self
            .client()
            .await?
            .database(database)
            .run_command(command)
            .await
            .map_err(|cause| self.failure(cause))?;
        check_write_concern(&reply).map(|()| reply)
    }

    /// Returns once no election can undo it.
    pub async fn durably(&self, database: &str, mut command: Document) -> Result<Document> {
        command.insert("writeConcern", majority());
        self.command(database, command).await
    }

    /// All that a command's cursor gives.
    pub async fn list(&self, database: &str, command: Document) -> Result<Vec<Document>> {
        let database = self.client().await?.database(database);
        async {
            database
                .run_cursor_command(command)
                .await?
                .try_collect()
                .await
        }
        .await
        .map_err(|cause| self.failure(cause))
    }

    /// The changes of one database, or of all. `pipeline` starts with `$changeStream`.
    pub async fn watch(
        &self,
        database: Option<&str>,
        pipeline: Vec<Document>,
    ) -> Result<BoxStream<'static, Result<Changes>>> {
        let database = self.client().await?.database(database.unwrap_or("admin"));
        let replies = database
            .run_cursor_command(
                doc! { "aggregate": 1, "pipeline": pipeline, "cursor": { "batchSize": EVENTS_PER_REPLY as i32 } },
            )
            .selection_criteria(super::collection::selection(&database))
            .cursor_type(CursorType::TailableAwait)
            .batch_size(EVENTS_PER_REPLY)
            .max_time(QUIET_WAIT)
            .batch()
            .await
            .map_err(|cause| self.failure(cause))?;
        let changes = replies.map(|reply| {
            let reply = bytes_of(reply?);
            let token = Value::document(&reply)
                .get("cursor")
                .and_then(|cursor| cursor.get("postBatchResumeToken"));
            let token = token.ok_or_else(|| {
                Error::new(ErrorKind::Server, "the change stream gave no resume token")
            })?;
            Ok(Changes {
                token: Document::from_reader(token.bytes)?,
                events: body_of(&reply)?,
            })
        });
        Ok(changes.boxed())
    }
}
