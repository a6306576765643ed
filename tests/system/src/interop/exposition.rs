//! The metric and label names of a scrape, as far as dashboards and alerts may rely on them.

use std::collections::BTreeSet;

/// Families that describe the insides of a Go program.
const GO_PREFIXES: [&str; 4] = ["go_", "process_", "promhttp_", "mcm_reflector_"];

/// Only the process that saw a machine being made has these.
const OF_CREATION: [&str; 3] =
    ["mcm_machine_create_", "mcm_machine_initialize_", "mcm_machine_join_"];

/// Each kind of series, such as `mcm_machine_set_info{name,namespace}`.
pub(super) fn series(scrape: &str) -> BTreeSet<String> {
    let is_series = |line: &&str| {
        !line.is_empty()
            && !line.starts_with('#')
            && !GO_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
    };
    scrape.lines().filter(is_series).map(shape).collect()
}

/// The [`series`] that a successor must have too.
pub(super) fn lasting_series(scrape: &str) -> BTreeSet<String> {
    let mut series = series(scrape);
    series.retain(|it| !OF_CREATION.iter().any(|prefix| it.starts_with(prefix)));
    series
}

fn shape(line: &str) -> String {
    let (name, rest) = line.split_once(['{', ' ']).unwrap_or((line, ""));
    let rest = rest.replace(r"\\", "").replace(r#"\""#, "");
    let outside_of_quotes = rest.split('"').step_by(2);
    let labels: BTreeSet<_> =
        outside_of_quotes.filter_map(|it| it.trim_start_matches(',').strip_suffix('=')).collect();
    format!("{name}{{{}}}", labels.into_iter().collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_reduced_to_their_names() {
        let scrape = r#"# TYPE up gauge
up 1
go_threads 7
info{zone="a=\",b=",name="c\\"} 1
info{name="",zone="d"} 1
mcm_machine_join_duration_seconds{zone="a"} 4
"#;
        let lasting = ["info{name,zone}", "up{}"].map(String::from);
        assert_eq!(lasting_series(scrape), lasting.into());
        assert!(series(scrape).contains("mcm_machine_join_duration_seconds{zone}"));
    }
}
