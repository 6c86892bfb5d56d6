//! Long computations on the runtime's own workers. The blocking pool is slower, and each of its threads keeps a heap.

use std::future::poll_fn;
use std::task::Poll;

use datafusion::common::runtime::SpawnedTask;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::mpsc;

use crate::error::{Error, Result};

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

/// Drives `items` on a task of its own, one item ahead of the consumer. Dropping the stream stops the task.
pub(crate) fn prefetch<T: Send + 'static>(
    mut items: BoxStream<'static, Result<T>>,
) -> BoxStream<'static, Result<T>> {
    let (sender, receiver) = mpsc::channel(1);
    let task = SpawnedTask::spawn(async move {
        while let Some(item) = items.next().await {
            if sender.send(item).await.is_err() {
                break;
            }
        }
    });
    let received = stream::try_unfold((receiver, task), |(mut receiver, task)| async move {
        match receiver.recv().await {
            Some(item) => Ok(Some((item?, (receiver, task)))),
            // A task that died must not read as the end of the data.
            None => task.await.map(|()| None).map_err(Error::from),
        }
    });
    received.boxed()
}
