//! Makes the target's collections and views those of the source.
//!
//! Collections are told apart by UUID. So a rename differs from a drop and a create, however late
//! it is noticed.

use std::collections::HashMap;

use bson::{Document, doc};

use super::Phase;
use super::catalog::{CollectionInfo, comparable};
use super::checkpoint::{Checkpoint, Tracked};
use super::hello::Hello;
use super::run::Run;
use crate::error::Result;

/// A copy whose original has another name.
struct Rename<'a> {
    copy: &'a CollectionInfo,
    /// The `database.collection` that the copy is to have.
    to: String,
}

/// The indexes that a copy lacks.
struct MissingIndexes {
    copy: CollectionInfo,
    specs: Vec<Document>,
}

impl Run<'_> {
    /// Looks at the source's catalog, and gives the target its schema, whatever is still to be
    /// copied, and its indexes. The first call of all is the initial sync.
    pub async fn bring_up_to_date(&mut self) -> Result<()> {
        let replication = self.replication;
        let originals = replication.selected(replication.list_source().await?);
        let now = Hello::of(&replication.source).await?.now;
        self.read_after = self.read_after.max(now);
        let on_target = replication.list_target().await?;
        self.check_followable(&originals, self.read_after.is_some())?;
        self.check_names_are_free(&originals, &on_target).await?;
        self.originals = by_id(originals.clone());
        self.routes.clear();

        self.drop_and_rename(&by_id(on_target)).await?;
        self.create_missing(&originals).await?;
        let missing_indexes = self.align_copies(&originals).await?;
        self.copy().await?;
        self.index_fault = None;
        for missing in missing_indexes {
            self.progress.enter(Phase::Indexes);
            self.build_indexes(&missing.copy, missing.specs).await?;
        }
        self.lease.save().await
    }

    /// Drops all that earlier runs have made, and empties the checkpoint.
    pub async fn drop_all_copies(&self) -> Result<()> {
        let on_target = by_id(self.replication.list_target().await?);
        let copy_ids = self.lease.checkpoint.lock().copy_ids();
        for id in copy_ids {
            if let Some(copy) = on_target.get(&id) {
                self.drop_from_target(copy).await?;
            }
        }
        *self.lease.checkpoint.lock() = Checkpoint::default();
        Ok(())
    }

    async fn drop_from_target(&self, collection: &CollectionInfo) -> Result<()> {
        let command = doc! { "drop": &collection.name };
        self.change_catalog(&collection.database, command).await
    }

    /// Drops and forgets the copies that no longer serve, and gives the others their right names.
    async fn drop_and_rename(&self, on_target: &HashMap<String, CollectionInfo>) -> Result<()> {
        let ids: Vec<_> = self
            .lease
            .checkpoint
            .lock()
            .collections
            .keys()
            .cloned()
            .collect();
        let mut renames = Vec::new();
        for id in ids {
            let copy = self.copy_of(&id, on_target);
            if let Some(copy) = copy {
                if let Some(original) = self.originals.get(&id)
                    && self.still_serves(copy, original)
                {
                    let to = self.replication.copy_name(original);
                    if to != copy.to_string() {
                        renames.push(Rename { copy, to });
                    }
                    continue;
                }
                self.drop_from_target(copy).await?;
            }
            self.lease.checkpoint.lock().forget(&id);
        }
        self.rename_all(&renames).await
    }

    /// The copy that the checkpoint has for an original, if it is still among those `on_target`.
    fn copy_of<'t>(
        &self,
        original_id: &str,
        on_target: &'t HashMap<String, CollectionInfo>,
    ) -> Option<&'t CollectionInfo> {
        on_target.get(&self.lease.checkpoint.lock().copy_id(original_id)?)
    }

    /// Whether `copy` can be kept. A view cannot if it has changed, and a collection cannot if its
    /// copying was cut short and cannot go on.
    fn still_serves(&self, copy: &CollectionInfo, original: &CollectionInfo) -> bool {
        if original.is_view() {
            return original.fixed_options() == copy.fixed_options();
        }
        let checkpoint = self.lease.checkpoint.lock();
        let tracked = checkpoint.collections.get(&original.id());
        original.can_resume() || tracked.is_some_and(Tracked::is_copied)
    }

    /// Renames copies. Two may have to exchange names, so those in another's way step aside first.
    async fn rename_all(&self, renames: &[Rename<'_>]) -> Result<()> {
        let mut commands = Vec::new();
        for Rename { copy, to } in renames {
            let mut from = copy.to_string();
            if renames.iter().any(|other| other.to == from) {
                let aside = format!("{}.dfmongo-{}", copy.database, copy.id());
                let command = doc! { "renameCollection": from, "to": &aside };
                self.change_catalog("admin", command).await?;
                from = aside;
            }
            commands.push(doc! { "renameCollection": from, "to": to, "dropTarget": true });
        }
        for command in commands {
            self.change_catalog("admin", command).await?;
        }
        Ok(())
    }

    /// Creates an empty copy of each original that has none, and records what is to be copied.
    ///
    /// No document is written before the checkpoint is saved. So what a crash leaves here is empty,
    /// and the next run takes it over.
    async fn create_missing(&self, originals: &[CollectionInfo]) -> Result<()> {
        let missing: Vec<_> = originals
            .iter()
            .filter(|original| !self.lease.checkpoint.lock().tracks(&original.id()))
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        let before = by_name(self.replication.list_target().await?);
        for original in &missing {
            let name = self.replication.copy_name(original);
            self.create_copy(original, before.get(&name)).await?;
        }
        let after = by_name(self.replication.list_target().await?);
        for original in missing {
            let ranges = self.plan_copy(original).await?;
            if let Some(copy) = after.get(&self.replication.copy_name(original)) {
                let tracked = Tracked {
                    target: copy.id(),
                    ranges,
                };
                let mut checkpoint = self.lease.checkpoint.lock();
                checkpoint.collections.insert(original.id(), tracked);
            }
        }
        self.lease.save().await
    }

    /// Creates the copy of `original`, or takes over the `existing` collection of that name.
    async fn create_copy(
        &self,
        original: &CollectionInfo,
        existing: Option<&CollectionInfo>,
    ) -> Result<()> {
        let replication = self.replication;
        if let Some(existing) = existing {
            // It has been checked to be empty, and is kept since it may be sharded on purpose.
            if !replication.replace
                && existing.kind == original.kind
                && existing.fixed_options() == original.fixed_options()
            {
                return Ok(());
            }
            self.drop_from_target(existing).await?;
        }
        let mut command = doc! { "create": &original.name };
        command.extend(original.creation_options());
        self.change_catalog(replication.scope.target_of(&original.database), command)
            .await
            .map_err(|error| error.at(format!("creating {}", replication.copy_name(original))))
    }

    /// Gives each copy the options of its original, and drops its stale indexes.
    ///
    /// The missing indexes are returned, to be built once the documents are there.
    async fn align_copies(&self, originals: &[CollectionInfo]) -> Result<Vec<MissingIndexes>> {
        let on_target = by_id(self.replication.list_target().await?);
        let mut missing = Vec::new();
        for original in originals {
            if !original.is_view()
                && let Some(copy) = self.copy_of(&original.id(), &on_target)
            {
                self.align_options(original, copy).await?;
                let specs = self.align_indexes(original, copy).await?;
                if !specs.is_empty() {
                    let copy = copy.clone();
                    missing.push(MissingIndexes { copy, specs });
                }
            }
        }
        Ok(missing)
    }

    async fn align_options(&self, original: &CollectionInfo, copy: &CollectionInfo) -> Result<()> {
        let present = copy.changeable_options();
        let mut changes = Document::new();
        for (key, wanted) in original.changeable_options() {
            if comparable(&doc! { "": &wanted }) != comparable(&doc! { "": present.get(&key) }) {
                changes.insert(key, wanted);
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        if changes.contains_key("expireAfterSeconds")
            && copy.options.contains_key("expireAfterSeconds")
        {
            self.copy_again(original).await?;
        }
        let mut command = doc! { "collMod": &copy.name };
        command.extend(changes);
        self.change_catalog(&copy.database, command).await
    }
}

fn by_id(all: Vec<CollectionInfo>) -> HashMap<String, CollectionInfo> {
    all.into_iter().map(|each| (each.id(), each)).collect()
}

fn by_name(all: Vec<CollectionInfo>) -> HashMap<String, CollectionInfo> {
    all.into_iter()
        .map(|each| (each.to_string(), each))
        .collect()
}
