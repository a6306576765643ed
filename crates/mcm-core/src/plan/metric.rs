//! Metrics as plain values.

use mcm_provider::Code;

/// The codes whose counters begin at 0. With all codes, there would be twice as many series.
pub const COMMON_ERROR_CODES: [Code; 8] = [
    Code::Unknown,
    Code::InvalidArgument,
    Code::DeadlineExceeded,
    Code::PermissionDenied,
    Code::ResourceExhausted,
    Code::Internal,
    Code::Unavailable,
    Code::Unauthenticated,
];

/// How a metric's samples combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MetricKind {
    /// The samples add up.
    Counter,
    /// The latest sample replaces earlier ones.
    Gauge,
}

/// The description of a Prometheus metric.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: MetricKind,
    /// The names of its labels.
    pub labels: &'static [&'static str],
}

impl Metric {
    pub(crate) const fn gauge(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
    ) -> Self {
        Self { name, help, kind: MetricKind::Gauge, labels }
    }

    pub(crate) const fn counter(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
    ) -> Self {
        Self { name, help, kind: MetricKind::Counter, labels }
    }

    pub(crate) fn sample(&'static self, labels: &[&str], value: impl Into<f64>) -> Sample {
        let labels = labels.iter().map(|label| (*label).to_owned()).collect();
        Sample { metric: self, labels, value: value.into() }
    }
}

/// One value of a [`Metric`].
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub metric: &'static Metric,
    /// The value of each of its labels, in their order.
    pub labels: Vec<String>,
    pub value: f64,
}

/// Declares metrics, and `CATALOG` with all of them, so that the reference can lack none.
macro_rules! catalog {
    ($($visibility:vis static $name:ident: Metric = $metric:expr;)+) => {
        $($visibility static $name: Metric = $metric;)+
        static CATALOG: &[&Metric] = &[$(&$name),+];
    };
}
pub(crate) use catalog;

/// The status of a condition as a gauge shows it.
pub(crate) fn condition_value(status: &str) -> u8 {
    match status {
        "False" => 0,
        "True" => 1,
        _ => 2,
    }
}
