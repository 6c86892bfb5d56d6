//! Rows that another library pulls through Arrow's C stream interface.

use std::thread::{self, ThreadId};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_mongodb::{Progress, Result};
use futures::TryStreamExt;
use pyo3::prelude::*;

use crate::errors::warn_of_misfits;
use crate::runtime::Threads;

/// A blocking reader of a query's rows. At their end it warns of any misfits.
pub struct Reader {
    schema: SchemaRef,
    /// `None` once the rows have ended or failed.
    rows: Option<SendableRecordBatchStream>,
    progress: Progress,
    threads: Threads,
    /// The Python thread that made the reader, which is the only one that may take the GIL.
    ///
    /// Any other may be one that the holder of the GIL is waiting for.
    home: ThreadId,
}

/// One batch, and the stream of those after it.
struct Step {
    batch: RecordBatch,
    rest: SendableRecordBatchStream,
}

/// Reads one batch. It owns the stream, since it runs as a task of its own.
async fn step(mut rows: SendableRecordBatchStream) -> Result<Option<Step>> {
    let batch = rows.try_next().await?;
    Ok(batch.map(|batch| Step { batch, rest: rows }))
}

impl Reader {
    pub fn new(rows: SendableRecordBatchStream, progress: Progress, threads: Threads) -> Self {
        Self {
            schema: rows.schema(),
            rows: Some(rows),
            progress,
            threads,
            home: thread::current().id(),
        }
    }

    /// Takes a step on Python's thread, where Ctrl-C is heard and warnings are Python's own.
    fn step_with_python(&self, rows: SendableRecordBatchStream) -> PyResult<Option<Step>> {
        Python::attach(|py| {
            let step = self.threads.wait(py, step(rows))?;
            if step.is_none() {
                warn_of_misfits(py, &self.progress)?;
            }
            Ok(step)
        })
    }

    /// Takes a step on a thread that must not take the GIL. Warnings go to standard error.
    fn step_without_python(&self, rows: SendableRecordBatchStream) -> Result<Option<Step>> {
        let task = self.threads.spawn(step(rows));
        let step = self.threads.runtime().block_on(task)??;
        if step.is_none() {
            for warning in self.progress.report().warnings() {
                eprintln!("warning: {warning}");
            }
        }
        Ok(step)
    }
}

/// An error for the C stream. Its message becomes a C string, and so can hold no NUL.
fn stream_error(error: impl ToString) -> ArrowError {
    ArrowError::ExternalError(error.to_string().replace('\0', " ").into())
}

impl Iterator for Reader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = self.rows.take()?;
        let outcome = if thread::current().id() == self.home {
            self.step_with_python(rows).map_err(stream_error)
        } else {
            self.step_without_python(rows).map_err(stream_error)
        };
        match outcome {
            Ok(Some(Step { batch, rest })) => {
                self.rows = Some(rest);
                Some(Ok(batch))
            }
            Ok(None) => None,
            Err(error) => Some(Err(error)),
        }
    }
}

impl RecordBatchReader for Reader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Drop for Reader {
    /// Drops the rows within the runtime, which a cursor needs in order to close itself.
    fn drop(&mut self) {
        let _inside = self.threads.runtime().enter();
        self.rows = None;
    }
}
