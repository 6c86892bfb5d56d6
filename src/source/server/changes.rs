//! Reads a change stream.

use std::time::Duration;

use bson::{Document, doc};
use futures::StreamExt;
use futures::stream::BoxStream;
use mongodb::options::CursorType;

use super::Server;
use super::commands::selection;
use super::reply::CursorReply;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::Batch;

/// How long the server holds a request for changes when it has none.
const QUIET_WAIT: Duration = Duration::from_millis(200);
const EVENTS_PER_REPLY: u32 = 20_000;

/// One reply of a change stream.
pub(crate) struct Changes {
    pub events: Batch,
    /// Where to go on after them. It advances when there are no events, too.
    pub token: Document,
}

impl Server {
    /// The changes of one database, or of all. `pipeline` starts with `$changeStream`.
    pub async fn watch(
        &self,
        database: Option<&str>,
        pipeline: Vec<Document>,
    ) -> Result<BoxStream<'static, Result<Changes>>> {
        let database = self.client().await?.database(database.unwrap_or("admin"));
        let command = doc! {
            "aggregate": 1,
            "pipeline": pipeline,
            "cursor": { "batchSize": EVENTS_PER_REPLY as i32 },
        };
        let replies = database
            .run_cursor_command(command)
            .selection_criteria(selection(&database))
            .cursor_type(CursorType::TailableAwait)
            .batch_size(EVENTS_PER_REPLY)
            .max_time(QUIET_WAIT)
            .batch()
            .await
            .map_err(|cause| self.failure(cause))?;
        let changes = replies.map(|reply| {
            let reply = CursorReply::new(reply?);
            let token = reply.field("postBatchResumeToken").ok_or_else(|| {
                Error::new(ErrorKind::Server, "the change stream gave no resume token")
            })?;
            Ok(Changes {
                token: Document::from_reader(token.bytes)?,
                events: reply.batch()?,
            })
        });
        Ok(changes.boxed())
    }
}
