//! The `dfmongo` command.
#![forbid(unsafe_code)]

mod arguments;
mod completion;
mod output;
mod runner;
mod shell;
mod status;
mod table;

use std::io::{IsTerminal, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::CommandFactory;
use datafusion_mongodb::Session;

use self::arguments::{Arguments, Command, Script};
use self::runner::{Runner, Stop};

/// DataFusion recurses over long expressions. Only the pages that are used take memory.
const STACK_BYTES: usize = 64 << 20;
const MAX_SCRIPT_BYTES: u64 = 64 << 20;

fn main() -> ExitCode {
    let (arguments, scripts) = Arguments::read();
    let work = move || {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
        let outcome = runtime.block_on(run(arguments, scripts));
        // A write to a stalled pipe would never end.
        runtime.shutdown_background();
        outcome
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work);
    match thread
        .map_err(Stop::from)
        .and_then(|thread| thread.join().unwrap_or(Err(Stop::Failed("an internal error stopped the run".to_owned()))))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(stop) => {
            stop.report();
            ExitCode::from(stop.exit_code())
        }
    }
}

async fn run(arguments: Arguments, mut scripts: Vec<Script>) -> Result<(), Stop> {
    match &arguments.command {
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Arguments::command(), "dfmongo", &mut script);
            return Ok(std::io::stdout().write_all(&script)?);
        }
        Some(Command::Schema { collection, .. }) => {
            let ddl = arguments.session().await?.schema_ddl(collection).await?;
            return Ok(std::io::stdout().write_all(ddl.as_bytes())?);
        }
        None => {}
    }
    let session = Arc::new(arguments.session().await?);
    let mut runner = Runner::new(arguments.format, arguments.summary.as_deref())?;
    if scripts.is_empty() && !std::io::stdin().is_terminal() {
        scripts.push(Script::File("-".into()));
    }
    let outcome = if scripts.is_empty() {
        shell::run(&session, &mut runner).await
    } else {
        run_scripts(&session, &mut runner, &scripts).await
    };
    session.close().await;
    runner.finish(outcome)
}

/// Every script is parsed before any statement runs, so that a typo at the end does not leave the work half done.
async fn run_scripts(session: &Arc<Session>, runner: &mut Runner, scripts: &[Script]) -> Result<(), Stop> {
    let mut statements = Vec::new();
    for script in scripts {
        let (name, text) = match script {
            Script::Text(text) => (None, text.clone()),
            Script::File(path) => {
                let name =
                    if path.as_os_str() == "-" { "standard input".to_owned() } else { path.display().to_string() };
                let text = read_script(path).map_err(|cause| Stop::Failed(format!("{name}: {cause}")))?;
                (Some(name), text)
            }
        };
        let parsed = session.parse(&text).map_err(|error| Stop::from(error).at(name.as_deref()))?;
        statements.extend(
            parsed
                .into_iter()
                .map(|statement| (name.as_ref().map(|name| format!("{name}, line {}", statement.line())), statement)),
        );
    }
    for (position, (place, statement)) in statements.iter().enumerate() {
        match runner.run(session, statement).await {
            Err(Stop::PipeClosed) if position + 1 == statements.len() => {}
            outcome => outcome.map_err(|stop| stop.at(place.as_deref()))?,
        }
    }
    Ok(())
}

fn read_script(path: &std::path::Path) -> std::io::Result<String> {
    let input: Box<dyn Read> =
        if path.as_os_str() == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    if input.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_SCRIPT_BYTES {
        return Err(std::io::Error::other("a script may have up to 64 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(std::io::Error::other("this is not UTF-8 text; save it as UTF-8")),
    }
}
