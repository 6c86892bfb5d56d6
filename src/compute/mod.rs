//! Work that runs beside its consumer: long computations, streams that are read ahead, and the
//! memory that both hold.
//!
//! Computations run on the runtime's own workers. The blocking pool is slower, and each of its
//! threads keeps a heap.

mod budget;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use datafusion::common::runtime::SpawnedTask;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::mpsc;

pub(crate) use self::budget::{Budget, Grant};
use crate::error::Result;

/// Starts `work`, and has an idle worker watch the sockets meanwhile.
///
/// Tokio runs a new task on the worker that has just left the sockets, and wakes no other. A
/// server's next reply would lie unread until the work is done. A task that wakes itself goes
/// through the queue, which does wake another worker.
pub(crate) fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> SpawnedTask<T> {
    SpawnedTask::spawn(async move {
        requeue().await;
        work()
    })
}

/// Sends the current task through the runtime's queue once.
async fn requeue() {
    let mut queued = false;
    poll_fn(|context| {
        if queued {
            return Poll::Ready(());
        }
        queued = true;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Drives `items` on a task of its own, one item ahead of the consumer.
///
/// The stream ends after its first error. Dropping it stops the task.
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
    Box::pin(Prefetched {
        receiver,
        task: Some(task),
    })
}

/// The consumer's end of [`prefetch`].
struct Prefetched<T> {
    receiver: mpsc::Receiver<Result<T>>,
    /// The task that sends the items. It is `None` once the stream has ended.
    task: Option<SpawnedTask<()>>,
}

impl<T> Stream for Prefetched<T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let this = self.get_mut();
        let Some(task) = &mut this.task else {
            return Poll::Ready(None);
        };
        let last = match ready!(this.receiver.poll_recv(context)) {
            Some(Ok(item)) => return Poll::Ready(Some(Ok(item))),
            Some(Err(error)) => Some(Err(error)),
            // A task that died must not read as the end of the data.
            None => match ready!(task.poll_unpin(context)) {
                Ok(()) => None,
                Err(cause) => Some(Err(cause.into())),
            },
        };
        this.task = None;
        Poll::Ready(last)
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;
    use crate::error::Error;

    #[tokio::test]
    async fn a_prefetched_stream_ends_at_its_first_error() {
        let items = stream::iter([Ok(1), Ok(2), Err(Error::invalid("broken")), Ok(3)]);
        let received: Vec<_> = prefetch(items.boxed()).map(Result::ok).collect().await;
        assert_eq!(received, [Some(1), Some(2), None]);
    }

    #[tokio::test]
    async fn a_task_that_dies_is_an_error_and_not_the_end() {
        let items = stream::iter([1, 2]).map(|item| {
            assert_eq!(item, 1, "the task dies here");
            Ok(item)
        });
        let received: Vec<_> = prefetch(items.boxed()).map(Result::ok).collect().await;
        assert_eq!(received, [Some(1), None]);
    }
}
