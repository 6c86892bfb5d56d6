//! `dfmongo replicate` and `dfmongo verify`.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::arguments::{ReplicateArguments, Sides};
use super::runner::Stop;
use super::signals::Signals;
use super::status::{escape_controls, say};
use crate::statement::count;
use crate::{Phase, Replication, ReplicationProgress, ReplicationReport};

const TICK: Duration = Duration::from_millis(100);
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const MAX_LISTED: u64 = 1000;

fn replication(sides: Sides) -> crate::Result<Replication> {
    let included = sides.include.into_iter().fold(
        Replication::new(&sides.source, &sides.target)?,
        Replication::include,
    );
    Ok(sides
        .exclude
        .into_iter()
        .fold(included, Replication::exclude))
}

pub(super) async fn replicate(arguments: ReplicateArguments) -> Result<(), Stop> {
    let replication = replication(arguments.sides)?
        .once(arguments.once)
        .replace(arguments.replace)
        .restart(arguments.restart)
        .allow_copy_only(arguments.allow_copy_only)
        .parallelism(arguments.parallelism.into());
    let (progress, start, mut signals, mut signal) = (
        ReplicationProgress::default(),
        Instant::now(),
        Signals::new()?,
        None,
    );
    let bar = if std::io::stderr().is_terminal() {
        ProgressBar::no_length()
    } else {
        ProgressBar::hidden()
    };
    let outcome = tokio::select! {
        outcome = replication.run(&progress, async { signal = Some(signals.next().await) }) => outcome,
        never = keep_showing(&progress, &bar) => match never {},
    };
    bar.finish_and_clear();
    replication.close().await;
    progress
        .take_notices()
        .iter()
        .for_each(|notice| say(&format!("note: {notice}")));
    outcome?;
    let report = progress.report();
    say(&format!(
        "{}: {} copied, {} applied, {:.2} s",
        if signal.is_some() {
            "stopped"
        } else {
            "caught up"
        },
        count(report.documents_copied, "document"),
        count(report.changes_applied, "change"),
        start.elapsed().as_secs_f64()
    ));
    // A signal is how a replication that follows is meant to end.
    signal.filter(|_| arguments.once).map_or(Ok(()), Err)
}

async fn keep_showing(
    progress: &ReplicationProgress,
    bar: &ProgressBar,
) -> std::convert::Infallible {
    let (mut phase, mut logged) = (None, Instant::now());
    loop {
        progress
            .take_notices()
            .iter()
            .for_each(|notice| bar.suspend(|| say(&format!("note: {notice}"))));
        let report = progress.report();
        let is_new = phase.replace(report.phase) != Some(report.phase);
        if is_new {
            let template = if report.phase == Phase::Copy {
                "{msg} {wide_bar} {eta} left"
            } else {
                "{spinner} {wide_msg}"
            };
            bar.set_style(
                ProgressStyle::with_template(template)
                    .unwrap_or_else(|_| ProgressStyle::default_spinner()),
            );
        }
        bar.set_length(report.documents_expected.max(report.documents_copied));
        bar.set_position(report.documents_copied);
        bar.set_message(describe(&report));
        bar.tick();
        if bar.is_hidden() && (is_new || logged.elapsed() >= LOG_INTERVAL) {
            say(&format!(
                "{} {}",
                chrono::Utc::now().format("%FT%TZ"),
                describe(&report)
            ));
            logged = Instant::now();
        }
        tokio::time::sleep(TICK).await;
    }
}

fn describe(report: &ReplicationReport) -> String {
    match report.phase {
        Phase::Starting => "starting".to_owned(),
        Phase::Schema => "schema: collections and views".to_owned(),
        Phase::Copy => format!(
            "copy: {} of about {}",
            HumanCount(report.documents_copied),
            count(report.documents_expected, "document")
        ),
        Phase::Indexes => "indexes: building".to_owned(),
        Phase::Changes => {
            let lag = report
                .lag
                .map(|lag| format!(", lag {:.2} s", lag.as_secs_f64()))
                .unwrap_or_default();
            let waiting = Some(report.documents_waiting).filter(|waiting| *waiting > 0);
            let waiting = waiting.map(|waiting| {
                format!(
                    ", {} waiting for a unique value",
                    count(waiting, "document")
                )
            });
            format!(
                "changes: {} applied{lag}{}",
                HumanCount(report.changes_applied),
                waiting.unwrap_or_default()
            )
        }
    }
}

pub(super) async fn verify(sides: Sides) -> Result<(), Stop> {
    let mut counts = BTreeMap::<String, u64>::new();
    let list = |difference: crate::Difference| {
        let listed = counts.entry(difference.collection.clone()).or_default();
        *listed += 1;
        if *listed <= MAX_LISTED {
            // The exit code still tells, if nobody reads on.
            writeln!(
                std::io::stdout(),
                "{}",
                escape_controls(&difference.to_string(), false)
            )
            .ok();
        }
    };
    let replication = replication(sides)?;
    let total = replication.verify(list).await;
    replication.close().await;
    let total = total?;
    for (collection, all) in counts.into_iter().filter(|(_, all)| *all > MAX_LISTED) {
        say(&format!(
            "{collection}: only the first {MAX_LISTED} of {} are listed",
            count(all, "difference")
        ));
    }
    let compared = format!(
        "{} in {}",
        count(total.documents, "document"),
        count(total.collections, "collection")
    );
    if total.differences > 0 {
        return Err(Stop::Failed(format!(
            "{} among {compared}",
            count(total.differences, "difference")
        )));
    }
    say(&format!("equal: {compared}"));
    Ok(())
}
