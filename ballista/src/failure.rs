//! Ballista passes a task's error on as text, so ours travel inside that text.

use datafusion::error::DataFusionError;
use datafusion_mongodb::Error;

pub(crate) fn marked(error: impl Into<Error>) -> DataFusionError {
    DataFusionError::Execution(error.into().to_marked_text())
}

pub(crate) fn of_job(text: &str) -> DataFusionError {
    Error::from_marked_text(text).map_or_else(
        || DataFusionError::Execution(format!("the job failed: {}", cause_in(text))),
        Into::into,
    )
}

/// Any other error arrives in its `Debug` form, inside wrappers that tell a user nothing.
fn cause_in(text: &str) -> &str {
    const WRAPPERS: [&str; 4] = ["DataFusionError(", "Shared(", "External(", "ArrowError("];
    let mut cause = text
        .split_once("runtime execution error: ")
        .map_or(text, |(_, cause)| cause)
        .trim_end();
    while let Some(inner) = WRAPPERS
        .iter()
        .find_map(|wrapper| cause.strip_prefix(wrapper)?.strip_suffix(')'))
    {
        cause = inner;
    }
    cause
}
