//! `dfmongo run`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::arguments::{RunArguments, Script};
use super::runner::Runner;
use super::stop::Stop;
use super::terminal::say;
use super::{output, scripts};
use crate::error::{Curable, Error, Result};
use crate::statement::count;
use crate::{Job, JobOptions, Report, Session};

pub async fn run(arguments: RunArguments) -> Result<(), Stop> {
    let mut runner = Runner::new(&arguments.settings)?;
    let outcome = run_job(&arguments, &mut runner).await;
    runner.finish(outcome)
}

async fn run_job(arguments: &RunArguments, runner: &mut Runner) -> Result<(), Stop> {
    let start = Instant::now();
    let session = Arc::new(arguments.settings.session(None).build().await?);
    let job = translate(arguments, &session)?;
    if arguments.print_sql {
        return print_sql(&job, arguments.settings.timezone.as_deref()).await;
    }

    runner.job = Some(scripts::name_of(&arguments.job));
    runner.discards_rows = !job.prints();
    let outcome = runner.run_all(&session, job.statements()).await;
    session.close().await;
    if let Err(Stop::Failed(error)) = outcome {
        return Err(with_advice_for_jobs(error).into());
    }
    outcome?;
    say(&closing_line(
        &runner.last_report(),
        job.prints(),
        start.elapsed(),
    ));
    Ok(())
}

/// Reads the job's file and turns it into SQL.
fn translate(arguments: &RunArguments, session: &Session) -> Result<Job> {
    let files: Vec<_> = arguments.file.iter().cloned().map(Script::File).collect();
    let options = JobOptions {
        to: arguments.to.clone(),
        mode: arguments.mode,
        tables: scripts::parse(session, &files)?,
    };
    let text = scripts::read(&arguments.job)?;
    Job::translate(&text, session, &options)
        .map_err(|error| error.at(scripts::name_of(&arguments.job)))
}

/// Prints the job's SQL. The time zone is no part of the SQL, so a comment names it.
async fn print_sql(job: &Job, timezone: Option<&str>) -> Result<(), Stop> {
    let mut text = String::new();
    if let Some(zone) = timezone {
        text += &format!("-- Run with --timezone {}\n", zone.escape_debug());
    }
    text += job.sql();
    output::write(text.into_bytes()).await
}

/// Replaces advice to change the SQL, which the user of a job did not write and cannot change.
fn with_advice_for_jobs(error: Error) -> Error {
    let error = error.for_command_line();
    let advice = match error.curable {
        Some(Curable::TargetHoldsData(_)) => "give --mode overwrite or --mode append",
        Some(Curable::DeclaredMisfit) => {
            "Give the column a type that takes it, such as STRING, or let the job skip such \
             documents, with errorLimit or on-error"
        }
        _ => return error,
    };
    let reworded = Error::new(error.kind(), error.message()).advise(advice);
    // Later advice says how far a write came.
    error.advice().skip(1).fold(reworded, Error::advise)
}

/// The line that ends a job that succeeded. `prints` is whether its writer prints the rows.
fn closing_line(report: &Report, prints: bool, elapsed: Duration) -> String {
    let returned = count(report.rows_returned, "row");
    let rows = match &report.written {
        Some(written) => format!(
            "{} written to {}",
            count(written.rows, "row"),
            written.location
        ),
        None if prints => format!("{returned} written to standard output"),
        None => format!("{returned} discarded, since the writer's print is false"),
    };
    let documents = count(report.documents_read, "document");
    let rejected = report.documents_skipped;
    let files = report.written.as_ref().map_or(0, |written| written.files);
    let files = count(files, "file");
    let seconds = elapsed.as_secs_f64();
    format!("job finished: {documents} read, {rows}, {rejected} rejected, {files}, {seconds:.2} s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_names_what_a_job_can_change() {
        let occupied = Error::invalid("out/ already holds data")
            .advise("add OPTIONS (mode 'overwrite')")
            .curable(Curable::TargetHoldsData("out/".to_owned()));
        let misfit = Error::invalid("n is text")
            .advise("Set on_error")
            .advise("2 were written")
            .curable(Curable::DeclaredMisfit);
        for (error, text) in [
            (
                occupied,
                "out/ already holds data; give --mode overwrite or --mode append",
            ),
            (
                misfit,
                "n is text. Give the column a type that takes it, such as STRING, or let the job \
                 skip such documents, with errorLimit or on-error. 2 were written",
            ),
            (Error::invalid("no").advise("try again"), "no; try again"),
        ] {
            let error = with_advice_for_jobs(error.at("job.json"));
            assert_eq!(error.to_string(), format!("job.json: {text}"));
        }
    }
}
