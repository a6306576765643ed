//! Collects the engine's samples into metric families.

use std::collections::BTreeMap;

use mcm_core::{MetricKind, Sample};
use prometheus::proto::MetricFamily;
use prometheus::{
    Registry, Result, register_counter_vec_with_registry as counter,
    register_gauge_vec_with_registry as gauge,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SampleFamily {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    is_counter: bool,
}

#[derive(Clone, Default)]
pub(super) struct Samples(BTreeMap<SampleFamily, BTreeMap<Vec<String>, f64>>);

impl Extend<Sample> for Samples {
    fn extend<I: IntoIterator<Item = Sample>>(&mut self, samples: I) {
        for Sample { metric, labels, value, .. } in samples {
            let is_counter = metric.kind == MetricKind::Counter;
            let family = SampleFamily {
                name: metric.name,
                help: metric.help,
                labels: metric.labels,
                is_counter,
            };
            self.add(family, labels, value);
        }
    }
}

impl Samples {
    fn add(&mut self, family: SampleFamily, labels: Vec<String>, value: f64) {
        let stored = self.0.entry(family).or_default().entry(labels).or_default();
        *stored = if family.is_counter { *stored + value.max(0.0) } else { value };
    }

    pub(super) fn into_families(self) -> Result<Vec<MetricFamily>> {
        let registry = Registry::new();
        for (SampleFamily { name, help, labels, is_counter }, series) in self.0 {
            if is_counter {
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

    const GAUGE: SampleFamily =
        SampleFamily { name: "level", help: "L.", labels: &["a"], is_counter: false };
    const COUNTER: SampleFamily = SampleFamily { name: "sum_total", is_counter: true, ..GAUGE };

    #[test]
    fn counters_add_up_and_a_gauge_keeps_its_latest_value() {
        let mut samples = Samples::default();
        for (family, value) in [(GAUGE, 2.0), (COUNTER, 2.0), (GAUGE, -3.0), (COUNTER, 3.0)] {
            samples.add(family, vec!["x\"\n".to_owned()], value);
        }
        let text = crate::telemetry::metrics::encode(&samples.into_families().unwrap()).unwrap();
        let series: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(series, [r#"level{a="x\"\n"} -3"#, r#"sum_total{a="x\"\n"} 5"#]);
    }

    #[test]
    fn a_sample_with_the_wrong_labels_is_an_error() {
        let mut samples = Samples::default();
        samples.add(GAUGE, Vec::new(), 1.0);
        assert!(samples.into_families().is_err());
    }
}
