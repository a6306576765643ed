//! Reports each request to EC2, for the metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

/// How a request to EC2 ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ec2Outcome {
    /// EC2 answered after this long. That an instance does not exist is such an answer.
    Succeeded(Duration),
    /// EC2 refused, or could not be reached.
    Failed,
}

type MeterCallback = dyn Fn(&'static str, Ec2Outcome) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Meter(pub Option<Arc<MeterCallback>>);

impl Meter {
    pub(crate) async fn measure<T, E>(
        &self,
        service: &'static str,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let start = Instant::now();
        let result = request.await;
        if let Some(report) = &self.0 {
            let outcome = result.as_ref().map(|_| Ec2Outcome::Succeeded(start.elapsed()));
            report(service, outcome.unwrap_or(Ec2Outcome::Failed));
        }
        result
    }
}
