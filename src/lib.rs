//! SQL over MongoDB on Apache DataFusion.
//!
//! There are two ways in.
//!
//! - [`MongoTable`], [`MongoCatalog`] and [`MongoTableFactory`] work in any `SessionContext`, with a
//!   `mongodb::Client` of your own.
//! - [`Session`] is what the `dfmongo` command runs. It adds partitioned Parquet writes, `${NAME}` parameters, files
//!   named by path, and a second run when an inferred schema turns out too narrow.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

// A module imports only from those above it.
mod secret;

mod error;

mod causes;
mod compute;
mod location;
mod raw;
mod report;
mod text;
mod wire;

mod syntax;

mod mapping;

mod decode;
mod infer;
mod pushdown;

mod encode;

mod dump;
mod server;

mod scan;

mod export;
mod provider;

mod session;

mod job;
mod replicate;

#[cfg(feature = "cli")]
pub mod cli;

pub use {bson, datafusion, mongodb};

pub use self::error::{Error, ErrorKind, Result};
pub use self::export::PartWriter;
pub use self::job::{Job, JobOptions, WriteMode};
pub use self::mapping::{BSON_TYPE_KEY, JsonStyle, Mapping, OnError};
pub use self::provider::{MongoCatalog, MongoTable, MongoTableFactory, TableBuilder, register};
pub use self::replicate::{
    Difference, Phase, Replication, ReplicationProgress, ReplicationReport, Verification,
};
pub use self::report::{Progress, Report, Written, WrittenPartition};
pub use self::scan::MaxErrors;
pub use self::secret::redact;
pub use self::session::{Cluster, Outcome, Session, SessionBuilder, Statement, parse_size};
pub use self::text::{TextFormat, column_text};
