//! Errors on their way from a task to the client.
//!
//! Ballista passes a task's error on as the text of its `Debug` form. Ours travel inside that
//! text, so that the client gets their kind and advice, and can run a statement again.

use std::fmt;

use datafusion::error::DataFusionError;
use datafusion_mongodb::Error;
use datafusion_mongodb::cluster::{error_from_text, error_to_text};

/// One of our errors, which prints with its encoded form after it.
///
/// The error is also its source, so a node further up the same task gets it back whole from
/// `Error::from`.
struct TaskError(Error);

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&error_to_text(&self.0))
    }
}

impl fmt::Debug for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for TaskError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

/// The error for a task to fail with, so that [`job_error`] can restore it.
pub(crate) fn task_error(error: impl Into<Error>) -> DataFusionError {
    DataFusionError::External(Box::new(TaskError(error.into())))
}

/// The error of a job that the scheduler says has failed with `text`.
pub(crate) fn job_error(text: &str) -> DataFusionError {
    match error_from_text(text) {
        Some(error) => error.into(),
        None => DataFusionError::Execution(format!("the job failed: {}", innermost_cause(text))),
    }
}

/// Takes another crate's error out of the wrappers around it, which tell a user nothing.
fn innermost_cause(text: &str) -> &str {
    const WRAPPERS: [&str; 4] = ["DataFusionError(", "Shared(", "External(", "ArrowError("];
    let mut cause = match text.split_once("runtime execution error: ") {
        Some((_, cause)) => cause.trim_end(),
        None => text.trim_end(),
    };
    while let Some(inner) = WRAPPERS
        .iter()
        .find_map(|wrapper| cause.strip_prefix(wrapper)?.strip_suffix(')'))
    {
        cause = inner;
    }
    cause
}

#[cfg(test)]
mod tests {
    use datafusion_mongodb::ErrorKind;

    use super::*;

    #[test]
    fn an_error_that_passes_two_nodes_reaches_the_client_once() {
        let original = Error::from(std::io::Error::other("the disk is \"full\""));
        let text = format!("Job failed: {:?}", task_error(task_error(original)));
        let restored = Error::from(job_error(&text));
        assert_eq!(restored.kind(), ErrorKind::Storage);
        assert_eq!(restored.to_string(), "the disk is \"full\"");
    }

    #[test]
    fn wrappers_are_taken_off_any_other_error() {
        let cases = [
            (
                "runtime execution error: DataFusionError(Shared(ArrowError(DivideByZero)))\n",
                "DivideByZero",
            ),
            ("External(Other(1))", "Other(1)"),
            ("no executors", "no executors"),
        ];
        for (text, expected) in cases {
            assert_eq!(innermost_cause(text), expected);
        }
    }
}
