//! Reports each request to EC2, for the metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

/// How a request to EC2 ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// EC2 answered after this long. That an instance does not exist is such an answer.
    Succeeded(Duration),
    /// EC2 refused, or could not be reached.
    Failed,
}

type Report = dyn Fn(&'static str, Outcome) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Meter(pub Option<Arc<Report>>);

impl Meter {
    pub(crate) async fn measure<T, E>(
        &self,
        service: &'static str,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let start = Instant::now();
        let result = request.await;
        if let Some(report) = &self.0 {
            let outcome = result.as_ref().map(|_| Outcome::Succeeded(start.elapsed()));
            report(service, outcome.unwrap_or(Outcome::Failed));
        }
        result
    }
}
