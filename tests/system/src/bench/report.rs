//! The results as tables and as JSON.

use std::num::NonZeroUsize;
use std::path::Path;

use mcm_e2e::prelude::*;

use super::baseline::Baseline;
use super::growth::{DEPLOYMENTS, Growth};
use super::stages::{BenchRun, StageCost};
use super::targets::{self, Limit, PerformanceTarget};
use super::usage::Usage;

pub(super) struct BenchReport {
    pub(super) ours: BenchRun,
    pub(super) peer: Option<BenchRun>,
    pub(super) growth: Option<Growth>,
    pub(super) baselines: Vec<Baseline>,
}

impl BenchReport {
    pub(super) fn targets(&self) -> Vec<PerformanceTarget> {
        let mut all = targets::of_stages(&self.ours, self.peer.as_ref());
        all.extend(self.growth.iter().flat_map(targets::of_growth));
        all.extend(self.baselines.iter().flat_map(|it| targets::of_scale(&self.ours, it)));
        all
    }

    pub(super) fn save(&self, path: &Path) -> Result<()> {
        let results = json!({
            "machines": self.ours.machines,
            "deployments": self.ours.deployments,
            "podsPerNode": self.ours.pods_per_node,
            "idleSeconds": self.ours.idle_time.as_secs_f64(),
            "processors": std::thread::available_parallelism().ok().map(NonZeroUsize::get),
            "ours": run_json(&self.ours),
            "peer": self.peer.as_ref().map(run_json),
            "growth": self.growth.as_ref().map(growth_json),
            "targets": self.targets().iter().map(target_json).collect::<Value>(),
        });
        write_json(path, &results)
    }
}

pub(super) fn write_json(path: &Path, results: &Value) -> Result<()> {
    std::fs::write(path, format!("{results:#}\n"))
        .with_context(|| format!("cannot write to {}", path.display()))
}

pub(super) fn target_table(targets: impl IntoIterator<Item = PerformanceTarget>) -> String {
    let row = |target: PerformanceTarget| {
        let limit = match target.limit {
            Limit::Value(value) => value.to_string(),
            Limit::Share(share) => format!("{share:.3} of the peer"),
        };
        let verdict = target.is_met().map_or("-", |met| if met { "met" } else { "MISSED" });
        let peer = target.peer.map_or("-".to_owned(), |it| format!("{it:.2}"));
        let ratio = target.ratio().map_or("-".to_owned(), |it| format!("{it:.3}"));
        [target.name, format!("{:.2}", target.ours), peer, ratio, limit, verdict.to_owned()]
    };
    let heading = ["Target", "Ours", "Peer", "Ratio", "At most", "Verdict"];
    table(heading, targets.into_iter().map(row))
}

pub(super) fn run_table(title: &str, run: &BenchRun, with_breakdown: bool) -> String {
    let row = |(name, stage): (&str, &StageCost)| {
        [
            name.to_owned(),
            format!("{:.1}", stage.seconds),
            format!("{:.2}", stage.cpu_seconds()),
            format!("{:.1}", stage.peak_mib()),
            stage.requests.total().to_string(),
            format!("{:.2}", stage.requests_per_machine()),
            stage.requests.probes.to_string(),
        ]
    };
    let heading =
        ["Stage", "Time (s)", "CPU (s)", "Peak (MiB)", "Requests", "Per machine", "Probe"];
    format!(
        "{title}, with {} machines and {} pods a Node\n{}\
         CPU per machine: {:.1} ms. Memory with no machines: {:.1} MiB.\n{}",
        run.machines,
        run.pods_per_node,
        table(heading, run.stages().map(row)),
        run.cpu_seconds_per_machine() * 1000.0,
        run.empty_mib(),
        if with_breakdown { breakdown(run) } else { String::new() },
    )
}

fn breakdown(run: &BenchRun) -> String {
    let usage = run.stages().map(|(name, stage)| (name, stage.usage));
    let usage = [("empty", run.empty)].into_iter().chain(usage).flat_map(|(name, usage)| {
        Binary::BOTH.into_iter().zip(usage).map(move |(controller, it)| {
            let Usage { cpu_seconds: cpu, peak_mib: peak, resident_mib: end } = it;
            let [cpu, peak, end] = [cpu, peak, end].map(|figure| format!("{figure:.2}"));
            [format!("{name:<12} {controller}"), cpu, peak, end]
        })
    });
    let requests = run.stages().flat_map(|(name, stage)| {
        stage.requests.by_kind().map(move |(kind, count)| {
            [
                format!("{name:<12} {:<21} {:<6} {}", kind.controller, kind.verb, kind.resource),
                kind.code.to_string(),
                count.to_string(),
                format!("{:.2}", stage.per_machine(count as f64)),
            ]
        })
    });
    format!(
        "\n{}\n{}",
        table(["Controller", "CPU (s)", "Peak (MiB)", "At the end (MiB)"], usage),
        table(["Request", "Answer", "Count", "Per machine"], requests),
    )
}

pub(super) fn growth_lines(growth: &Growth, with_breakdown: bool) -> String {
    let Growth { delays_ms, few_pods, many_pods, deployments, populated_deployments } = growth;
    let (seconds, cpu) = (deployments.seconds, deployments.cpu_seconds());
    format!(
        "One more machine, beyond the cloud's time: {delays_ms:.0?} ms\n\
         Memory: {:.1} MiB with {} pods, {:.1} MiB with {}\n\
         {DEPLOYMENTS} deployments of one machine have their sets after {:.1} s\n\
         {DEPLOYMENTS} empty deployments have their sets after {seconds:.1} s, \
         for {cpu:.2} s of CPU and {} requests\n{}",
        few_pods.1,
        few_pods.0,
        many_pods.1,
        many_pods.0,
        populated_deployments.seconds,
        deployments.requests.total(),
        if with_breakdown { deployments.requests.to_string() } else { String::new() },
    )
}

/// The first column is aligned to the left, and the others to the right.
fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let cell = |(column, (text, width)): (usize, (&String, usize))| match column {
        0 => format!("{text:<width$}"),
        _ => format!("  {text:>width$}"),
    };
    let line = |row: &[String; N]| row.iter().zip(widths).enumerate().map(cell).collect::<String>();
    rows.iter().map(|row| line(row) + "\n").collect()
}

fn run_json(run: &BenchRun) -> Value {
    let stages = run.stages().map(|(name, stage)| (name, stage_json(stage)));
    json!({
        "emptyMiB": run.empty_mib(),
        "peakMiB": run.peak_mib(),
        "cpuSeconds": run.cpu_seconds(),
        "cpuSecondsPerMachine": run.cpu_seconds_per_machine(),
        "stages": stages.collect::<Value>(),
    })
}

fn stage_json(stage: &StageCost) -> Value {
    let controllers = Binary::BOTH.into_iter().zip(stage.usage).map(|(controller, it)| {
        (controller.to_string(), json!({"cpuSeconds": it.cpu_seconds, "peakMiB": it.peak_mib}))
    });
    let requests = stage.requests.by_kind().map(|(kind, count)| {
        json!({
            "controller": kind.controller,
            "verb": kind.verb,
            "resource": kind.resource,
            "code": kind.code,
            "count": count,
        })
    });
    json!({
        "seconds": stage.seconds,
        "cpuSeconds": stage.cpu_seconds(),
        "peakMiB": stage.peak_mib(),
        "requests": stage.requests.total(),
        "requestsPerMachine": stage.requests_per_machine(),
        "probeRequests": stage.requests.probes,
        "controllers": controllers.collect::<Value>(),
        "requestsByKind": requests.collect::<Value>(),
    })
}

fn growth_json(growth: &Growth) -> Value {
    let memory = |(pods, mib): (usize, f64)| json!({"pods": pods, "residentMiB": mib});
    json!({
        "oneMoreMachineMs": growth.delays_ms,
        "memory": [memory(growth.few_pods), memory(growth.many_pods)],
        "populatedDeployments": {"seconds": growth.populated_deployments.seconds},
        "deployments": {
            "seconds": growth.deployments.seconds,
            "cpuSeconds": growth.deployments.cpu_seconds(),
            "requests": growth.deployments.requests.total(),
        },
    })
}

pub(super) fn target_json(target: &PerformanceTarget) -> Value {
    let limit = match target.limit {
        Limit::Value(value) => json!({"value": value}),
        Limit::Share(share) => json!({"ratio": share}),
    };
    json!({
        "name": target.name,
        "ours": target.ours,
        "peer": target.peer,
        "ratio": target.ratio(),
        "atMost": limit,
        "met": target.is_met(),
    })
}
