//! The interactive shell.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use clap::ValueEnum;
use etcetera::BaseStrategy;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use super::completion::{SqlHelper, is_command};
use super::output::Format;
use super::runner::Runner;
use super::stop::Stop;
use super::terminal::say;
use crate::error::{Error, ErrorKind};
use crate::{Session, redact};

const GREETING: &str = concat!(
    "dfmongo ",
    env!("CARGO_PKG_VERSION"),
    ". Type help for help."
);

const HELP: &str = "\
End a statement with ; and press Enter. Tab completes, Ctrl-C cancels, Ctrl-D leaves.
  SHOW TABLES;        the collections and tables (or \\d)
  DESCRIBE orders;    a table's columns (or \\d orders)
  EXPLAIN SELECT ...; what is sent to the server
  \\format csv         table, csv, json or ndjson
  \\q                  leave";

const MAX_HISTORY_ENTRIES: usize = 5000;

/// Reads and runs input until the user leaves.
pub async fn run(session: &Arc<Session>, runner: &mut Runner) -> Result<(), Stop> {
    let mut prompt = Prompt::new(session).map_err(failed)?;
    runner.interactive = true;
    say(GREETING);
    while let Some(input) = prompt.read().map_err(failed)? {
        match Request::of(&input) {
            Request::Quit => break,
            Request::Help => say(HELP),
            Request::SetFormat(format) => runner.format = format,
            Request::Sql(sql) => match run_sql(session, runner, &sql).await {
                Ok(()) => {}
                Err(stop) if stop.ends_the_shell() => return Err(stop),
                Err(stop) => stop.report(),
            },
        }
    }
    Ok(())
}

fn failed(cause: ReadlineError) -> Error {
    Error::new(ErrorKind::Storage, &cause).with_source(&cause)
}

async fn run_sql(session: &Arc<Session>, runner: &mut Runner, sql: &str) -> Result<(), Stop> {
    for statement in session.parse(sql)? {
        runner.run(session, &statement).await?;
    }
    Ok(())
}

/// What one input asks of the shell.
#[derive(Debug, PartialEq)]
enum Request {
    Sql(String),
    SetFormat(Format),
    /// `help`, or a command that the shell does not know.
    Help,
    Quit,
}

impl Request {
    fn of(input: &str) -> Self {
        if !is_command(input) {
            return Self::Sql(input.to_owned());
        }
        let command = input.trim().trim_end_matches(';');
        let words: Vec<_> = command.split_whitespace().collect();
        match words[..] {
            ["\\q" | "quit" | "exit"] => Self::Quit,
            ["\\d"] => Self::Sql("SHOW TABLES".to_owned()),
            ["\\d", table] => Self::Sql(format!("DESCRIBE {table}")),
            ["\\format", name] => Format::from_str(name, true).map_or(Self::Help, Self::SetFormat),
            _ => Self::Help,
        }
    }
}

/// The line editor and its history.
///
/// Failures to load or save the history are ignored, since the shell is of use without it.
struct Prompt<'a> {
    editor: Editor<SqlHelper<'a>, FileHistory>,
    history_file: Option<PathBuf>,
}

impl<'a> Prompt<'a> {
    fn new(session: &'a Session) -> rustyline::Result<Self> {
        let config = Config::builder()
            .completion_type(CompletionType::List)
            .max_history_size(MAX_HISTORY_ENTRIES)?
            .build();
        let mut editor = Editor::with_config(config)?;
        editor.set_helper(Some(SqlHelper::new(session)));
        let history_file = history_file();
        if let Some(file) = &history_file {
            editor.load_history(file).ok();
        }
        Ok(Self {
            editor,
            history_file,
        })
    }

    /// The next complete input, or `None` after Ctrl-D. Ctrl-C drops what was typed.
    fn read(&mut self) -> rustyline::Result<Option<String>> {
        loop {
            match tokio::task::block_in_place(|| self.editor.readline("dfmongo> ")) {
                Ok(input) => {
                    self.remember(&input);
                    return Ok(Some(input));
                }
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(None),
                Err(cause) => return Err(cause),
            }
        }
    }

    /// Adds an input to the history, without its passwords.
    fn remember(&mut self, input: &str) {
        self.editor.add_history_entry(redact(input)).ok();
        if let Some(file) = &self.history_file {
            self.editor.append_history(file).ok();
        }
    }
}

/// Where the history is kept. Its folder is made if it is not there.
fn history_file() -> Option<PathBuf> {
    let folders = etcetera::choose_base_strategy().ok()?;
    let state = folders.state_dir().unwrap_or_else(|| folders.data_dir());
    let folder = state.join("dfmongo");
    fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_told_from_sql() {
        let sql = |text: &str| Request::Sql(text.to_owned());
        for (input, request) in [
            ("SELECT 1;", sql("SELECT 1;")),
            ("\\d", sql("SHOW TABLES")),
            (" \\d orders;", sql("DESCRIBE orders")),
            ("\\format CSV", Request::SetFormat(Format::Csv)),
            ("\\format xml", Request::Help),
            ("help", Request::Help),
            ("exit;", Request::Quit),
            ("\\q", Request::Quit),
        ] {
            assert_eq!(Request::of(input), request, "{input}");
        }
    }
}
