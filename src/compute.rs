//! Long computations on the runtime's own workers. The blocking pool is slower, and each of its threads keeps a heap.

use std::future::poll_fn;
use std::task::Poll;

use datafusion::common::runtime::SpawnedTask;

/// Starts `work`, and has an idle worker watch the sockets meanwhile.
///
/// Tokio runs a new task on the worker that has just left the sockets, and wakes no other. A server's next reply would
/// lie unread until the work is done. A task that wakes itself goes through the queue, which does wake another worker.
pub(crate) fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> SpawnedTask<T> {
    SpawnedTask::spawn(async move {
        let mut queued = false;
        poll_fn(|context| {
            if std::mem::replace(&mut queued, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        work()
    })
}
