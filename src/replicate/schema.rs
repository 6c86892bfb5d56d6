//! Makes the target's collections and views those of the source.
//!
//! Collections are told apart by UUID, so a rename differs from a drop and a create whenever it is noticed.

use std::collections::{HashMap, HashSet};

use bson::{Document, doc};

use super::Phase;
use super::catalog::{Entry, Greeting, Sort, comparable, entries};
use super::checkpoint::Tracked;
use super::run::Run;
use crate::error::{Result, refuse};

impl Run<'_> {
    /// The schema, whatever is still to be copied, and the indexes. The first call of all is the initial sync.
    pub async fn bring_up_to_date(&mut self, show_phases: bool) -> Result<()> {
        if show_phases {
            self.progress.enter(Phase::Schema);
        }
        let source =
            self.selected(entries(&self.plan.source, self.plan.scope.source_database()).await?);
        self.read_after = self
            .read_after
            .max(Greeting::of(&self.plan.source).await?.now);
        let target = self.target_entries().await?;
        self.check_obstacles(
            &source,
            &target.values().cloned().collect::<Vec<_>>(),
            self.read_after.is_some(),
        )
        .await?;
        self.known = source
            .iter()
            .map(|entry| (entry.id(), entry.clone()))
            .collect();
        self.routes.clear();

        self.drop_and_rename(&target).await?;
        self.create_missing(&source).await?;
        let (target, mut unbuilt) = (self.target_entries().await?, Vec::new());
        for entry in source.iter().filter(|entry| entry.sort != Sort::View) {
            let copy = self
                .lease
                .checkpoint
                .lock()
                .collections
                .get(&entry.id())
                .and_then(|tracked| target.get(&tracked.target));
            if let Some(copy) = copy {
                self.align_options(entry, copy).await?;
                unbuilt.push((copy, self.drop_stale_indexes(entry, copy).await?));
            }
        }
        self.copy().await?;
        self.index_fault = None;
        for (copy, indexes) in unbuilt
            .into_iter()
            .filter(|(_, indexes)| !indexes.is_empty())
        {
            self.progress.enter(Phase::Indexes);
            self.build_indexes(copy, indexes).await?;
        }
        self.lease.save().await
    }

    async fn target_entries(&self) -> Result<HashMap<String, Entry>> {
        let all = entries(&self.plan.target, self.plan.scope.target_database()).await?;
        Ok(all.into_iter().map(|entry| (entry.id(), entry)).collect())
    }

    /// The name that a source's collection has on the target.
    fn destination(&self, entry: &Entry) -> String {
        format!(
            "{}.{}",
            self.plan.scope.target_of(&entry.database),
            entry.name
        )
    }

    pub async fn change(&self, database: &str, command: Document) -> Result<()> {
        self.lease.held().await?;
        self.plan.target.durably(database, command).await.map(drop)
    }

    async fn drop_entry(&self, entry: &Entry) -> Result<()> {
        self.change(&entry.database, doc! { "drop": &entry.name })
            .await
    }

    /// Refuses, before anything is changed, what cannot be followed and what would destroy other data.
    pub async fn check_obstacles(
        &mut self,
        source: &[Entry],
        target: &[Entry],
        has_changes: bool,
    ) -> Result<()> {
        let copy_only = source.iter().filter(|entry| {
            entry.sort == Sort::TimeSeries || !has_changes && entry.sort != Sort::View
        });
        let names = copy_only
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        let cause = if has_changes {
            "a time series has no change stream"
        } else {
            "a standalone server has no change stream"
        };
        if !names.is_empty() && !self.plan.allow_copy_only {
            refuse!(
                "{names} cannot be followed, since {cause}; add --allow-copy-only for a single copy, or leave them out with --exclude"
            );
        }
        if !names.is_empty() && !std::mem::replace(&mut self.told_of_copy_only, true) {
            self.progress.notice(format!(
                "later changes to {names} are not followed, since {cause}; --restart copies afresh"
            ));
        }

        let ours: HashSet<_> = self
            .lease
            .checkpoint
            .lock()
            .collections
            .values()
            .map(|tracked| tracked.target.clone())
            .collect();
        let wanted: HashMap<_, _> = source
            .iter()
            .map(|entry| (self.destination(entry), entry))
            .collect();
        let mut occupied = Vec::new();
        for other in target
            .iter()
            .filter(|other| !self.plan.replace && !ours.contains(&other.id()))
        {
            let holds_data = match wanted.get(&other.to_string()) {
                None => false,
                Some(entry) if other.sort == Sort::View => {
                    entry.fixed_options() != other.fixed_options()
                }
                Some(_) => {
                    let any = doc! { "find": &other.name, "projection": { "_id": 1 }, "limit": 1 };
                    !self
                        .plan
                        .target
                        .list(&other.database, any)
                        .await?
                        .is_empty()
                }
            };
            occupied.extend(holds_data.then(|| other.to_string()));
        }
        if !occupied.is_empty() {
            occupied.sort_unstable();
            refuse!(
                "the target already holds other data in {}; add --replace to drop it, or leave it out with --exclude",
                occupied.join(", ")
            );
        }
        Ok(())
    }

    /// Drops all that earlier runs have made.
    pub async fn forget_all(&self) -> Result<()> {
        let target = self.target_entries().await?;
        let ours: Vec<_> = self
            .lease
            .checkpoint
            .lock()
            .collections
            .values()
            .filter_map(|tracked| target.get(&tracked.target))
            .collect();
        for entry in ours {
            self.drop_entry(entry).await?;
        }
        *self.lease.checkpoint.lock() = Default::default();
        Ok(())
    }

    async fn drop_and_rename(&self, target: &HashMap<String, Entry>) -> Result<()> {
        let tracked: Vec<_> = (self.lease.checkpoint.lock().collections.iter())
            .map(|(id, tracked)| (id.clone(), target.get(&tracked.target), tracked.is_copied()))
            .collect();
        let mut renames = Vec::new();
        for (id, copy, is_copied) in tracked {
            let still_serves = |(entry, copy): &(&Entry, &Entry)| match entry.sort {
                Sort::View => entry.fixed_options() == copy.fixed_options(),
                _ => is_copied || entry.can_resume(),
            };
            if let Some((entry, copy)) = self.known.get(&id).zip(copy).filter(still_serves) {
                renames.extend(
                    (self.destination(entry) != copy.to_string())
                        .then(|| (copy, self.destination(entry))),
                );
                continue;
            }
            if let Some(copy) = copy {
                self.drop_entry(copy).await?;
            }
            let mut checkpoint = self.lease.checkpoint.lock();
            checkpoint.collections.remove(&id);
            checkpoint
                .waiting
                .retain(|(collection, _), _| *collection != id);
        }
        // Two collections may have exchanged their names, so those in another's way step aside first.
        let mut moves = Vec::new();
        for (copy, to) in &renames {
            let mut from = copy.to_string();
            if renames.iter().any(|(_, wanted)| *wanted == from) {
                let aside = format!("{}.dfmongo-{}", copy.database, copy.id());
                self.change(
                    "admin",
                    doc! { "renameCollection": std::mem::replace(&mut from, aside.clone()), "to": aside },
                )
                .await?;
            }
            moves.push(doc! { "renameCollection": from, "to": to, "dropTarget": true });
        }
        for command in moves {
            self.change("admin", command).await?;
        }
        Ok(())
    }

    /// No document is written before the checkpoint is saved, so what a crash leaves here is empty, and is taken over.
    async fn create_missing(&mut self, source: &[Entry]) -> Result<()> {
        let missing: Vec<_> = source
            .iter()
            .filter(|entry| {
                !self
                    .lease
                    .checkpoint
                    .lock()
                    .collections
                    .contains_key(&entry.id())
            })
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        let by_name = |all: HashMap<String, Entry>| {
            all.into_values()
                .map(|entry| (entry.to_string(), entry))
                .collect::<HashMap<_, _>>()
        };
        let there = by_name(self.target_entries().await?);
        for entry in &missing {
            let database = self.plan.scope.target_of(&entry.database);
            if let Some(other) = there.get(&self.destination(entry)) {
                // An empty one may have been sharded on purpose.
                if !self.plan.replace
                    && other.sort == entry.sort
                    && other.fixed_options() == entry.fixed_options()
                {
                    continue;
                }
                self.drop_entry(other).await?;
            }
            let command = doc! { "create": &entry.name }
                .into_iter()
                .chain(entry.creation_options())
                .collect();
            self.change(database, command)
                .await
                .map_err(|error| error.at(format!("creating {}", self.destination(entry))))?;
        }
        let made = by_name(self.target_entries().await?);
        for entry in missing {
            let ranges = self.plan_copy(entry).await?;
            if let Some(copy) = made.get(&self.destination(entry)) {
                self.lease.checkpoint.lock().collections.insert(
                    entry.id(),
                    Tracked {
                        target: copy.id(),
                        ranges,
                    },
                );
            }
        }
        self.lease.save().await
    }

    async fn align_options(&mut self, entry: &Entry, copy: &Entry) -> Result<()> {
        let (wanted, present) = (entry.changeable_options(), copy.changeable_options());
        let differs = |key: &String| {
            comparable(&doc! { "": wanted.get(key) }) != comparable(&doc! { "": present.get(key) })
        };
        let changes: Document = wanted
            .clone()
            .into_iter()
            .filter(|(key, _)| differs(key))
            .collect();
        if changes.is_empty() {
            return Ok(());
        }
        if changes.contains_key("expireAfterSeconds")
            && copy.options.contains_key("expireAfterSeconds")
        {
            self.copy_again(entry).await?;
        }
        self.change(
            &copy.database,
            doc! { "collMod": &copy.name }
                .into_iter()
                .chain(changes)
                .collect(),
        )
        .await
    }
}
