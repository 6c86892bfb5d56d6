//! The log that `-v` shows on standard error.
//!
//! The subscriber is set on the threads of one run, and never for the process. So a program may
//! call the command more than once, with or without `-v`, and may have a subscriber of its own.

use std::cell::RefCell;
use std::io::{self, Write};

use tokio::runtime::Builder;
use tracing::dispatcher::{DefaultGuard, set_default};
use tracing::{Dispatch, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use super::terminal::{escape_controls, say};
use crate::redact;

/// How the targets of this project's crates begin.
///
/// No other crate's events are shown, since the driver's and the object stores' may hold secrets.
const OWN_TARGETS: &str = "datafusion_mongodb";

thread_local! {
    /// Keeps the subscriber set on one thread of the runtime, for as long as that thread runs.
    static SUBSCRIPTION: RefCell<Option<DefaultGuard>> = const { RefCell::new(None) };
}

/// Shows the events of every thread of `runtime`, and those of this one until the guard is dropped.
///
/// `verbosity` is how often `-v` was given. With none, nothing is changed.
pub fn start(verbosity: u8, runtime: &mut Builder) -> Option<DefaultGuard> {
    let subscriber = subscriber(level(verbosity)?, say);
    let guard = set_default(&subscriber);
    runtime.on_thread_start(move || SUBSCRIPTION.set(Some(set_default(&subscriber))));
    runtime.on_thread_stop(|| SUBSCRIPTION.set(None));
    Some(guard)
}

fn level(verbosity: u8) -> Option<Level> {
    match verbosity {
        0 => None,
        1 => Some(Level::INFO),
        _ => Some(Level::DEBUG),
    }
}

/// A subscriber that calls `show` with one line for each of our events up to `level`.
fn subscriber(level: Level, show: impl Fn(&str) + Clone + Send + Sync + 'static) -> Dispatch {
    let new_line = move || LogLine {
        bytes: Vec::new(),
        show: show.clone(),
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_writer(new_line);
    let filter = Targets::new().with_target(OWN_TARGETS, level);
    Dispatch::new(tracing_subscriber::registry().with(lines).with(filter))
}

/// The text of one event, which is shown when it is dropped.
///
/// It is gathered first because a password that was split between two writes would not be found.
struct LogLine<F: Fn(&str)> {
    bytes: Vec<u8>,
    show: F,
}

impl<F: Fn(&str)> Write for LogLine<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F: Fn(&str)> Drop for LogLine<F> {
    fn drop(&mut self) {
        let text = String::from_utf8_lossy(&self.bytes);
        (self.show)(&escape_controls(&redact(text.trim_end())));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tracing::dispatcher::with_default;

    use super::*;

    /// What each line says after its time, level and target.
    fn logged(verbosity: u8) -> Vec<String> {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let shown = lines.clone();
        let show = move |line: &str| {
            let (_, text) = line.split_once("tests: ").unwrap_or(("", line));
            shown.lock().push(text.to_owned());
        };
        with_default(&subscriber(level(verbosity).unwrap(), show), || {
            tracing::info!(uri = %"mongodb://ann:s3cret@db/shop", "opened");
            tracing::debug!("two\nlines");
            tracing::trace!("too fine");
            tracing::error!(target: "mongodb::command", "the driver's");
        });
        lines.lock().clone()
    }

    #[test]
    fn only_our_events_are_shown_each_on_one_redacted_line() {
        let opened = "opened uri=mongodb://ann:***@db/shop";
        assert_eq!(level(0), None);
        assert_eq!(logged(1), [opened]);
        assert_eq!(logged(2), [opened, "two\\nlines"]);
        assert_eq!(logged(3), logged(2));
    }

    #[test]
    fn a_run_that_logs_leaves_the_next_run_alone() {
        let is_logging = || {
            tracing::dispatcher::get_default(|current| current.downcast_ref::<Targets>().is_some())
        };
        for (verbosity, expected) in [(1, true), (0, false), (2, true)] {
            let mut builder = Builder::new_multi_thread();
            let _log = start(verbosity, &mut builder);
            let runtime = builder.build().unwrap();
            let on_worker = runtime.spawn(async move { is_logging() });
            assert_eq!(runtime.block_on(on_worker).unwrap(), expected);
            assert_eq!(is_logging(), expected);
        }
    }
}
