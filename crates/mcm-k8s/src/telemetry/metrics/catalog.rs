//! Describes every metric, including those that have no series yet.

use mcm_core::{Metric, MetricKind};
use parking_lot::Mutex;
use prometheus::Result;
use prometheus::core::Collector;
use prometheus::proto::{MetricFamily, MetricType};
use serde::Serialize;

#[derive(Clone, Serialize)]
pub(crate) struct Description {
    name: String,
    #[serde(rename = "type")]
    type_: &'static str,
    labels: Vec<String>,
    help: String,
}

impl From<&Metric> for Description {
    fn from(metric: &Metric) -> Self {
        Self {
            name: metric.name.to_owned(),
            type_: if metric.kind == MetricKind::Counter { "counter" } else { "gauge" },
            labels: metric.labels.iter().map(|label| (*label).to_owned()).collect(),
            help: metric.help.to_owned(),
        }
    }
}

/// A registry that also keeps descriptions, because `gather` leaves out families without series.
#[derive(Default)]
pub(super) struct DescribedRegistry {
    inner: prometheus::Registry,
    descriptions: Mutex<Vec<Description>>,
}

impl DescribedRegistry {
    pub(super) fn register(&self, collector: Box<dyn Collector>) -> Result<()> {
        let families = collector.desc().into_iter().zip(collector.collect());
        self.descriptions.lock().extend(families.map(|(it, family)| Description {
            name: it.fq_name.clone(),
            type_: match family.get_field_type() {
                MetricType::COUNTER => "counter",
                MetricType::HISTOGRAM => "histogram",
                _ => "gauge",
            },
            labels: it.variable_labels.clone(),
            help: it.help.clone(),
        }));
        self.inner.register(collector)
    }

    pub(super) fn gather(&self) -> Vec<MetricFamily> {
        self.inner.gather()
    }

    pub(super) fn descriptions(&self) -> Vec<Description> {
        self.descriptions.lock().clone()
    }
}
