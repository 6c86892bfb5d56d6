//! Makes sure that the source's history is the one that the checkpoint is part of.
//!
//! A server accepts any position that its oplog covers, even after it has been rebuilt or restored
//! from a backup. So a stream that opens is no proof.

use bson::Timestamp;
use futures::TryStreamExt;

use super::hello::Hello;
use super::run::Run;
use crate::error::{Curable, Error, Result};
use crate::source::server::{ChangeEvent, Operation, StreamPosition};

impl Run<'_> {
    /// Refuses a source that lacks the checkpoint's history. A first run gets the position `now`.
    pub async fn check_history(&self, now: Timestamp) -> Result<()> {
        let position = self.position_or(now)?;
        // One reply shows lost history before a long copy, and not after it.
        let database = self.replication.scope.source_database();
        let source = &self.replication.source;
        source
            .watch(database, position.clone())
            .await?
            .try_next()
            .await?;
        self.check_last_event().await?;
        self.check_originals_remain(position, now).await
    }

    /// The checkpoint's position, which is set to `now` if nothing has been copied yet.
    fn position_or(&self, now: Timestamp) -> Result<StreamPosition> {
        let mut checkpoint = self.lease.checkpoint.lock();
        if checkpoint.position.is_none() && !checkpoint.collections.is_empty() {
            return Err(other_history(
                "the source had no change stream when it was copied, \
                 so changes since then are unknown",
            ));
        }
        Ok(checkpoint
            .position
            .get_or_insert(StreamPosition::At(now))
            .clone())
    }

    /// The last event that was replicated must be in the source's oplog, if that reaches so far.
    async fn check_last_event(&self) -> Result<()> {
        let Some(seen) = self.lease.checkpoint.lock().last_event else {
            return Ok(());
        };
        let database = self.replication.scope.source_database();
        let source = &self.replication.source;
        let is_it = |event: ChangeEvent<'_>| event.time() == seen;
        match source
            .has_event(database, StreamPosition::At(seen), seen, is_it)
            .await
        {
            Ok(true) => Ok(()),
            Ok(false) => Err(other_history(
                "the source lacks a change that has been replicated, \
                 so it was rebuilt or restored from a backup",
            )),
            Err(error) if error.curable == Some(Curable::HistoryLost) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// If every original has gone, an event since `position` must say that something was removed.
    async fn check_originals_remain(&self, position: StreamPosition, now: Timestamp) -> Result<()> {
        let on_source = self.replication.list_source().await?;
        let all_are_gone = {
            let checkpoint = self.lease.checkpoint.lock();
            !checkpoint.collections.is_empty()
                && !on_source.iter().any(|each| checkpoint.tracks(&each.id()))
        };
        if !all_are_gone {
            return Ok(());
        }
        let database = self.replication.scope.source_database();
        let source = &self.replication.source;
        // The search must reach past the listing, since a drop may have come just before that.
        let until = Hello::of(source).await?.now.unwrap_or(now);
        let is_removal = |event: ChangeEvent<'_>| event.operation() == Operation::Removal;
        if source
            .has_event(database, position, until, is_removal)
            .await?
        {
            return Ok(());
        }
        Err(other_history(
            "the source has none of the collections that were copied, and never dropped them, \
             so it was rebuilt",
        ))
    }
}

/// The error for a source whose history does not continue the checkpoint.
fn other_history(message: &str) -> Error {
    Error::invalid(format!("{message}. Nothing was changed"))
        .advise("To drop what was copied and start afresh, set Replication::restart")
        .on_command_line("To drop what was copied and start afresh, add --restart")
}
