//! A session.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::MemTable;
use datafusion_mongodb::{Statement, cli, parse_size};
use pyo3::prelude::*;

use crate::answer::Answer;
use crate::capsules::{Capsule, read_schema, read_stream};
use crate::errors::{NotFoundError, raised};
use crate::foreign::{Catalog, Table};
use crate::runtime::Threads;

#[pyclass(frozen, skip_from_py_object)]
#[derive(Clone)]
pub struct Session {
    pub inner: Arc<datafusion_mongodb::Session>,
    pub threads: Threads,
    /// How often each name has been given to a table, or taken from one.
    changes: Arc<Mutex<HashMap<String, u64>>>,
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python<'_>,
        source: Option<String>,
        sources: Vec<(String, String)>,
        timezone: Option<String>,
        memory_limit: Option<&str>,
    ) -> PyResult<Self> {
        let mut builder = datafusion_mongodb::Session::builder();
        builder = source
            .into_iter()
            .fold(builder, |builder, source| builder.source(source));
        builder = sources
            .into_iter()
            .fold(builder, |builder, (name, source)| {
                builder.named_source(name, source)
            });
        builder = timezone
            .into_iter()
            .fold(builder, |builder, zone| builder.timezone(zone));
        if let Some(bytes) = memory_limit
            .map(parse_size)
            .transpose()
            .map_err(raised)?
            .or_else(cli::default_memory_limit)
        {
            builder = builder.memory_limit(bytes as usize);
        }
        let threads = Threads::of_this_process()?;
        Ok(Self {
            inner: Arc::new(threads.wait(py, builder.build())?),
            threads,
            changes: Arc::default(),
        })
    }

    fn sql(&self, py: Python<'_>, script: String, params: String) -> PyResult<Answer> {
        let session = self.inner.clone();
        let statements = self
            .threads
            .wait(py, async move { session.parse_with(&script, &params) })?;
        Answer::of(py, self, statements).inspect_err(|_| {
            // An interrupted write removes its staged files.
            let session = self.inner.clone();
            let settled = async move {
                session.settle().await;
                Ok(())
            };
            self.threads.wait(py, settled).ok();
        })
    }

    fn table(
        &self,
        py: Python<'_>,
        database: Option<&str>,
        collection: &str,
        schema: Option<Capsule<'_>>,
        options: Vec<(String, String)>,
    ) -> PyResult<Table> {
        let mut builder = self
            .inner
            .collection(database, collection)
            .map_err(raised)?;
        if let Some(schema) = schema {
            builder = builder.schema(Arc::new(read_schema(&schema)?));
        }
        let build = async move {
            options
                .iter()
                .try_fold(builder, |builder, (key, value)| builder.option(key, value))?
                .build()
                .await
        };
        Ok(Table {
            inner: Arc::new(self.threads.wait(py, build)?),
            threads: self.threads,
        })
    }

    fn catalog(&self, source: Option<&str>) -> PyResult<Catalog> {
        let name = source.map_or_else(
            || {
                self.inner
                    .context()
                    .state()
                    .config_options()
                    .catalog
                    .default_catalog
                    .clone()
            },
            str::to_owned,
        );
        let inner = self
            .inner
            .context()
            .catalog(&name)
            .ok_or_else(|| NotFoundError::new_err(format!("there is no source {name}")))?;
        Ok(Catalog {
            inner,
            threads: self.threads,
        })
    }

    fn register_table(&self, name: &str, table: &Table) -> PyResult<()> {
        self.register(name, table.inner.clone())
    }

    fn register_rows(&self, name: &str, stream: Capsule<'_>) -> PyResult<()> {
        let (schema, batches) = read_stream(&stream)?;
        self.register(
            name,
            Arc::new(MemTable::try_new(schema, vec![batches]).map_err(raised)?),
        )
    }

    fn unregister(&self, name: &str) -> PyResult<()> {
        *self
            .changes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(name.to_owned())
            .or_default() += 1;
        self.inner
            .context()
            .deregister_table(TableReference::bare(name))
            .map(drop)
            .map_err(raised)
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let session = self.inner.clone();
        self.threads.wait(py, async move {
            session.close().await;
            Ok(())
        })
    }
}

impl Session {
    /// A number that grows whenever one of the statement's tables is replaced.
    pub fn changes_to(&self, statement: &Statement) -> u64 {
        let changes = self.changes.lock().unwrap_or_else(PoisonError::into_inner);
        statement
            .table_names()
            .iter()
            .filter_map(|name| changes.get(name))
            .sum()
    }

    fn register(&self, name: &str, table: Arc<dyn TableProvider>) -> PyResult<()> {
        self.unregister(name)?;
        self.inner
            .context()
            .register_table(TableReference::bare(name), table)
            .map(drop)
            .map_err(raised)
    }
}
