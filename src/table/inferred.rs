//! The inferred tables of one source, each kept for a while and then sampled again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{MongoTable, TableBuilder};
use crate::error::{ErrorKind, Result};
use crate::raw::time::Zone;
use crate::source::Source;

/// Long enough for a script or a burst of queries to sample a collection once, and short enough
/// for a new field to show in a process that runs for weeks.
pub(crate) const DEFAULT_SCHEMA_LIFETIME: Duration = Duration::from_secs(300);

/// The tables that have been inferred from a source. All of an engine's users share them.
#[derive(Debug)]
pub(super) struct InferredTables {
    pub source: Source,
    pub zone: Zone,
    pub lifetime: Duration,
    /// By database, and then by collection.
    kept: Mutex<HashMap<String, HashMap<String, Kept>>>,
}

#[derive(Clone, Debug)]
struct Kept {
    table: Arc<MongoTable>,
    since: Instant,
}

impl InferredTables {
    pub fn new(source: Source, zone: Zone, lifetime: Duration) -> Self {
        Self {
            source,
            zone,
            lifetime,
            kept: Mutex::default(),
        }
    }

    /// The table of a collection, or `None` if there is no such collection.
    pub async fn get(&self, database: &str, name: &str) -> Result<Option<Arc<MongoTable>>> {
        let kept = self
            .kept
            .lock()
            .get(database)
            .and_then(|tables| tables.get(name))
            .cloned();
        if let Some(kept) = &kept
            && self.is_fresh(kept)
        {
            return Ok(Some(kept.table.clone()));
        }
        let Some(mut table) = self.infer(database, name).await? else {
            if let Some(tables) = self.kept.lock().get_mut(database) {
                tables.remove(name);
            }
            return Ok(None);
        };
        // A statement that outlasts the lifetime finds by this id which table its misfit was in.
        if let Some(expired) = kept {
            Arc::make_mut(&mut table.spec).id = expired.table.id();
        }

        let sampled = Kept {
            table: Arc::new(table),
            since: Instant::now(),
        };
        let mut kept = self.kept.lock();
        let tables = kept.entry(database.to_owned()).or_default();
        let current = tables
            .entry(name.to_owned())
            .or_insert_with(|| sampled.clone());
        // Another statement may have been quicker, and may have inferred from every document.
        if !self.is_fresh(current) {
            *current = sampled;
        }
        Ok(Some(current.table.clone()))
    }

    pub fn replace(&self, database: &str, name: &str, table: MongoTable) {
        let better = Kept {
            table: Arc::new(table),
            since: Instant::now(),
        };
        if let Some(kept) = self
            .kept
            .lock()
            .get_mut(database)
            .and_then(|tables| tables.get_mut(name))
        {
            *kept = better;
        }
    }

    /// The collections of a database that have been inferred.
    pub fn names_in(&self, database: &str) -> Vec<String> {
        let kept = self.kept.lock();
        let tables = kept.get(database).into_iter().flatten();
        tables
            .filter(|(_, kept)| self.is_fresh(kept))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// A table is kept for a second at least, since one statement looks it up several times.
    fn is_fresh(&self, kept: &Kept) -> bool {
        kept.since.elapsed() < self.lifetime.max(Duration::from_secs(1))
    }

    async fn infer(&self, database: &str, name: &str) -> Result<Option<MongoTable>> {
        let source = match &self.source {
            // No collection has such a name, so the server need not be asked.
            _ if name.is_empty() || name.contains(['$', '\0']) => return Ok(None),
            Source::Server(_) => self.source.clone(),
            Source::Folder(folder) => {
                match folder
                    .databases
                    .get(database)
                    .and_then(|files| files.get(name))
                {
                    Some(file) => Source::File(file.clone()),
                    None => return Ok(None),
                }
            }
            Source::File(_) => return Ok(None),
        };
        let builder = TableBuilder::at(source, Some(database), Some(name))?;
        match builder.timezone(&*self.zone.name).build().await {
            Ok(table) => Ok(Some(table)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}
