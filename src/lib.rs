//! SQL over MongoDB on Apache DataFusion.
//!
//! There are two ways in.
//!
//! - [`MongoTable`], [`MongoCatalog`] and [`FileTable`] work in any `SessionContext`, with a
//!   `mongodb::Client` of your own. [`register`] and [`install`] add the rest to such a context.
//! - [`Session`] is what the `dfmongo` command runs. It adds Hive's statements, `${NAME}`
//!   parameters, files named by path, and a second run when an inferred schema turns out too
//!   narrow. An [`Engine`] gives several users a session each.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

// A module imports only from those above it.
mod error;

mod compute;

mod raw;

mod syntax;

mod schema;

mod functions;

mod decode;
mod pushdown;

mod encode;

mod options;
mod statement;

mod convert;

mod files;

mod source;

mod table;

mod compat;

mod sql;

#[cfg(feature = "cluster")]
pub mod cluster;

mod session;

mod job;
mod replicate;

#[cfg(feature = "cli")]
pub mod cli;

pub use {bson, datafusion, mongodb};

#[cfg(feature = "cluster")]
pub use self::cluster::{Cluster, PartWriter};
pub use self::compat::install;
pub use self::error::{Error, ErrorKind, Result, redact};
pub use self::files::{FileTable, FileTableBuilder, FileWriter, TextFormat, column_text};
pub use self::job::{Job, JobOptions, WriteMode};
pub use self::options::parse_size;
pub use self::replicate::{
    Difference, Phase, Replication, ReplicationProgress, ReplicationReport, Verification,
};
pub use self::schema::{BSON_TYPE_KEY, JsonStyle, Mapping, OnError};
pub use self::session::{Engine, Outcome, Session, SessionBuilder};
pub use self::sql::Statement;
pub use self::statement::{ClusterTime, Progress, Report, Written, WrittenPartition};
pub use self::table::scan::MaxErrors;
pub use self::table::{MongoCatalog, MongoTable, MongoTableFactory, TableBuilder, register};
