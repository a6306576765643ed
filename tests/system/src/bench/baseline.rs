//! The cost per machine in an earlier run, against which a larger pool is judged.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub(super) struct Baseline {
    pub(super) machines: u64,
    pub(super) cpu_seconds_per_machine: f64,
    /// For up, one by one and roll.
    pub(super) requests_per_machine: [f64; 3],
    /// `None` after a short run.
    pub(super) requests_per_deletion: Option<f64>,
}

impl Baseline {
    /// Reads the JSON that a run has saved.
    pub(super) fn read(path: &Path, is_short: bool) -> Result<Self> {
        let text = std::fs::read_to_string(path);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        let results = serde_json::from_str(&text).ok();
        let baseline = (results.as_ref().and_then(Self::from_results))
            .with_context(|| format!("{} holds no results of the benchmark", path.display()))?;
        ensure!(
            baseline.requests_per_deletion.is_none() == is_short,
            "{} holds other stages: give --short to both runs or to neither",
            path.display()
        );
        Ok(baseline)
    }

    fn from_results(results: &Value) -> Option<Self> {
        let ours = &results["ours"];
        let requests = |stage: &str| ours["stages"][stage]["requestsPerMachine"].as_f64();
        Some(Self {
            machines: results["machines"].as_u64()?,
            cpu_seconds_per_machine: ours["cpuSecondsPerMachine"].as_f64()?,
            requests_per_machine: [requests("up")?, requests("one-by-one")?, requests("roll")?],
            requests_per_deletion: requests("delete"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::report::BenchReport;
    use super::super::stages::{BenchRun, StageCost};
    use super::super::usage::Usage;
    use super::*;

    #[test]
    fn what_a_run_saves_is_a_baseline_and_nothing_else_is() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        for text in ["", "[]", r#"{"machines": 4, "ours": 1}"#] {
            std::fs::write(&file, text)?;
            let problem = Baseline::read(file.path(), true).unwrap_err().to_string();
            assert!(problem.ends_with("holds no results of the benchmark"), "{problem}");
        }

        let usage = [Usage { cpu_seconds: 1.0, ..Usage::default() }; 2];
        let ours = BenchRun {
            machines: 4,
            up: StageCost { usage, ..StageCost::default() },
            ..BenchRun::default()
        };
        BenchReport { ours, peer: None, growth: None, baselines: Vec::new() }.save(file.path())?;
        let expected = Baseline {
            machines: 4,
            cpu_seconds_per_machine: 0.5,
            requests_per_machine: [0.0; 3],
            requests_per_deletion: None,
        };
        assert_eq!(Baseline::read(file.path(), true)?, expected);
        let problem = Baseline::read(file.path(), false).unwrap_err().to_string();
        assert!(problem.ends_with("give --short to both runs or to neither"), "{problem}");
        Ok(())
    }
}
