//! Runs work on Rust's threads while Python waits with the GIL released.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use pyo3::prelude::*;
use tokio::runtime::Runtime;

use crate::errors::{QueryError, raised};

const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// The runtime of one process. A fork has none of its threads.
#[derive(Clone, Copy, Debug)]
pub struct Threads {
    runtime: &'static Runtime,
    process: u32,
}

impl Threads {
    pub fn of_this_process() -> PyResult<Self> {
        static LATEST: Mutex<Option<Threads>> = Mutex::new(None);
        let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(match latest.filter(|threads| threads.are_alive()) {
            Some(threads) => threads,
            None => *latest.insert(Self {
                runtime: Box::leak(Box::new(datafusion_mongodb::cli::runtime()?)),
                process: std::process::id(),
            }),
        })
    }

    fn are_alive(self) -> bool {
        self.process == std::process::id()
    }

    pub fn runtime(self) -> &'static Runtime {
        self.runtime
    }

    /// Ctrl-C drops `work`, which cancels it.
    pub fn wait<T: Send + 'static>(
        self,
        py: Python<'_>,
        work: impl Future<Output = datafusion_mongodb::Result<T>> + Send + 'static,
    ) -> PyResult<T> {
        if !self.are_alive() {
            return Err(QueryError::new_err(
                "this connection was made before a fork; call connect in the new process",
            ));
        }
        let mut task = self.spawn(work);
        loop {
            match py.detach(|| {
                self.runtime
                    .block_on(async { tokio::time::timeout(SIGNAL_CHECK, &mut task).await })
            }) {
                Ok(joined) => return joined.map_err(raised)?.map_err(raised),
                Err(_) => py.check_signals()?,
            }
        }
    }

    pub fn spawn<T: Send + 'static>(
        self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> SpawnedTask<T> {
        let _inside = self.runtime.enter();
        SpawnedTask::spawn(work)
    }

    /// For a future that another library's runtime polls.
    pub async fn inside<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|context| {
            let _inside = self.runtime.enter();
            work.as_mut().poll(context)
        })
        .await
    }
}
