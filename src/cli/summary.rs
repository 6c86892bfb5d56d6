//! The JSON file of `--summary`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::statement::Progress;

/// The version of the file's format.
const VERSION: u32 = 1;

/// How one statement went.
pub struct StatementRecord {
    pub sql: String,
    pub seconds: f64,
    pub error: Option<String>,
    pub progress: Progress,
}

impl StatementRecord {
    /// One object with the outcome, and after it the counts.
    fn to_json(&self) -> Value {
        let mut object = json!({
            "sql": self.sql,
            "ok": self.error.is_none(),
            "error": self.error,
            "seconds": self.seconds,
        });
        if let Value::Object(fields) = &mut object
            && let Value::Object(counts) = json!(self.progress.report())
        {
            fields.extend(counts);
        }
        object
    }
}

/// The summary file, which is open and empty until the run ends.
pub struct SummaryFile(File);

impl SummaryFile {
    /// Empties the file at once, so that a scheduler never reads the last run's summary.
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).map_err(|cause| Error::from(cause).at(path.display()))?;
        Ok(Self(file))
    }

    /// Writes the statements that were started, and the error that ended the run if one did.
    pub fn write(mut self, records: &[StatementRecord], error: Option<String>) -> Result<()> {
        let statements: Vec<_> = records.iter().map(StatementRecord::to_json).collect();
        let summary = json!({
            "version": VERSION,
            "ok": error.is_none(),
            "error": error,
            "statements": statements,
        });
        self.0
            .write_all(format!("{summary:#}\n").as_bytes())
            .map_err(|cause| Error::from(cause).at("the summary"))
    }
}
