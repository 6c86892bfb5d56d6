//! Makes a collection's indexes those of its source.

use std::collections::BTreeMap;

use bson::{Document, doc};

use super::catalog::{Entry, comparable, drop_collation_version};
use super::run::Run;
use crate::error::{ErrorKind, Result};
use crate::source::server::{Server, whole_number};

const TTL: &str = "expireAfterSeconds";

pub(super) struct Index {
    /// In a form that is the same on every server, and that `createIndexes` takes.
    pub spec: Document,
    pub is_built: bool,
}

/// By name, without the one on `_id`.
pub(super) async fn indexes_of(server: &Server, entry: &Entry) -> Result<BTreeMap<String, Index>> {
    let mut indexes = BTreeMap::new();
    for listed in server
        .list(
            &entry.database,
            doc! { "listIndexes": &entry.name, "includeBuildUUIDs": true },
        )
        .await?
    {
        let mut spec = listed.get_document("spec").unwrap_or(&listed).clone();
        ["v", "ns", "background", "originalSpec", "prepareUnique"]
            .into_iter()
            .for_each(|key| _ = spec.remove(key));
        if let Some(seconds) = spec.get(TTL).and_then(whole_number) {
            spec.insert(TTL, seconds as i64);
        }
        drop_collation_version(&mut spec);
        // An index that is listed with no collation has the simple one, but a new one would take the collection's.
        match (
            spec.get_document("collation")
                .is_ok_and(|own| *own != doc! { "locale": "simple" }),
            entry.options.contains_key("collation"),
        ) {
            (true, _) => {}
            (false, true) => _ = spec.insert("collation", doc! { "locale": "simple" }),
            (false, false) => _ = spec.remove("collation"),
        }
        let name = spec.get_str("name")?.to_owned();
        if name != "_id_" && !spec.contains_key("clustered") {
            indexes.insert(
                name,
                Index {
                    spec,
                    is_built: !listed.contains_key("buildUUID"),
                },
            );
        }
    }
    Ok(indexes)
}

impl Run<'_> {
    /// Gives those that are then left to build.
    pub async fn drop_stale_indexes(
        &mut self,
        entry: &Entry,
        copy: &Entry,
    ) -> Result<Vec<Document>> {
        let (mut wanted, present) = tokio::try_join!(
            indexes_of(&self.plan.source, entry),
            indexes_of(&self.plan.target, copy)
        )?;
        wanted.retain(|_, index| index.is_built);
        for (name, Index { spec, is_built }) in present {
            let new = wanted.get(&name).map(|index| &index.spec);
            if spec.contains_key(TTL)
                && new.is_none_or(|new| {
                    ["key", TTL, "partialFilterExpression"]
                        .iter()
                        .any(|key| new.get(key) != spec.get(key))
                })
            {
                self.copy_again(entry).await?;
            }
            let without_switches = |spec: &Document| {
                let mut spec = spec.clone();
                let has_ttl = spec.remove(TTL).is_some();
                spec.remove("hidden");
                (comparable(&spec), has_ttl)
            };
            match new.filter(|new| without_switches(new) == without_switches(&spec)) {
                None => {
                    self.change(
                        &copy.database,
                        doc! { "dropIndexes": &copy.name, "index": &name },
                    )
                    .await?
                }
                // To ask for it again waits until it is built.
                Some(_) if !is_built => {}
                Some(new) => {
                    if comparable(new) != comparable(&spec) {
                        let mut switches = doc! { "name": &name, "hidden": new.get_bool("hidden").unwrap_or(false) };
                        switches.extend(
                            new.get(TTL)
                                .map(|seconds| (TTL.to_owned(), seconds.clone())),
                        );
                        self.change(
                            &copy.database,
                            doc! { "collMod": &copy.name, "index": switches },
                        )
                        .await?;
                    }
                    wanted.remove(&name);
                }
            }
        }
        Ok(wanted.into_values().map(|index| index.spec).collect())
    }

    /// A copy that is behind, or is no snapshot, may hold a unique value twice or a document that an index cannot take.
    /// That index is left until the changes have mended it.
    pub async fn build_indexes(&mut self, copy: &Entry, indexes: Vec<Document>) -> Result<()> {
        let mut groups = vec![indexes];
        while let Some(group) = groups.pop() {
            match self
                .change(
                    &copy.database,
                    doc! { "createIndexes": &copy.name, "indexes": &group },
                )
                .await
            {
                Err(error) if error.kind() != ErrorKind::Server => return Err(error),
                Err(_) if group.len() > 1 => {
                    groups.extend(group.into_iter().map(|spec| vec![spec]))
                }
                Err(error) => self.index_fault = Some(error.at(format!("indexing {copy}"))),
                Ok(()) => {}
            }
        }
        Ok(())
    }
}
