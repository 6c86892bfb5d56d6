//! What belongs to one statement while it is planned and run.

mod report;

use std::sync::Arc;

use datafusion::prelude::SessionConfig;

pub(crate) use self::report::count;
pub use self::report::{Progress, Report, Written, WrittenPartition};
use crate::syntax::Params;

/// What the scans and writes of one run of one statement share.
///
/// It travels in the `SessionConfig` that the statement is planned with. A plan node takes it from
/// there when it is made, and keeps it.
#[derive(Default)]
pub(crate) struct StatementContext {
    /// Where the statement's counts and notices go.
    pub progress: Progress,
    /// The values of `${NAME}`. Outside a session there are none, and `${NAME}` is plain text.
    pub params: Option<Arc<Params>>,
    /// An earlier run was cut short, so scans must read in `_id` order, in which they can resume.
    pub must_resume: bool,
}

impl StatementContext {
    /// The context of the statement that is being planned with `config`.
    ///
    /// A table that is used in a stock DataFusion context is in no statement of ours, and gets a
    /// context of its own.
    pub fn of(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_default()
    }
}
