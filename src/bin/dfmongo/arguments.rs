//! The command line.

use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use datafusion_mongodb::{Session, parse_size, redact};

use crate::output::Format;

/// The share of the machine's or container's memory that sorts and joins may use by default.
const MEMORY_SHARE: f64 = 0.5;
const URI_VARIABLE: &str = "MONGODB_URI";

/// SQL over MongoDB. With no -c or -f it opens a shell, or reads SQL from standard input.
#[derive(Parser)]
#[command(
    name = "dfmongo",
    version,
    after_help = "Example:\n  dfmongo mongodb://127.0.0.1/shop -c \"SELECT status, count(*) FROM orders GROUP BY status\""
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// A MongoDB URI or a mongodump folder, whose collections are the tables [default: $MONGODB_URI]
    #[arg(value_name = "SOURCE")]
    main_source: Option<String>,

    /// Run these statements
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    sql: Vec<String>,

    /// Run the statements in this file, or in standard input for -
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,

    /// How to print query results; arrow is an IPC stream
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    pub format: Format,

    /// The value of ${NAME}
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    param: Vec<(String, String)>,

    /// A further source, whose tables are NAME.database.collection
    #[arg(long, value_name = "NAME=URI|env:VAR", value_parser = pair)]
    source: Vec<(String, String)>,

    /// The zone of timestamps and dates, such as Asia/Shanghai or +08:00 [default: UTC]
    #[arg(long, value_name = "ZONE", global = true, allow_hyphen_values = true)]
    timezone: Option<String>,

    /// Sorts and joins spill to disk past this, such as 2GB [default: half of the memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,

    /// Write each statement's counts to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print a collection's inferred table, as DDL to edit and run
    #[command(allow_missing_positional = true)]
    Schema {
        /// A MongoDB URI or a mongodump folder [default: $MONGODB_URI]
        #[arg(value_name = "SOURCE")]
        main_source: Option<String>,
        /// A collection, database.collection, or the path of a dump
        collection: String,
    },
    /// Print a completion script for your shell
    Completions { shell: clap_complete::Shell },
}

pub enum Script {
    Text(String),
    File(PathBuf),
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE")
}

impl Arguments {
    /// The arguments, and the -c and -f scripts in the order given. Exits on a usage error.
    pub fn read() -> (Self, Vec<Script>) {
        let parsed =
            Self::command().try_get_matches().and_then(|matches| Ok((Self::from_arg_matches(&matches)?, matches)));
        let (arguments, matches) = parsed.unwrap_or_else(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            // The message may quote a URI.
            crate::status::say(redact(&error.to_string()).trim_end());
            std::process::exit(2)
        });
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let texts = places("sql").zip(arguments.sql.iter().cloned().map(Script::Text));
        let mut scripts: Vec<_> =
            texts.chain(places("file").zip(arguments.file.iter().cloned().map(Script::File))).collect();
        scripts.sort_by_key(|(place, _)| *place);
        (arguments, scripts.into_iter().map(|(_, script)| script).collect())
    }

    pub async fn session(&self) -> datafusion_mongodb::Result<Session> {
        let mut builder = Session::builder();
        let given =
            if let Some(Command::Schema { main_source, .. }) = &self.command { main_source.as_ref() } else { None };
        let from_environment =
            || std::env::var_os(URI_VARIABLE).filter(|uri| !uri.is_empty()).map(|_| format!("env:{URI_VARIABLE}"));
        if let Some(source) = given.or(self.main_source.as_ref()).cloned().or_else(from_environment) {
            builder = builder.source(source);
        }
        if let Some(zone) = &self.timezone {
            builder = builder.timezone(zone);
        }
        if let Some(bytes) = self.memory_limit.or_else(default_memory_limit) {
            builder = builder.memory_limit(bytes as usize);
        }
        builder = self.source.iter().fold(builder, |builder, (name, source)| builder.named_source(name, source));
        self.param.iter().fold(builder, |builder, (name, value)| builder.param(name, value)).build().await
    }
}

fn default_memory_limit() -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (total > 0).then_some((total as f64 * MEMORY_SHARE) as u64)
}
