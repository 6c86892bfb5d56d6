//! The result of a script's last statement.

use std::ffi::CString;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::ThreadId;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_mongodb::{Progress, Statement, column_text};
use futures::{StreamExt, TryStreamExt};
use pyo3::prelude::*;

use crate::capsules::{self, Capsule};
use crate::errors::{DataWarning, QueryError};
use crate::runtime::Threads;
use crate::session::Session;

type Rows = (SchemaRef, Vec<RecordBatch>);
type Cells = Vec<Option<String>>;

#[pyclass(frozen)]
pub struct Answer {
    session: Session,
    /// A query is run each time that its rows are asked for. Anything else has run, and its rows are `kept`.
    query: Option<Statement>,
    kept: Rows,
    changes_before: u64,
    progress: Mutex<Progress>,
}

impl Answer {
    pub fn of(py: Python<'_>, session: &Session, mut statements: Vec<Statement>) -> PyResult<Self> {
        let query = statements.pop_if(|last| last.is_query());
        let changes_before = query.as_ref().map_or(0, |query| session.changes_to(query));
        let mut answer = Self {
            session: session.clone(),
            query,
            changes_before,
            kept: no_rows(),
            progress: Mutex::default(),
        };
        for statement in statements {
            answer.kept = answer.run_whole(py, statement)?;
        }
        if let Some(query) = answer.query.clone() {
            let inner = session.inner.clone();
            answer.kept = (
                session
                    .threads
                    .wait(py, async move { inner.describe(&query).await })?,
                Vec::new(),
            );
        }
        Ok(answer)
    }

    fn query(&self) -> PyResult<Option<Statement>> {
        match &self.query {
            Some(query) if self.session.changes_to(query) != self.changes_before => {
                Err(QueryError::new_err(
                    "a table of this query has been registered anew or unregistered; take its rows before that, as with to_arrow()",
                ))
            }
            query => Ok(query.clone()),
        }
    }

    fn progress(&self) -> std::sync::MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run_whole(&self, py: Python<'_>, statement: Statement) -> PyResult<Rows> {
        let (session, progress) = (self.session.inner.clone(), Progress::default());
        *self.progress() = progress.clone();
        let rows = self.session.threads.wait(py, async move {
            match session.execute_whole(&statement, &progress).await? {
                Some(rows) => Ok((rows.schema(), rows.try_collect().await?)),
                None => Ok(no_rows()),
            }
        })?;
        let progress = self.progress().clone();
        warn(py, &progress).map(|()| rows)
    }

    fn start(&self, py: Python<'_>, progress: Progress) -> PyResult<SendableRecordBatchStream> {
        let (session, query, (schema, kept)) =
            (self.session.inner.clone(), self.query()?, self.kept.clone());
        self.session.threads.wait(py, async move {
            let rows = if let Some(query) = query {
                session.execute(&query, &progress).await?
            } else {
                None
            };
            Ok(rows.unwrap_or_else(|| {
                Box::pin(RecordBatchStreamAdapter::new(
                    schema,
                    futures::stream::iter(kept).map(Ok),
                ))
            }))
        })
    }
}

#[pymethods]
impl Answer {
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        capsules::of_schema(py, &self.kept.0)
    }

    fn collect<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        let (schema, batches) = self
            .query()?
            .map_or_else(|| Ok(self.kept.clone()), |query| self.run_whole(py, query))?;
        capsules::of_stream(
            py,
            RecordBatchIterator::new(batches.into_iter().map(Ok), schema),
        )
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        let progress = Progress::default();
        if self.query.is_some() {
            *self.progress() = progress.clone();
        }
        let rows = self.start(py, progress.clone())?;
        let (threads, home) = (self.session.threads, std::thread::current().id());
        capsules::of_stream(
            py,
            Reader {
                schema: rows.schema(),
                rows: Some(rows),
                progress,
                threads,
                home,
            },
        )
    }

    /// The names of the columns, and the text of up to `count` of each one's values.
    fn head(&self, py: Python<'_>, count: usize) -> PyResult<Vec<(String, Cells)>> {
        let mut rows = self.start(py, Progress::default())?;
        self.session.threads.wait(py, async move {
            let (schema, mut wanted) = (rows.schema(), count);
            let mut columns: Vec<_> = schema
                .fields()
                .iter()
                .map(|field| (field.name().clone(), Cells::new()))
                .collect();
            while wanted > 0
                && let Some(batch) = rows.try_next().await?
            {
                let batch = batch.slice(0, batch.num_rows().min(wanted));
                wanted -= batch.num_rows();
                for (((_, cells), field), values) in
                    columns.iter_mut().zip(schema.fields()).zip(batch.columns())
                {
                    cells.extend(column_text(field, values)?);
                }
            }
            Ok(columns)
        })
    }

    fn report(&self) -> String {
        serde_json::json!(self.progress().report()).to_string()
    }
}

fn no_rows() -> Rows {
    (Arc::new(Schema::empty()), Vec::new())
}

fn warn(py: Python<'_>, progress: &Progress) -> PyResult<()> {
    for warning in progress.report().warnings() {
        PyErr::warn(
            py,
            &py.get_type::<DataWarning>(),
            &CString::new(warning.replace('\0', " "))?,
            2,
        )?;
    }
    Ok(())
}

struct Reader {
    schema: SchemaRef,
    rows: Option<SendableRecordBatchStream>,
    progress: Progress,
    threads: Threads,
    /// Any other thread may be one that the holder of the GIL waits for.
    home: ThreadId,
}

impl Iterator for Reader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut rows = self.rows.take()?;
        let next = async move { Ok(rows.try_next().await?.map(|batch| (batch, rows))) };
        let outcome = if std::thread::current().id() == self.home {
            let waited = Python::attach(|py| match self.threads.wait(py, next)? {
                None => warn(py, &self.progress).map(|()| None),
                more => Ok(more),
            });
            waited.map_err(|error| error.to_string())
        } else {
            let joined = self.threads.runtime().block_on(self.threads.spawn(next));
            if let Ok(Ok(None)) = joined {
                self.progress
                    .report()
                    .warnings()
                    .iter()
                    .for_each(|warning| eprintln!("warning: {warning}"));
            }
            joined
                .unwrap_or_else(|cause| Err(cause.into()))
                .map_err(|error: datafusion_mongodb::Error| error.to_string())
        };
        // The message becomes a C string.
        let (batch, rows) = match outcome {
            Ok(next) => next?,
            Err(message) => {
                return Some(Err(ArrowError::ExternalError(
                    message.replace('\0', " ").into(),
                )));
            }
        };
        self.rows = Some(rows);
        Some(Ok(batch))
    }
}

impl RecordBatchReader for Reader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Drop for Reader {
    /// A cursor that is dropped closes itself on the runtime.
    fn drop(&mut self) {
        let _inside = self.threads.runtime().enter();
        self.rows = None;
    }
}
