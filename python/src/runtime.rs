//! Runs work on Rust's threads while Python waits with the GIL released.

use std::future::poll_fn;
use std::pin::pin;
use std::process;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion_mongodb::{Result, cli};
use pyo3::prelude::*;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::errors::{QueryError, raised};

/// How often a thread that waits lets Python handle its signals.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// The runtime that all sessions of one process share.
///
/// A forked child has none of its threads, and so must make a runtime of its own.
#[derive(Clone, Copy, Debug)]
pub struct Threads {
    runtime: &'static Runtime,
    /// The id of the process that made the runtime.
    process: u32,
}

impl Threads {
    /// The runtime of this process, which is made at the first call.
    pub fn of_this_process() -> PyResult<Self> {
        static LATEST: Mutex<Option<Threads>> = Mutex::new(None);
        let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(threads) = *latest
            && threads.are_alive()
        {
            return Ok(threads);
        }
        // It is leaked, since a child that dropped it would wait for threads that it does not have.
        let threads = Self {
            runtime: Box::leak(Box::new(cli::runtime()?)),
            process: process::id(),
        };
        *latest = Some(threads);
        Ok(threads)
    }

    /// Whether the threads exist in this process, which they do not after a fork.
    fn are_alive(self) -> bool {
        self.process == process::id()
    }

    pub fn runtime(self) -> &'static Runtime {
        self.runtime
    }

    /// Runs `work` and waits for it, without the GIL. Ctrl-C drops `work`, which cancels it.
    pub fn wait<T: Send + 'static>(
        self,
        py: Python<'_>,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> PyResult<T> {
        if !self.are_alive() {
            return Err(QueryError::new_err(
                "this connection was made before a fork; call connect in the new process",
            ));
        }
        let mut task = self.spawn(work);
        loop {
            let wait_a_while = async { timeout(SIGNAL_CHECK, &mut task).await };
            match py.detach(|| self.runtime.block_on(wait_a_while)) {
                Ok(joined) => return joined.map_err(raised)?.map_err(raised),
                Err(_) => py.check_signals()?,
            }
        }
    }

    /// Starts `work` from any thread. Dropping the task cancels it.
    pub fn spawn<T: Send + 'static>(
        self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> SpawnedTask<T> {
        let _inside = self.runtime.enter();
        SpawnedTask::spawn(work)
    }

    /// Enters this runtime for each poll of `work`, so that another library's runtime can poll it.
    pub async fn inside<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            let _inside = self.runtime.enter();
            work.as_mut().poll(context)
        })
        .await
    }
}
