//! Collects the engine's samples into metric families.

use std::collections::BTreeMap;

use mcm_core::{Metric, MetricKind, Sample};
use prometheus::proto::MetricFamily;
use prometheus::{
    Registry, Result, register_counter_vec_with_registry as counter,
    register_gauge_vec_with_registry as gauge,
};

#[derive(Clone, Default)]
pub(super) struct Samples(BTreeMap<&'static Metric, BTreeMap<Vec<String>, f64>>);

impl Samples {
    pub(super) fn add(&mut self, Sample { metric, labels, value }: Sample) {
        let stored = self.0.entry(metric).or_default().entry(labels).or_default();
        *stored = if metric.kind == MetricKind::Counter { *stored + value.max(0.0) } else { value };
    }

    pub(super) fn into_families(self) -> Result<Vec<MetricFamily>> {
        let registry = Registry::new();
        for (&Metric { name, help, labels, kind }, series) in self.0 {
            if kind == MetricKind::Counter {
                let counters = counter!(name, help, labels, registry)?;
                for (labels, value) in series {
                    counters.get_metric_with_label_values(&labels)?.inc_by(value);
                }
            } else {
                let gauges = gauge!(name, help, labels, registry)?;
                for (labels, value) in series {
                    gauges.get_metric_with_label_values(&labels)?.set(value);
                }
            }
        }
        Ok(registry.gather())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GAUGE: Metric =
        Metric { name: "level", help: "L.", labels: &["a"], kind: MetricKind::Gauge };
    const COUNTER: Metric = Metric { name: "sum_total", kind: MetricKind::Counter, ..GAUGE };

    #[test]
    fn counters_add_up_and_a_gauge_keeps_its_latest_value() {
        let mut samples = Samples::default();
        for (metric, value) in [(&GAUGE, 2.0), (&COUNTER, 2.0), (&GAUGE, -3.0), (&COUNTER, 3.0)] {
            samples.add(Sample { metric, labels: vec!["x\"\n".to_owned()], value });
        }
        let text = crate::telemetry::metrics::encode(&samples.into_families().unwrap()).unwrap();
        let series: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(series, [r#"level{a="x\"\n"} -3"#, r#"sum_total{a="x\"\n"} 5"#]);
    }

    #[test]
    fn a_sample_with_the_wrong_labels_is_an_error() {
        let mut samples = Samples::default();
        samples.add(Sample { metric: &GAUGE, labels: Vec::new(), value: 1.0 });
        assert!(samples.into_families().is_err());
    }
}
