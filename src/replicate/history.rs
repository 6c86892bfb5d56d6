//! Makes sure that the source's history is the one that the checkpoint is part of.
//!
//! A server takes any position that its oplog covers, even after it has been rebuilt or restored from a backup.

use bson::Timestamp;
use futures::TryStreamExt;

use super::catalog::{Entry, entries};
use super::checkpoint::Position;
use super::follow::{time_of, token_time};
use super::run::Run;
use crate::error::{Curable, Result, refuse};
use crate::raw::Value;

const AFRESH: &str = "Nothing was changed. To drop what was copied and start afresh, add --restart";

impl Run<'_> {
    /// Also sets the position of a first run.
    pub async fn check_history(&self, now: Timestamp) -> Result<()> {
        let (position, last_event, tracked) = {
            let checkpoint = &mut *self.lease.checkpoint.lock();
            if checkpoint.position.is_none() && !checkpoint.collections.is_empty() {
                refuse!(
                    "the source had no change stream when it was copied, so changes since then are unknown. {AFRESH}"
                );
            }
            let position = checkpoint.position.get_or_insert(Position::At(now)).clone();
            (
                position,
                checkpoint.last_event,
                checkpoint
                    .collections
                    .keys()
                    .cloned()
                    .collect::<std::collections::HashSet<_>>(),
            )
        };
        // Lost history shows before a long copy, and not after it.
        self.watch(position.clone()).await?.try_next().await?;

        if let Some(seen) = last_event {
            match self
                .finds_event(Position::At(seen), seen, |event| time_of(event) == seen)
                .await
            {
                Ok(false) => refuse!(
                    "the source lacks a change that has been replicated, so it was rebuilt or restored from a backup. {AFRESH}"
                ),
                Err(error) if error.curable != Some(Curable::HistoryLost) => return Err(error),
                _ => {}
            }
        }
        let present = entries(&self.plan.source, self.plan.scope.source_database()).await?;
        let all_gone = !tracked.is_empty()
            && !present
                .iter()
                .map(Entry::id)
                .any(|id| tracked.contains(&id));
        let removes = |event: Value<'_>| {
            let verb = event
                .get("operationType")
                .and_then(Value::as_str)
                .unwrap_or_default();
            matches!(
                verb,
                "drop" | "dropDatabase" | "rename" | "invalidate" | "reshardCollection"
            )
        };
        let now = super::catalog::Greeting::of(&self.plan.source)
            .await?
            .now
            .unwrap_or(now);
        if all_gone && !self.finds_event(position, now, removes).await? {
            refuse!(
                "the source has none of the collections that were copied, and never dropped them, so it was rebuilt. {AFRESH}"
            );
        }
        Ok(())
    }

    async fn finds_event(
        &self,
        from: Position,
        until: Timestamp,
        wanted: impl Fn(Value<'_>) -> bool,
    ) -> Result<bool> {
        let mut replies = self.watch(from).await?;
        while let Some(reply) = replies.try_next().await? {
            let events = reply.events.to_vec()?;
            if events.iter().any(|event| wanted(*event)) {
                return Ok(true);
            }
            if events
                .last()
                .map_or(token_time(&reply.token) > Some(until), |last| {
                    time_of(*last) > until
                })
            {
                break;
            }
        }
        Ok(false)
    }
}
