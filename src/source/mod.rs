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

/// Whether MongoDB keeps this database for itself, so that it holds no user's collections.
pub(crate) fn is_system_database(name: &str) -> bool {
    matches!(name, "admin" | "config" | "local")
}
