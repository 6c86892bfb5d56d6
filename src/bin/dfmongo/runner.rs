//! Runs statements one at a time, with their output, progress, signals and summary.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use datafusion_mongodb::datafusion::common::runtime::SpawnedTask;
use datafusion_mongodb::datafusion::error::DataFusionError;
use datafusion_mongodb::{Progress, Session, Statement};
use serde_json::{Value, json};

use crate::output::{self, Format};
use crate::status::{self, Status};

const SUMMARY_VERSION: u32 = 1;
const SIGINT: u8 = 2;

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
        if cause.kind() == std::io::ErrorKind::BrokenPipe { Self::PipeClosed } else { Self::Failed(cause.to_string()) }
    }
}

impl From<datafusion_mongodb::Error> for Stop {
    fn from(error: datafusion_mongodb::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        datafusion_mongodb::Error::from(error).into()
    }
}

/// Listens from the start, so that a signal between two statements is not lost.
struct Signals {
    #[cfg(unix)]
    streams: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    #[cfg(unix)]
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { streams: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?] })
    }

    #[cfg(unix)]
    async fn next(&mut self) -> Stop {
        let [interrupt, terminate] = &mut self.streams;
        Stop::Signal(tokio::select! { _ = interrupt.recv() => SIGINT, _ = terminate.recv() => 15 })
    }

    #[cfg(not(unix))]
    fn new() -> std::io::Result<Self> {
        Ok(Self {})
    }

    #[cfg(not(unix))]
    async fn next(&mut self) -> Stop {
        tokio::signal::ctrl_c().await.map_or_else(Stop::from, |()| Stop::Signal(SIGINT))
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
    signals: Option<Signals>,
    summary: Option<File>,
    records: Vec<Record>,
}

impl Runner {
    /// The summary file is emptied at once, so that a scheduler never reads the last run's.
    pub fn new(format: Format, summary: Option<&Path>) -> Result<Self, Stop> {
        let summary = summary
            .map(|path| File::create(path).map_err(|cause| Stop::Failed(format!("{}: {cause}", path.display()))))
            .transpose()?;
        Ok(Self { format, interactive: false, signals: None, summary, records: Vec::new() })
    }

    fn signals(&mut self) -> std::io::Result<&mut Signals> {
        match &mut self.signals {
            Some(signals) => Ok(signals),
            none => Ok(none.insert(Signals::new()?)),
        }
    }

    pub async fn run(&mut self, session: &Arc<Session>, statement: &Statement) -> Result<(), Stop> {
        self.signals()?;
        let (progress, start, format) = (Progress::default(), Instant::now(), self.format);
        let status = Status::new(progress.clone());
        // On a task of its own, so that a signal is heard even while DataFusion plans without a pause.
        let (running, counts, sql) = (session.clone(), progress.clone(), statement.clone());
        let started = SpawnedTask::spawn(async move { running.execute(&sql, &counts).await });
        let work = async {
            match started.await.map_err(|cause| Stop::Failed(cause.to_string()))?? {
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
        status.finish(start.elapsed(), outcome.as_ref().ok().map(|query| *query && self.interactive));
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
        let Some(file) = self.summary else { return outcome };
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
