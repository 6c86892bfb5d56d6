//! `dfmongo run`.

use std::sync::Arc;
use std::time::Instant;

use super::arguments::{RunArguments, Script};
use super::runner::{Runner, Stop};
use super::status::say;
use super::{output, scripts};
use crate::statement::count;
use crate::{Job, JobOptions, Report};

pub(super) async fn run(arguments: RunArguments) -> Result<(), Stop> {
    let (start, name) = (Instant::now(), scripts::name_of(&arguments.job));
    let mut runner = Runner::new(
        arguments.settings.format,
        arguments.settings.summary.as_deref(),
    )?;
    let outcome = async {
        let session = Arc::new(arguments.settings.session(None).build().await?);
        let files: Vec<_> = arguments.file.iter().cloned().map(Script::File).collect();
        let options = JobOptions {
            to: arguments.to.clone(),
            mode: arguments.mode,
            tables: scripts::parse(&session, &files)?,
        };
        let job = Job::translate(&scripts::read(&arguments.job)?, &session, &options)
            .map_err(|error| error.at(&name))?;
        if arguments.print_sql {
            let zone = arguments
                .settings
                .timezone
                .as_ref()
                .map(|zone| format!("-- Run with --timezone {}\n", zone.escape_debug()));
            return output::write((zone.unwrap_or_default() + job.sql()).into_bytes()).await;
        }
        (runner.job, runner.discards_rows) = (Some(name), !job.prints());
        let outcome = runner.run_all(&session, job.statements()).await;
        session.close().await;
        outcome.map_err(|stop| match stop {
            Stop::Failed(ref message)
                if let Some((place, _)) = message.split_once("; add OPTIONS (mode") =>
            {
                Stop::Failed(format!("{place}; give --mode overwrite or --mode append"))
            }
            Stop::Failed(message) => Stop::Failed(message.replace(
                "set the option on_error to 'null' or 'skip'",
                "let the job skip such documents, with errorLimit or on-error",
            )),
            other => other,
        })?;
        say(&summary(&runner.last_report(), job.prints(), start));
        Ok(())
    };
    let outcome = outcome.await;
    runner.finish(outcome)
}

fn summary(report: &Report, prints: bool, start: Instant) -> String {
    let rows = match &report.written {
        Some(written) => format!(
            "{} written to {}",
            count(written.rows, "row"),
            written.location
        ),
        None if prints => format!(
            "{} written to standard output",
            count(report.rows_returned, "row")
        ),
        None => format!(
            "{} discarded, since the writer's print is false",
            count(report.rows_returned, "row")
        ),
    };
    format!(
        "job finished: {} read, {rows}, {} rejected, {}, {:.2} s",
        count(report.documents_read, "document"),
        report.documents_skipped,
        count(
            report.written.as_ref().map_or(0, |written| written.files),
            "file"
        ),
        start.elapsed().as_secs_f64()
    )
}
