//! Background tasks, none of which may fail unnoticed.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::mpsc;

use super::fatal::FatalError;

#[derive(Clone)]
pub(crate) struct Tasks {
    fatal: mpsc::Sender<FatalError>,
}

impl Tasks {
    /// The receiver gets the first reason to end the process.
    pub(crate) fn new() -> (Self, mpsc::Receiver<FatalError>) {
        let (fatal, first) = mpsc::channel(1);
        (Self { fatal }, first)
    }

    /// Spawns on the current runtime. A panic of the task ends the process.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let tasks = self.clone();
        tokio::spawn(AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
            if let Err(panic) = outcome {
                tasks.end_process(FatalError::Panic(panic_message(&*panic).to_owned()));
            }
        }));
    }

    pub(crate) fn end_process(&self, reason: FatalError) {
        let _ = self.fatal.try_send(reason);
    }
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_of_a_task_is_fatal() {
        let (tasks, mut fatal) = Tasks::new();
        tasks.spawn(async { panic!("out of order") });
        assert_eq!(fatal.recv().await.unwrap().to_string(), "a task panicked: out of order");
    }
}
