//! Reading a scrape.

/// One scrape, in Prometheus' text format.
#[derive(Clone, Debug)]
pub struct MetricsPage(pub(crate) String);

impl MetricsPage {
    pub fn text(&self) -> &str {
        &self.0
    }

    /// The sum of the series of `name` that have all of `labels`, if there is any.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value_of = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(key, value): &(&str, &str)| {
                ['{', ','].iter().any(|start| series.contains(&format!("{start}{key}={value:?}")))
            };
            let matches = (series.is_empty() || series.starts_with('{')) && labels.iter().all(has);
            value.parse::<f64>().ok().filter(|_| matches)
        };
        self.0.lines().filter_map(value_of).reduce(|sum, value| sum + value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_selected_by_their_whole_name_and_labels() {
        let text = "# HELP up 9\nup 1\nup_total 2\n\
                    info{name=\"a b\",node_name=\"n\"} 3\ninfo{name=\"c\",node_name=\"n\"} -1\n";
        let metrics = MetricsPage(text.to_owned());
        assert_eq!(metrics.value("up", &[]), Some(1.0));
        assert_eq!(metrics.value("info", &[("name", "a b")]), Some(3.0));
        assert_eq!(metrics.value("info", &[("node_name", "n")]), Some(2.0));
        assert_eq!(metrics.value("info", &[("name", "n")]), None);
    }
}
