//! What a run refuses, before it changes anything on the target.

use std::collections::{HashMap, HashSet};

use bson::{Document, doc};

use super::Replication;
use super::catalog::{CollectionInfo, CollectionType};
use super::hello::Hello;
use super::run::Run;
use super::scope::Scope;
use crate::error::{Error, ErrorKind, Result, refuse};

impl Replication {
    /// Refuses a source that is the target itself, or too old. Gives the source's [`Hello`].
    pub(super) async fn check_sides(&self) -> Result<Hello> {
        let (source, target) = tokio::try_join!(Hello::of(&self.source), Hello::of(&self.target))?;
        let (on_source, on_target) = tokio::try_join!(self.list_source(), self.list_target())?;
        if source.is_same_process(&target)
            && self.scope.source_database() == self.scope.target_database()
        {
            refuse!(
                "the source and the target are the same",
                advice = "give two different databases or servers"
            );
        }
        // Two members or routers of one deployment are different processes.
        let uuids: HashSet<_> = on_source
            .iter()
            .filter(|each| each.has_uuid())
            .map(CollectionInfo::id)
            .collect();
        if let Some(shared) = on_target.iter().find(|each| uuids.contains(&each.id())) {
            refuse!(
                "the source and the target are the same, since {shared} has one UUID on both",
                advice =
                    "if the target is a copy of the source's files, drop its collections first"
            );
        }
        Ok(source)
    }

    /// Refuses an included name that is not among `all`, and patterns that select nothing.
    ///
    /// Either is more likely a slip than a collection that is still to come.
    pub(super) fn check_selection(&self, all: &[CollectionInfo]) -> Result<()> {
        let not_found = |message: &str| Error::new(ErrorKind::NotFound, message);
        let scope = &self.scope;
        let names: Vec<_> = all
            .iter()
            .map(|each| scope.name_of(&each.database, &each.name))
            .collect();
        for name in &scope.include {
            if !name.contains('*') && !names.contains(name) {
                let message = format!("the source has no collection {name}");
                return Err(not_found(&message).suggest(name, &names));
            }
        }
        if all.is_empty() {
            let message = format!("{} has no collections", self.source);
            return Err(not_found(&message).advise("check the name of the database"));
        }
        if !all
            .iter()
            .any(|each| scope.selects(&each.database, &each.name))
        {
            return Err(not_found(
                "the patterns select none of the source's collections",
            ));
        }
        Ok(())
    }
}

/// What a checkpoint stores to say which source and which collections it is of.
pub(super) fn origin_of(scope: &Scope, source: &Hello) -> Document {
    doc! {
        "database": scope.source_database(),
        "include": Vec::from_iter(scope.include.iter().cloned()),
        "exclude": Vec::from_iter(scope.exclude.iter().cloned()),
        "hosts": &source.hosts,
    }
}

impl Run<'_> {
    /// Refuses a stored checkpoint that is not of this `origin`.
    ///
    /// With one of another source, the run would drop the copies that it lists as gone.
    pub fn check_origin(
        &self,
        origin: &Document,
        source: &Hello,
        on_source: &[CollectionInfo],
    ) -> Result<()> {
        let checkpoint = self.lease.checkpoint.lock();
        let stored = &checkpoint.origin;
        let differs = |key| stored.get(key) != origin.get(key);
        let shares_a_host = stored
            .get_array("hosts")
            .is_ok_and(|hosts| hosts.iter().any(|host| source.hosts.contains(host)));
        let shares_a_collection = on_source
            .iter()
            .any(|each| each.has_uuid() && checkpoint.tracks(&each.id()));
        if differs("database") || !(shares_a_host || shares_a_collection) {
            return Err(
                Error::invalid("the target's checkpoint is of another source")
                    .advise(
                        "to drop what that one copied and start afresh, set Replication::restart",
                    )
                    .on_command_line(
                        "to drop what that one copied and start afresh, add --restart",
                    ),
            );
        }
        if differs("include") || differs("exclude") {
            let shown = |key| stored.get(key).map(ToString::to_string).unwrap_or_default();
            let message = format!(
                "the target's checkpoint is of other collections (include {}, exclude {})",
                shown("include"),
                shown("exclude")
            );
            return Err(Error::invalid(message)
                .advise("give the same, or start afresh with Replication::restart")
                .on_command_line("give the same, or start afresh with --restart"));
        }
        Ok(())
    }

    /// Refuses originals whose changes cannot be followed, unless a single copy is allowed.
    pub fn check_followable(
        &mut self,
        originals: &[CollectionInfo],
        has_change_stream: bool,
    ) -> Result<()> {
        let is_copy_only = |original: &&CollectionInfo| match original.kind {
            CollectionType::Collection => !has_change_stream,
            CollectionType::TimeSeries => true,
            CollectionType::View => false,
        };
        let copy_only = originals.iter().filter(is_copy_only);
        let names: Vec<_> = copy_only.map(ToString::to_string).collect();
        if names.is_empty() {
            return Ok(());
        }
        let names = names.join(", ");
        let cause = if has_change_stream {
            "a time series has no change stream"
        } else {
            "a standalone server has no change stream"
        };
        if !self.replication.allow_copy_only {
            return Err(
                Error::invalid(format!("{names} cannot be followed, since {cause}"))
                    .advise(
                        "set Replication::allow_copy_only for a single copy, \
                     or leave them out with Replication::exclude",
                    )
                    .on_command_line(
                        "add --allow-copy-only for a single copy, or leave them out with --exclude",
                    ),
            );
        }
        if !self.told_of_copy_only {
            self.told_of_copy_only = true;
            self.progress.notice(format!(
                "later changes to {names} are not followed, since {cause}; \
                 a run with the restart option copies afresh"
            ));
        }
        Ok(())
    }

    /// Refuses to make a copy where that would destroy other data, unless that may be replaced.
    pub async fn check_names_are_free(
        &self,
        originals: &[CollectionInfo],
        on_target: &[CollectionInfo],
    ) -> Result<()> {
        if self.replication.replace {
            return Ok(());
        }
        let copy_ids: HashSet<_> = self
            .lease
            .checkpoint
            .lock()
            .copy_ids()
            .into_iter()
            .collect();
        let wanted: HashMap<_, _> = originals
            .iter()
            .map(|original| (self.replication.copy_name(original), original))
            .collect();
        let mut occupied = Vec::new();
        for other in on_target {
            let name = other.to_string();
            if !copy_ids.contains(&other.id())
                && let Some(original) = wanted.get(&name)
                && self.holds_other_data(other, original).await?
            {
                occupied.push(name);
            }
        }
        if occupied.is_empty() {
            return Ok(());
        }
        occupied.sort_unstable();
        let message = format!(
            "the target already holds other data in {}",
            occupied.join(", ")
        );
        Err(Error::invalid(message)
            .advise(
                "set Replication::replace to drop it, \
                 or leave it out with Replication::exclude",
            )
            .on_command_line("add --replace to drop it, or leave it out with --exclude"))
    }

    /// Whether anything would be lost if `other`, on the target, made way for a copy of `original`.
    async fn holds_other_data(
        &self,
        other: &CollectionInfo,
        original: &CollectionInfo,
    ) -> Result<bool> {
        if other.is_view() {
            return Ok(original.fixed_options() != other.fixed_options());
        }
        let find_one = doc! { "find": &other.name, "projection": { "_id": 1 }, "limit": 1 };
        let found = self
            .replication
            .target
            .list(&other.database, find_one)
            .await?;
        Ok(!found.is_empty())
    }
}
