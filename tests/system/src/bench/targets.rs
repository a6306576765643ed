//! The figures that we hold ourselves to.

use super::baseline::Baseline;
use super::growth::{DEPLOYMENTS, Growth};
use super::stages::BenchRun;

/// Up to this size the rate limits hardly bind, and a rollout has to be much faster.
const SMALL_POOL: usize = 50;
const LARGE_POOL: usize = 5000;
/// How many times the cost per machine may be that of a smaller pool.
const SCALE_LIMIT: f64 = 1.1;
/// Resident memory moves by a few pages without any cause.
const MEMORY_NOISE_MIB: f64 = 0.5;

#[derive(Debug)]
pub(super) struct PerformanceTarget {
    pub(super) name: String,
    pub(super) ours: f64,
    pub(super) peer: Option<f64>,
    pub(super) limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Limit {
    Value(f64),
    /// Of the peer's figure.
    Share(f64),
}

impl PerformanceTarget {
    pub(super) fn at_most(name: String, ours: f64, limit: f64) -> Self {
        Self { name, ours, peer: None, limit: Limit::Value(limit) }
    }

    pub(super) fn ratio(&self) -> Option<f64> {
        self.peer.filter(|peer| *peer > 0.0).map(|peer| self.ours / peer)
    }

    /// Unknown if it takes a peer, and there was none.
    pub(super) fn is_met(&self) -> Option<bool> {
        match self.limit {
            Limit::Value(limit) => Some(self.ours <= limit),
            Limit::Share(share) => self.peer.map(|peer| self.ours <= peer * share),
        }
    }
}

pub(super) fn of_stages(ours: &BenchRun, peer: Option<&BenchRun>) -> Vec<PerformanceTarget> {
    use Limit::{Share, Value};

    // There is no target for a stage that was left out.
    let target = |name: &str, figure: fn(&BenchRun) -> Option<f64>, limit| {
        let (name, peer) = (name.to_owned(), peer.and_then(figure));
        Some(PerformanceTarget { name, ours: figure(ours)?, peer, limit })
    };
    // Each pod takes one eviction.
    let [up, roll, delete] = [8.0, 22.0 + ours.pods_per_node as f64, 9.0].map(Value);
    let roll_share = if ours.machines <= SMALL_POOL { 0.125 } else { 0.4 };
    let targets = [
        target("Requests per machine, up", |it| Some(it.up.requests_per_machine()), up),
        target("Requests per machine, roll", |it| Some(it.roll.requests_per_machine()), roll),
        target("Requests per machine, delete", BenchRun::requests_per_deletion, delete),
        target("Requests while idle", |it| Some(it.idle.requests.total() as f64), Value(0.0)),
        target(
            "Requests for Node updates",
            |it| Some(it.node_updates.as_ref()?.requests.total() as f64),
            Value(0.0),
        ),
        target("CPU over all stages (s)", |it| Some(it.cpu_seconds()), Share(0.08)),
        target(
            "CPU for Node updates (s)",
            |it| Some(it.node_updates.as_ref()?.cpu_seconds()),
            Share(0.15),
        ),
        target("Peak memory (MiB)", |it| Some(it.peak_mib()), Share(0.16)),
        target("Memory with no machines (MiB)", |it| Some(it.empty_mib()), Share(0.2)),
        target("Up (s)", |it| Some(it.up.seconds), Share(1.0)),
        target("Roll (s)", |it| Some(it.roll.seconds), Share(roll_share)),
        target("Delete (s)", |it| Some(it.delete.as_ref()?.seconds), Share(0.6)),
        target(
            "Peak memory of a large pool (MiB)",
            |it| (it.machines == LARGE_POOL).then(|| it.peak_mib()),
            Value(100.0),
        ),
    ];
    targets.into_iter().flatten().collect()
}

pub(super) fn of_growth(growth: &Growth) -> [PerformanceTarget; 3] {
    let median_delay =
        growth.delays_ms.get(growth.delays_ms.len() / 2).copied().unwrap_or(f64::NAN);
    let for_pods = growth.many_pods.1 - growth.few_pods.1;
    [
        ("One more machine, beyond the cloud (ms)".to_owned(), median_delay, 200.0),
        ("Memory for ten times the pods (MiB)".to_owned(), for_pods, MEMORY_NOISE_MIB),
        (format!("Sets for {DEPLOYMENTS} empty deployments (s)"), growth.deployments.seconds, 8.0),
    ]
    .map(|(name, ours, limit)| PerformanceTarget::at_most(name, ours, limit))
}

pub(super) fn of_scale(ours: &BenchRun, baseline: &Baseline) -> Vec<PerformanceTarget> {
    let [up, one_by_one, roll] = baseline.requests_per_machine;
    let deletions = ours.requests_per_deletion().zip(baseline.requests_per_deletion);
    let factors = [
        ("CPU", ours.cpu_seconds_per_machine() / baseline.cpu_seconds_per_machine),
        ("Requests, up", ours.up.requests_per_machine() / up),
        ("Requests, one by one", ours.one_by_one.requests_per_machine() / one_by_one),
        ("Requests, roll", ours.roll.requests_per_machine() / roll),
    ];
    let delete = deletions.map(|(ours, theirs)| ("Requests, delete", ours / theirs));
    let target = |(cost, factor)| {
        let name = format!("{cost}, per machine (times that with {})", baseline.machines);
        PerformanceTarget::at_most(name, factor, SCALE_LIMIT)
    };
    factors.into_iter().chain(delete).map(target).collect()
}

#[cfg(test)]
mod tests {
    use super::super::stages::StageCost;
    use super::*;

    #[test]
    fn a_target_is_met_up_to_its_limit_and_a_share_needs_a_peer() {
        use Limit::{Share, Value};
        for (ours, peer, limit, is_met, ratio) in [
            (9.0, None, Value(9.0), Some(true), None),
            (9.5, Some(19.0), Value(9.0), Some(false), Some(0.5)),
            (0.0, Some(0.0), Value(0.0), Some(true), None),
            (1.0, Some(4.0), Share(0.25), Some(true), Some(0.25)),
            (2.0, Some(4.0), Share(0.25), Some(false), Some(0.5)),
            (1.0, None, Share(0.25), None, None),
            (f64::NAN, None, Value(200.0), Some(false), None),
        ] {
            let target = PerformanceTarget { name: String::new(), ours, peer, limit };
            assert_eq!((target.is_met(), target.ratio()), (is_met, ratio), "{target:?}");
        }
    }

    #[test]
    fn a_stage_that_was_left_out_has_no_target() {
        let names = |run| Vec::from_iter(of_stages(&run, None).into_iter().map(|it| it.name));
        let whole = BenchRun { delete: Some(StageCost::default()), ..BenchRun::default() };
        assert!(names(whole).contains(&"Delete (s)".to_owned()));
        assert!(!names(BenchRun::default()).join(" ").to_lowercase().contains("delete"));
    }

    #[test]
    fn a_small_pool_has_to_roll_faster() {
        for (machines, is_met) in [(50, false), (500, true)] {
            let run = |seconds| BenchRun {
                machines,
                roll: StageCost { seconds, ..StageCost::default() },
                ..BenchRun::default()
            };
            let targets = of_stages(&run(30.0), Some(&run(100.0)));
            let roll = targets.iter().find(|it| it.name == "Roll (s)").unwrap();
            assert_eq!(roll.is_met(), Some(is_met), "{machines} machines");
        }
    }
}
