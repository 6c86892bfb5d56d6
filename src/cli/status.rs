//! Everything that goes to standard error: progress, notices and counts.

use std::convert::Infallible;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::statement::{Progress, Report, Written, count};
use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};

/// A statement that ends sooner shows no progress.
const QUIET_PERIOD: Duration = Duration::from_millis(600);
const TICK: Duration = Duration::from_millis(100);
const MAX_PARTITIONS_LISTED: usize = 20;

/// Writes a line that may quote data, with its control characters escaped.
pub fn say(message: &str) {
    writeln!(std::io::stderr(), "{}", escape_controls(message, true)).ok();
}

pub fn escape_controls(text: &str, keep_lines: bool) -> String {
    // Besides the C0 and C1 controls, those that reverse the direction of text.
    let harmful = |c: char| {
        c.is_control() && !(keep_lines && c == '\n')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars().fold(
        String::with_capacity(text.len()),
        |mut escaped, character| {
            if harmful(character) {
                escaped.extend(character.escape_default())
            } else {
                escaped.push(character)
            }
            escaped
        },
    )
}

pub struct Status {
    progress: Progress,
    bar: ProgressBar,
    notices_said: AtomicUsize,
}

impl Status {
    pub fn new(progress: Progress) -> Self {
        let bar = if std::io::stderr().is_terminal() {
            ProgressBar::new_spinner()
        } else {
            ProgressBar::hidden()
        };
        bar.set_style(
            ProgressStyle::with_template("{spinner} {wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner()),
        );
        Self {
            progress,
            bar,
            notices_said: AtomicUsize::new(0),
        }
    }

    /// Rows that go to the terminal are progress enough.
    pub fn rows_begin(&self) {
        self.say_notices(&self.progress.report());
        if std::io::stdout().is_terminal() {
            self.bar.finish_and_clear();
        }
    }

    pub async fn keep_showing(&self) -> Infallible {
        let (mut start, mut bytes_before) = (Instant::now(), 0);
        tokio::time::sleep(QUIET_PERIOD).await;
        loop {
            let report = self.progress.report();
            self.say_notices(&report);
            // The counts start again when a statement does.
            if report.bytes_read < std::mem::replace(&mut bytes_before, report.bytes_read) {
                start = Instant::now();
            }
            let seconds = start.elapsed().as_secs_f64().max(TICK.as_secs_f64());
            let share = report
                .documents_expected
                .filter(|_| report.documents_read > 0)
                .map(|expected| report.documents_read as f64 / expected as f64)
                .filter(|share| *share < 1.0);
            let left = share.map(|share| {
                format!(
                    ", {:.0}%, {} left",
                    share * 100.0,
                    HumanDuration(Duration::from_secs_f64(
                        (seconds / share - seconds).min(1e9)
                    ))
                )
            });
            let rate = format!(
                "{}/s, {}/s",
                HumanCount((report.documents_read as f64 / seconds) as u64),
                HumanBytes((report.bytes_read as f64 / seconds) as u64)
            );
            if !self.bar.is_finished() {
                self.bar.set_message(format!(
                    "{seconds:.0} s, {} read, {rate}{}",
                    count(report.documents_read, "row"),
                    left.unwrap_or_default()
                ));
                self.bar.tick();
            }
            tokio::time::sleep(TICK).await;
        }
    }

    fn say_notices(&self, report: &Report) {
        for notice in report.notices.iter().skip(
            self.notices_said
                .swap(report.notices.len(), Ordering::Relaxed),
        ) {
            self.bar.suspend(|| say(&format!("note: {notice}")));
        }
    }

    /// `count_rows` is `None` for a statement that failed.
    pub fn finish(&self, elapsed: Duration, count_rows: Option<bool>) {
        let report = self.progress.report();
        self.bar.finish_and_clear();
        self.say_notices(&report);
        if count_rows.is_some() {
            report
                .warnings()
                .iter()
                .for_each(|warning| say(&format!("warning: {warning}")));
        }
        report
            .reject_files
            .iter()
            .for_each(|file| say(&format!("rejected documents are in {file}")));
        if let Some(written) = &report.written {
            say_written(written, &report, elapsed);
        } else if count_rows == Some(true) {
            say(&format!(
                "{} in {:.2} s",
                count(report.rows_returned, "row"),
                elapsed.as_secs_f64()
            ));
        }
    }
}

fn say_written(written: &Written, report: &Report, elapsed: Duration) {
    if written.partitions.is_empty()
        && written.files == 0
        && written.rows == report.documents_written
    {
        let replaced = Some(report.documents_replaced).filter(|replaced| *replaced > 0);
        let replaced = replaced
            .map(|replaced| format!(", replacing {},", HumanCount(replaced)))
            .unwrap_or_default();
        return say(&format!(
            "wrote {} to {}{replaced} in {:.2} s",
            count(written.rows, "row"),
            written.location,
            elapsed.as_secs_f64()
        ));
    }
    let (rows, files, seconds) = (
        count(written.rows, "row"),
        count(written.files, "file"),
        elapsed.as_secs_f64(),
    );
    say(&format!(
        "wrote {rows} to {} ({files}, {}) in {seconds:.2} s",
        written.location,
        HumanBytes(written.bytes)
    ));
    for partition in written
        .partitions
        .iter()
        .filter(|partition| !partition.name.is_empty() || partition.old_rows > Some(0))
        .take(MAX_PARTITIONS_LISTED)
    {
        let before = partition
            .old_rows
            .map(|rows| format!(", replacing {}", HumanCount(rows)))
            .unwrap_or_default();
        say(&format!(
            "  {}{}{}{before}",
            partition.name,
            if partition.name.is_empty() { "" } else { ": " },
            count(partition.new_rows, "row")
        ));
    }
    if let Some(more @ 1..) = written.partitions.len().checked_sub(MAX_PARTITIONS_LISTED) {
        say(&format!(
            "  and {more} more partitions; --summary lists all"
        ));
    }
    if report.documents_with_rest > 0 {
        say(&format!(
            "note: {} had fields for _rest or a combine column",
            count(report.documents_with_rest, "document")
        ));
    }
    let null_columns: Vec<_> = written
        .null_columns
        .iter()
        .map(String::as_str)
        .filter(|name| *name != "_rest")
        .collect();
    if !null_columns.is_empty() {
        say(&format!(
            "note: NULL in every row: {}",
            null_columns.join(", ")
        ));
    }
}
