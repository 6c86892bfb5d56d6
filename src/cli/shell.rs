//! The interactive shell.

use std::path::PathBuf;
use std::sync::Arc;

use crate::{Session, redact};
use clap::ValueEnum;
use etcetera::BaseStrategy;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use super::completion::{Helper, is_command};
use super::output::Format;
use super::runner::{Runner, Stop};
use super::status::say;

const HELP: &str = "\
End a statement with ; and press Enter. Tab completes, Ctrl-C cancels, Ctrl-D leaves.
  SHOW TABLES;        the collections and tables (or \\d)
  DESCRIBE orders;    a table's columns (or \\d orders)
  EXPLAIN SELECT ...; what is sent to the server
  \\format csv         table, csv, json or ndjson
  \\q                  leave";

fn history_file() -> Option<PathBuf> {
    let folders = etcetera::choose_base_strategy().ok()?;
    let folder = folders
        .state_dir()
        .unwrap_or_else(|| folders.data_dir())
        .join("dfmongo");
    std::fs::create_dir_all(&folder)
        .ok()
        .map(|()| folder.join("history"))
}

pub async fn run(session: &Arc<Session>, runner: &mut Runner) -> Result<(), Stop> {
    let failed = |cause: ReadlineError| Stop::Failed(cause.to_string());
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .max_history_size(5000)
        .map_err(failed)?
        .build();
    let mut editor = Editor::<Helper<'_>, FileHistory>::with_config(config).map_err(failed)?;
    editor.set_helper(Some(Helper::new(session)));
    // A shell without its history is still a shell.
    let history = history_file();
    history
        .iter()
        .for_each(|file| _ = editor.load_history(file));
    runner.interactive = true;
    say(concat!(
        "dfmongo ",
        env!("CARGO_PKG_VERSION"),
        ". Type help for help."
    ));
    loop {
        let input = match tokio::task::block_in_place(|| editor.readline("dfmongo> ")) {
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(failed(cause)),
        };
        editor.add_history_entry(redact(&input)).ok();
        history
            .iter()
            .for_each(|file| _ = editor.append_history(file));
        let words: Vec<_> = input
            .trim()
            .trim_end_matches(';')
            .split_whitespace()
            .filter(|_| is_command(&input))
            .collect();
        let sql = match words[..] {
            [] => input.clone(),
            ["\\q" | "quit" | "exit"] => return Ok(()),
            ["\\d"] => "SHOW TABLES".to_owned(),
            ["\\d", table] => format!("DESCRIBE {table}"),
            ["\\format", name] if let Ok(format) = Format::from_str(name, true) => {
                runner.format = format;
                continue;
            }
            _ => {
                say(HELP);
                continue;
            }
        };
        match run_input(session, runner, &sql).await {
            Err(stop) if stop.ends_the_shell() => return Err(stop),
            Err(stop) => stop.report(),
            Ok(()) => {}
        }
    }
}

async fn run_input(session: &Arc<Session>, runner: &mut Runner, sql: &str) -> Result<(), Stop> {
    for statement in session.parse(sql)? {
        runner.run(session, &statement).await?;
    }
    Ok(())
}
