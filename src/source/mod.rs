//! Where documents come from: servers and dumps.
//!
//! A [`Source`] is a whole deployment or dump folder, and the [`SourceRegistry`] finds one by its
//! name or address. A [`Dataset`] is the part of a source that one table reads.

mod dataset;
pub(crate) mod dump;
mod registry;
pub(crate) mod server;

pub(crate) use self::dataset::{Dataset, OpenDataset};
pub(crate) use self::registry::{Source, SourceRegistry, source_variable};
use crate::error::Result;
use crate::raw::Batch;
use crate::schema::infer::Profile;

/// Whether MongoDB keeps this database for itself, so that it holds no user's collections.
pub(crate) fn is_system_database(name: &str) -> bool {
    matches!(name, "admin" | "config" | "local")
}

/// Whether MongoDB keeps this collection for itself, as it does `system.views`.
pub(crate) fn is_system_collection(name: &str) -> bool {
    name.starts_with("system.")
}

/// Some documents of one collection or dump, from which to infer a schema.
struct Sample {
    batches: Vec<Batch>,
    /// There are no other documents, so the schema is sure to fit.
    is_whole: bool,
}

impl Sample {
    fn partial(batches: Vec<Batch>) -> Self {
        Self {
            batches,
            is_whole: false,
        }
    }

    fn add_to(&self, profile: &mut Profile) -> Result<()> {
        self.batches.iter().try_for_each(|batch| profile.add(batch))
    }
}
