//! The result of a script's last statement.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_mongodb::{Progress, Result, Statement, column_text};
use futures::{StreamExt, TryStreamExt, stream};
use pyo3::prelude::*;

use crate::capsules::{self, Capsule};
use crate::errors::{QueryError, warn_of_misfits};
use crate::reader::Reader;
use crate::session::Session;

/// A column's name, and the text of its values.
type TextColumn = (String, Vec<Option<String>>);

/// Rows that are held in memory.
#[derive(Clone)]
struct Rows {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl Rows {
    fn empty(schema: SchemaRef) -> Self {
        Self {
            schema,
            batches: Vec::new(),
        }
    }

    /// What a statement gives that returns no rows, and so has no columns.
    fn none() -> Self {
        Self::empty(Arc::new(Schema::empty()))
    }

    fn into_stream(self) -> SendableRecordBatchStream {
        let batches = stream::iter(self.batches).map(Ok);
        Box::pin(RecordBatchStreamAdapter::new(self.schema, batches))
    }
}

/// The result of a script's last statement.
///
/// A query is run each time that its rows are asked for. Any other statement has run already.
#[pyclass(frozen)]
pub struct Answer {
    session: Session,
    /// The last statement, if it is a query.
    query: Option<Statement>,
    /// The rows of a statement that has run. For a query this is only the schema.
    kept: Rows,
    /// What [`Session::changes_to`] gave for the query when the script was run.
    changes_before: u64,
    /// The counts of the latest run.
    progress: Mutex<Progress>,
}

impl Answer {
    /// Runs a script's statements. If the last one is a query, that one is only planned.
    pub fn of(py: Python<'_>, session: &Session, mut statements: Vec<Statement>) -> PyResult<Self> {
        let query = statements.pop_if(|last| last.is_query());
        let changes_before = query.as_ref().map_or(0, |query| session.changes_to(query));
        let mut answer = Self {
            session: session.clone(),
            query,
            changes_before,
            kept: Rows::none(),
            progress: Mutex::default(),
        };
        for statement in statements {
            answer.kept = answer.run_whole(py, statement)?;
        }
        if let Some(query) = answer.query.clone() {
            let inner = session.inner.clone();
            let describe = async move { inner.describe(&query).await };
            answer.kept = Rows::empty(session.threads.wait(py, describe)?);
        }
        Ok(answer)
    }

    /// The query to run, if there is one. It is an error if its names mean other tables by now.
    fn query(&self) -> PyResult<Option<Statement>> {
        if let Some(query) = &self.query
            && self.session.changes_to(query) != self.changes_before
        {
            return Err(QueryError::new_err(
                "a table of this query has been registered anew or unregistered; \
                 take its rows before that, as with to_arrow()",
            ));
        }
        Ok(self.query.clone())
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs a statement to its end, and warns of any misfits.
    fn run_whole(&self, py: Python<'_>, statement: Statement) -> PyResult<Rows> {
        let session = self.session.inner.clone();
        let progress = Progress::default();
        *self.progress() = progress.clone();
        let counts = progress.clone();
        let rows = self.session.threads.wait(py, async move {
            let Some(rows) = session.execute_whole(&statement, &counts).await? else {
                return Ok(Rows::none());
            };
            Ok(Rows {
                schema: rows.schema(),
                batches: rows.try_collect().await?,
            })
        })?;
        warn_of_misfits(py, &progress)?;
        Ok(rows)
    }

    /// A stream of the rows: from a new run of the query, or else those that are kept.
    fn start(&self, py: Python<'_>, progress: Progress) -> PyResult<SendableRecordBatchStream> {
        let session = self.session.inner.clone();
        let query = self.query()?;
        let kept = self.kept.clone();
        self.session.threads.wait(py, async move {
            if let Some(query) = query
                && let Some(rows) = session.execute(&query, &progress).await?
            {
                return Ok(rows);
            }
            Ok(kept.into_stream())
        })
    }
}

#[pymethods]
impl Answer {
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        capsules::of_schema(py, &self.kept.schema)
    }

    /// A stream of rows that have all been read before it is returned.
    fn collect<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        let rows = match self.query()? {
            Some(query) => self.run_whole(py, query)?,
            None => self.kept.clone(),
        };
        let batches = rows.batches.into_iter().map(Ok);
        capsules::of_stream(py, RecordBatchIterator::new(batches, rows.schema))
    }

    /// A stream of rows that are read as they are asked for.
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        let progress = Progress::default();
        if self.query.is_some() {
            *self.progress() = progress.clone();
        }
        let rows = self.start(py, progress.clone())?;
        capsules::of_stream(py, Reader::new(rows, progress, self.session.threads))
    }

    /// The names of the columns, and the text of up to `count` of each one's values.
    fn head(&self, py: Python<'_>, count: usize) -> PyResult<Vec<TextColumn>> {
        let rows = self.start(py, Progress::default())?;
        self.session
            .threads
            .wait(py, first_rows_as_text(rows, count))
    }

    /// The counts of the latest run, as JSON.
    fn report(&self) -> String {
        serde_json::json!(self.progress().report()).to_string()
    }
}

async fn first_rows_as_text(
    mut rows: SendableRecordBatchStream,
    mut wanted: usize,
) -> Result<Vec<TextColumn>> {
    let schema = rows.schema();
    let mut columns: Vec<TextColumn> = Vec::new();
    for field in schema.fields() {
        columns.push((field.name().clone(), Vec::new()));
    }
    while wanted > 0
        && let Some(batch) = rows.try_next().await?
    {
        let batch = batch.slice(0, batch.num_rows().min(wanted));
        wanted -= batch.num_rows();
        let arrays = schema.fields().iter().zip(batch.columns());
        for ((_, texts), (field, array)) in columns.iter_mut().zip(arrays) {
            texts.extend(column_text(field, array)?);
        }
    }
    Ok(columns)
}
