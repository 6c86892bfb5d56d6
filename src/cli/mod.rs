//! The `dfmongo` command, for programs that ship it or take its arguments.

mod arguments;
mod completion;
mod jobs;
mod output;
mod replication;
mod runner;
mod scripts;
mod shell;
mod signals;
mod status;
mod table;

use std::ffi::OsString;
use std::io::Write;
use std::sync::Arc;

use clap::{CommandFactory, Parser};
use tokio::runtime::Runtime;

use self::arguments::{Arguments, Command};
pub use self::arguments::{SqlArguments, default_memory_limit, pair};
use self::runner::Stop;
use crate::{Cluster, redact};

/// DataFusion recurses over long expressions. Only the pages that are used take memory.
const STACK_BYTES: usize = 64 << 20;

/// Runs the command and gives its exit code. The first argument is the name of the program.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    parse(arguments).map_or_else(|code| code, |arguments| exit_code_of(|| run(arguments)))
}

/// Runs SQL as the command does, but on a cluster, and gives the exit code.
pub fn run_sql(arguments: SqlArguments, cluster: Arc<dyn Cluster>) -> u8 {
    exit_code_of(|| scripts::run(arguments, Some(cluster)))
}

/// Parses a command line, or prints help or a usage error with no password in it and gives the exit code.
pub fn parse<T: Parser>(arguments: impl IntoIterator<Item = OsString>) -> Result<T, u8> {
    T::try_parse_from(arguments).map_err(|error| {
        if error.use_stderr() {
            status::say(redact(&error.to_string()).trim_end());
        } else {
            error.print().ok();
        }
        error.exit_code() as u8
    })
}

/// A runtime whose threads have stack enough for any statement within the limits.
pub fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
}

fn exit_code_of<F: Future<Output = Result<(), Stop>>>(
    work: impl FnOnce() -> F + Send + 'static,
) -> u8 {
    let thread = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || {
            let runtime = runtime()?;
            let outcome = runtime.block_on(work());
            // A write to a stalled pipe would never end.
            runtime.shutdown_background();
            outcome
        });
    let crashed = || Stop::Failed("an internal error stopped the run".to_owned());
    match thread
        .map_err(Stop::from)
        .and_then(|thread| thread.join().unwrap_or_else(|_| Err(crashed())))
    {
        Ok(()) => 0,
        Err(stop) => {
            stop.report();
            stop.exit_code()
        }
    }
}

async fn run(Arguments { command, mut sql }: Arguments) -> Result<(), Stop> {
    match command {
        None => scripts::run(sql, None).await,
        Some(Command::Run(arguments)) => jobs::run(arguments).await,
        Some(Command::Replicate(arguments)) => replication::replicate(arguments).await,
        Some(Command::Verify(sides)) => replication::verify(sides).await,
        Some(Command::Schema {
            main_source,
            collection,
            timezone,
        }) => {
            sql.settings.timezone = timezone.or(sql.settings.timezone);
            let session = sql
                .settings
                .session(main_source.or(sql.main_source).as_ref())
                .build()
                .await?;
            let ddl = session.schema_ddl(&collection).await;
            session.close().await;
            output::write(ddl?.into_bytes()).await
        }
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "dfmongo", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}
