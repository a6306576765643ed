//! Stand-ins, planned replacements, and the gate in front of them and of rollouts.

mod age;
mod canary;
mod exempt;
mod groups;
mod requests;
mod silence;
mod stand_ins;
mod suspension;
mod windows;

use mcm_api::keys::annotation::*;

use super::*;
use crate::DisruptionReason;
use crate::domain::readiness::is_available;

const NOBODY: [&str; 0] = [];
/// The tests begin at midnight, so this is closed for their first two hours.
const AT_TWO: &str = "0 2 * * * 1h";
const COMPLETE: &str = "True NewMachineSetAvailable";

fn recreate() -> Value {
    json!({"type": "Recreate"})
}

/// A running deployment with these settings, and the names of its machines.
fn pool_with(replicas: i32, strategy: Value, settings: Value) -> (Harness, Vec<String>) {
    let mut harness = running_deployment(replicas, strategy);
    harness.annotate_deployment(settings);
    harness.run_briefly();
    let names = harness.live();
    (harness, names)
}

fn plain_pool(replicas: i32) -> (Harness, Vec<String>) {
    pool_with(replicas, rolling(1, 0), json!({}))
}

fn is_reachable(machine: &Machine) -> bool {
    machine.is_deleting() || *machine.phase() != Phase::Unknown
}

impl Harness {
    fn request_replacement(&mut self, name: &str) {
        self.annotate(Kind::Node, name, json!({REPLACE: "a bad disk"}));
        self.run_briefly();
    }

    fn set_and_run(&mut self, key: &str, value: Option<&str>) {
        self.annotate_deployment(json!({key: value}));
        self.run_briefly();
    }

    /// Writes a phase with its time and its operation, as the machine controller does.
    fn enter(&mut self, name: &str, phase: &str, operation: &str) {
        let state = match phase {
            "Failed" | "CrashLoopBackOff" => "Failed",
            "Running" => "Successful",
            _ => "Processing",
        };
        let status = json!({
            "currentStatus": {"phase": phase, "lastUpdateTime": self.now},
            "lastOperation": {"type": operation, "state": state, "lastUpdateTime": self.now},
        });
        self.apply(Kind::Machine, name, json!({"status": status}));
    }

    /// Gives a new machine its Node and lets it run, without running the controller.
    fn join(&mut self, name: &str) {
        self.step_machine(&self.get(name).unwrap());
        self.annotate(Kind::Machine, name, json!({JOIN_DURATION: "1m"}));
        self.enter(name, "Running", "Create");
    }

    /// Plays the machine controller at the health timeout of an unreachable machine.
    fn fall_silent(&mut self, name: &str) {
        self.enter(name, "Unknown", "HealthCheck");
        self.annotate(Kind::Machine, name, json!({AWAITING_STAND_IN: self.now}));
        self.run_briefly();
    }

    fn stand_ins(&self) -> Vec<String> {
        self.names(|it: &Machine| !it.is_deleting() && it.annotation(REPLACES).is_some())
    }

    #[track_caller]
    fn only_stand_in(&self) -> String {
        let [name] = <[String; 1]>::try_from(self.stand_ins()).unwrap();
        name
    }

    /// The live machines of the sets with this class. An update in place changes only the owner.
    fn live_of(&self, class: &str) -> Vec<String> {
        let sets = self.names(|set: &MachineSet| set.spec.template.spec.class.name == class);
        let is_owned = |it: &Machine| it.controller().is_some_and(|set| sets.contains(&set.name));
        self.names(|it: &Machine| !it.is_deleting() && is_owned(it))
    }

    /// Those of these machines that are still live.
    fn survivors(&self, names: &[String]) -> Vec<String> {
        self.live().into_iter().filter(|name| names.contains(name)).collect()
    }

    fn held(&self) -> Vec<String> {
        self.names(|node: &Node| node.annotation(SCALE_DOWN_DISABLED).is_some())
    }

    fn gauge(&self, name: &str) -> f64 {
        self.engine.samples().iter().filter(|it| it.metric.name == name).map(|it| it.value).sum()
    }

    /// What the gauge shows as waiting, such as `3 rollout Window`.
    fn waits(&self) -> Vec<String> {
        let samples = self.engine.samples().into_iter();
        let waits = samples.filter(|it| it.metric.name.ends_with("_disruption_waiting"));
        waits.map(|it| format!("{} {}", it.value, it.labels[2..].join(" "))).collect()
    }

    /// Converges, and returns the most machines and the fewest available ones on the way.
    fn converge_and_measure(&mut self) -> (usize, usize) {
        let (mut most, mut fewest) = (0, usize::MAX);
        for _ in 0..200 {
            self.run_briefly();
            most = most.max(self.all::<Machine>().len());
            fewest = fewest.min(self.names(is_available).len());
            if !self.step_machines(is_reachable) {
                return (most, fewest);
            }
        }
        panic!("the machines never converge");
    }

    /// Asserts that so many machines exist, and that no replacement has left a trace.
    #[track_caller]
    fn assert_settled_at(&self, replicas: usize) {
        assert_eq!((self.live().len(), self.all::<Machine>().len()), (replicas, replicas));
        for machine in self.all::<Machine>() {
            let traces = [REPLACES, STAND_IN_TRY, PLANNED_REPLACEMENT, PASSED_OVER];
            assert_eq!(traces.map(|key| machine.annotation(key)), [None; 4]);
            assert_ne!(machine.annotation(PRIORITY), Some("2"));
        }
        assert_eq!(self.held(), NOBODY);
    }
}
