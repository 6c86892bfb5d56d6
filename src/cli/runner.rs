//! Runs statements one at a time, with their output, progress, signals and summary.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use crate::{Progress, Report, Session, Statement};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use futures::TryStreamExt;
use serde_json::{Value, json};

use super::output::{self, Format};
use super::signals::{SIGINT, Signals};
use super::status::{self, Status};

const SUMMARY_VERSION: u32 = 1;

/// Why a run ends early.
pub enum Stop {
    Failed(String),
    Signal(u8),
    PipeClosed,
}

impl Stop {
    pub fn at(self, place: Option<&str>) -> Self {
        match (self, place) {
            (Self::Failed(message), Some(place)) => Self::Failed(format!("{place}: {message}")),
            (stop, _) => stop,
        }
    }

    fn message(&self) -> &str {
        match self {
            Self::Failed(message) => message,
            Self::Signal(_) => "cancelled",
            Self::PipeClosed => "standard output was closed",
        }
    }

    pub fn report(&self) {
        match self {
            Self::Failed(message) => status::say(&format!("error: {message}")),
            Self::Signal(_) => status::say(self.message()),
            Self::PipeClosed => {}
        }
    }

    /// As a shell reports a process that a signal has ended.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Failed(_) => 1,
            Self::Signal(number) => 128 + number,
            Self::PipeClosed => 141,
        }
    }

    pub fn ends_the_shell(&self) -> bool {
        !matches!(self, Self::Failed(_) | Self::Signal(SIGINT))
    }
}

impl From<std::io::Error> for Stop {
    fn from(cause: std::io::Error) -> Self {
        if cause.kind() == std::io::ErrorKind::BrokenPipe {
            Self::PipeClosed
        } else {
            Self::Failed(cause.to_string())
        }
    }
}

impl From<crate::Error> for Stop {
    fn from(error: crate::Error) -> Self {
        Self::Failed(error.for_command_line().to_string())
    }
}

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        crate::Error::from(error).into()
    }
}

struct Record {
    sql: String,
    seconds: f64,
    error: Option<String>,
    progress: Progress,
}

pub struct Runner {
    pub format: Format,
    /// Says how many rows each query gave, and how fast.
    pub interactive: bool,
    /// The job that the statements are from, if they have no file of their own.
    pub job: Option<String>,
    pub discards_rows: bool,
    signals: Option<Signals>,
    summary: Option<File>,
    records: Vec<Record>,
}

impl Runner {
    /// The summary file is emptied at once, so that a scheduler never reads the last run's.
    pub fn new(format: Format, summary: Option<&Path>) -> Result<Self, Stop> {
        let summary = summary
            .map(|path| {
                File::create(path)
                    .map_err(|cause| Stop::Failed(format!("{}: {cause}", path.display())))
            })
            .transpose()?;
        Ok(Self {
            format,
            interactive: false,
            job: None,
            discards_rows: false,
            signals: None,
            summary,
            records: Vec::new(),
        })
    }

    fn signals(&mut self) -> std::io::Result<&mut Signals> {
        match &mut self.signals {
            Some(signals) => Ok(signals),
            none => Ok(none.insert(Signals::new()?)),
        }
    }

    pub async fn run_all(
        &mut self,
        session: &Arc<Session>,
        statements: &[Statement],
    ) -> Result<(), Stop> {
        for (position, statement) in statements.iter().enumerate() {
            let place = statement
                .file
                .as_ref()
                .map(|file| format!("{file}, line {}", statement.line()))
                .or(self.job.clone());
            match self.run(session, statement).await {
                Err(Stop::PipeClosed) if position + 1 == statements.len() => {}
                outcome => outcome.map_err(|stop| stop.at(place.as_deref()))?,
            }
        }
        Ok(())
    }

    pub fn last_report(&self) -> Report {
        self.records
            .last()
            .map(|record| record.progress.report())
            .unwrap_or_default()
    }

    pub async fn run(&mut self, session: &Arc<Session>, statement: &Statement) -> Result<(), Stop> {
        self.signals()?;
        let (progress, start, format) = (Progress::default(), Instant::now(), self.format);
        let status = Status::new(progress.clone());
        // On a task of its own, so that a signal is heard even while DataFusion plans without a pause.
        let (running, counts, sql) = (session.clone(), progress.clone(), statement.clone());
        let started = SpawnedTask::spawn(async move { running.execute(&sql, &counts).await });
        let discards_rows = self.discards_rows;
        let work = async {
            match started
                .await
                .map_err(|cause| Stop::Failed(cause.to_string()))??
            {
                Some(rows) if discards_rows => {
                    Ok(rows.try_fold(true, async |query, _| Ok(query)).await?)
                }
                Some(rows) => output::print(rows, format, &status).await.map(|()| true),
                None => Ok(false),
            }
        };
        let outcome = tokio::select! {
            biased;
            stop = self.signals()?.next() => Err(stop),
            outcome = work => outcome,
            never = status.keep_showing() => match never {},
        };
        // A write that was cancelled during its commit finishes it, and then it has not failed.
        session.settle().await;
        status.finish(
            start.elapsed(),
            outcome
                .as_ref()
                .ok()
                .map(|query| *query && self.interactive),
        );
        if let (Err(Stop::Signal(_)), written @ 1..) =
            (&outcome, progress.report().documents_written)
        {
            status::say(&format!(
                "at least {} had been written",
                crate::statement::count(written, "document")
            ));
        }
        let error = outcome
            .as_ref()
            .err()
            .filter(|_| progress.report().written.is_none())
            .map(|stop| stop.message().to_owned());
        self.records.push(Record {
            sql: statement.to_string(),
            seconds: start.elapsed().as_secs_f64(),
            error,
            progress,
        });
        outcome.map(drop)
    }

    /// Writes the summary, whatever the `outcome`.
    pub fn finish(self, outcome: Result<(), Stop>) -> Result<(), Stop> {
        let Some(file) = self.summary else {
            return outcome;
        };
        let statements = self.records.iter().map(|record| {
            let mut entry = json!({ "sql": record.sql, "ok": record.error.is_none(), "error": record.error, "seconds": record.seconds });
            if let (Value::Object(entry), Value::Object(counts)) = (&mut entry, json!(record.progress.report())) {
                entry.extend(counts);
            }
            entry
        });
        let error = outcome.as_ref().err().map(Stop::message);
        let summary = json!({ "version": SUMMARY_VERSION, "ok": error.is_none(), "error": error, "statements": statements.collect::<Vec<_>>() });
        let written = std::io::Write::write_all(&mut &file, format!("{summary:#}\n").as_bytes());
        outcome.and(written.map_err(|cause| Stop::Failed(format!("the summary: {cause}"))))
    }
}
