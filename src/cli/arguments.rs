//! The command line.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, Parser, Subcommand, value_parser};

use super::output::Format;
use crate::{Session, SessionBuilder, WriteMode, parse_size};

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
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub sql: SqlArguments,
}

/// The arguments with which `dfmongo` runs SQL.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct SqlArguments {
    /// A MongoDB URI or a mongodump folder, whose collections are the tables [default: $MONGODB_URI]
    #[arg(value_name = "SOURCE")]
    pub(super) main_source: Option<String>,

    #[command(flatten)]
    pub(super) scripts: Scripts,

    #[command(flatten)]
    pub(super) settings: Settings,
}

#[derive(Args)]
pub(super) struct Settings {
    /// How to print query results; arrow is an IPC stream
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    pub format: Format,

    /// The value of ${NAME}
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    param: Vec<(String, String)>,

    /// A further source, whose tables are NAME.database.collection; also a DataWorks datasource
    #[arg(long, value_name = "NAME=URI|env:VAR", value_parser = pair)]
    source: Vec<(String, String)>,

    /// The zone of timestamps and dates, such as Asia/Shanghai or +08:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    pub timezone: Option<String>,

    /// Sorts and joins spill to disk past this, such as 2GB [default: half of the memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,

    /// Write each statement's counts to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print a collection's inferred table, as DDL to edit and run
    #[command(allow_missing_positional = true)]
    Schema {
        /// A MongoDB URI or a mongodump folder [default: $MONGODB_URI]
        #[arg(value_name = "SOURCE")]
        main_source: Option<String>,
        /// A collection, database.collection, or the path of a dump
        collection: String,
        /// The zone of timestamps and dates [default: UTC]
        #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
        timezone: Option<String>,
    },
    /// Run an Addax, DataX, DataWorks or CDAP job that reads MongoDB
    Run(RunArguments),
    /// Copy collections to another MongoDB, then follow their changes
    Replicate(ReplicateArguments),
    /// Compare the documents and indexes of two MongoDB databases
    Verify(Sides),
    /// Print a completion script for your shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(super) struct RunArguments {
    /// The job's JSON file, or - for standard input
    pub job: PathBuf,

    /// Run this SQL first; it may declare the table that an odps writer names
    #[arg(short, long, value_name = "FILE")]
    pub file: Vec<PathBuf>,

    /// Write Parquet here, whatever the job's writer
    #[arg(long, value_name = "LOCATION")]
    pub to: Option<String>,

    /// What to do with data that is there [default: what the job says, or else refuse]
    #[arg(long, value_enum, ignore_case = true)]
    pub mode: Option<WriteMode>,

    /// Print the job as SQL, without passwords, and run nothing
    #[arg(long)]
    pub print_sql: bool,

    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args)]
pub(super) struct Sides {
    /// A MongoDB URI or env:VAR, with a database, or with none for all user databases
    pub source: String,
    /// The same for the target; the database may have another name
    pub target: String,

    /// Only these collections; * stands for any text. With no database in the URIs, write DATABASE.COLLECTION
    #[arg(
        long,
        value_name = "PATTERN",
        value_delimiter = ',',
        visible_alias = "collection"
    )]
    pub include: Vec<String>,

    /// Leave these collections out
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub exclude: Vec<String>,
}

#[derive(Args)]
pub(super) struct ReplicateArguments {
    #[command(flatten)]
    pub sides: Sides,

    /// Catch up to the present, then exit
    #[arg(long)]
    pub once: bool,

    /// Drop target collections that are in the way and hold other data
    #[arg(long)]
    pub replace: bool,

    /// Forget the checkpoint, drop what earlier runs copied, and start afresh
    #[arg(long)]
    pub restart: bool,

    /// Copy what cannot be followed (time series, or all of a standalone server) a single time
    #[arg(long)]
    pub allow_copy_only: bool,

    /// How many ranges to copy at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u8).range(1..=64))]
    pub parallelism: u8,
}

pub(super) enum Script {
    Text(String),
    File(PathBuf),
}

/// `-c` and `-f`, in the order given.
pub(super) struct Scripts(pub Vec<Script>);

impl Args for Scripts {
    fn augment_args(command: clap::Command) -> clap::Command {
        let text = Arg::new("sql")
            .short('c')
            .long("command")
            .value_name("SQL")
            .allow_hyphen_values(true);
        let file = Arg::new("file")
            .short('f')
            .long("file")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf));
        command
            .arg(text.action(ArgAction::Append).help("Run these statements"))
            .arg(
                file.action(ArgAction::Append)
                    .help("Run the statements in this file, or in standard input for -"),
            )
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Scripts {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let texts = places("sql").zip(
            matches
                .get_many("sql")
                .into_iter()
                .flatten()
                .cloned()
                .map(Script::Text),
        );
        let files = places("file").zip(
            matches
                .get_many("file")
                .into_iter()
                .flatten()
                .cloned()
                .map(Script::File),
        );
        let mut scripts: Vec<_> = texts.chain(files).collect();
        scripts.sort_by_key(|(place, _)| *place);
        Ok(Self(
            scripts.into_iter().map(|(_, script)| script).collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|scripts| *self = scripts)
    }
}

/// Reads `NAME=VALUE`, as a clap value parser.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE")
}

impl Settings {
    pub fn session(&self, main_source: Option<&String>) -> SessionBuilder {
        let mut builder = Session::builder();
        let from_environment = || {
            std::env::var_os(URI_VARIABLE)
                .filter(|uri| !uri.is_empty())
                .map(|_| format!("env:{URI_VARIABLE}"))
        };
        if let Some(source) = main_source.cloned().or_else(from_environment) {
            builder = builder.source(source);
        }
        if let Some(zone) = &self.timezone {
            builder = builder.timezone(zone);
        }
        if let Some(bytes) = self.memory_limit.or_else(default_memory_limit) {
            builder = builder.memory_limit(bytes as usize);
        }
        builder = self.source.iter().fold(builder, |builder, (name, source)| {
            builder.named_source(name, source)
        });
        self.param
            .iter()
            .fold(builder, |builder, (name, value)| builder.param(name, value))
    }
}

/// Half of the container's or machine's memory.
pub fn default_memory_limit() -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let total = system
        .cgroup_limits()
        .map_or(system.total_memory(), |limits| limits.total_memory);
    (total > 0).then_some((total as f64 * MEMORY_SHARE) as u64)
}
