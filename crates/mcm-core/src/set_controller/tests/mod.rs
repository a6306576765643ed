//! Tests against an API server in memory. They play the machine controller and the node agent.

mod absent_replicas;
mod autoscaler;
mod cost;
mod deployments;
mod disruption;
mod exploration;
mod failed_machines;
mod in_place;
mod overshoot;
mod ownership;
mod pause;
mod revision_properties;
mod rollouts;
mod selectors;
mod sets;

use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::{annotation, finalizer, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};
use serde_json::{Value, json};

use super::SetSettings;
use super::machine_deployment::{is_tainted, update_reason};
use crate::object::time::{minutes, seconds};
use crate::object::{Meta, Typed};
use crate::testing::{Harness, NAMESPACE};
use crate::{Cause, Engine, Kind};

/// The name of the set or deployment under test.
const POOL: &str = "pool";
const OWNER_AND_CHILD: [(Kind, Kind); 2] =
    [(Kind::MachineSet, Kind::Machine), (Kind::MachineDeployment, Kind::MachineSet)];

fn harness() -> Harness {
    harness_with(SetSettings::default())
}

fn harness_with(settings: SetSettings) -> Harness {
    Harness::new(move || Engine::for_sets(NAMESPACE, settings.clone()))
}

fn merged(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

/// A set or deployment. The finalizer keeps a deleted machine until the test ends its drain.
fn manifest(replicas: i32) -> Value {
    json!({"spec": {
        "replicas": replicas,
        "selector": {"matchLabels": {"name": POOL}},
        "template": {
            "metadata": {"labels": {"name": POOL}, "finalizers": [finalizer::MANAGER]},
            "spec": {"class": {"kind": "MachineClass", "name": "a"}},
        },
    }})
}

fn rolling(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    let limits = json!({"maxSurge": surge.into(), "maxUnavailable": unavailable.into()});
    json!({"type": "RollingUpdate", "rollingUpdate": limits})
}

fn in_place(orchestration: &str, surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    let mut limits = rolling(surge, unavailable)["rollingUpdate"].take();
    limits["orchestrationType"] = json!(orchestration);
    json!({"type": "InPlaceUpdate", "inPlaceUpdate": limits})
}

/// A set whose machines run.
fn running_set(replicas: i32) -> Harness {
    let mut harness = harness();
    harness.apply(Kind::MachineSet, POOL, manifest(replicas));
    harness.converge();
    harness
}

/// A deployment whose machines run.
fn running_deployment(replicas: i32, strategy: Value) -> Harness {
    let mut harness = harness();
    let deployment = merged(manifest(replicas), json!({"spec": {"strategy": strategy}}));
    harness.apply(Kind::MachineDeployment, POOL, deployment);
    harness.converge();
    harness
}

/// A running deployment that rolls one machine at a time.
fn rolling_deployment(replicas: i32) -> Harness {
    rolling_deployment_with(SetSettings::default(), replicas)
}

fn rolling_deployment_with(settings: SetSettings, replicas: i32) -> Harness {
    let mut harness = harness_with(settings);
    harness.create_deployment(replicas, json!({}));
    harness.converge();
    harness
}

impl Harness {
    /// Runs for long enough that every throttled status is written.
    fn run_briefly(&mut self) {
        self.advance(seconds(12));
    }

    fn restart_and_run(&mut self) {
        self.restart();
        self.run_briefly();
    }

    /// Lets machines join, update and drain until nothing changes.
    fn converge(&mut self) {
        self.converge_only(|_| true);
    }

    /// Like `converge`, for the machines that `chosen` accepts.
    fn converge_only(&mut self, chosen: fn(&Machine) -> bool) {
        for _ in 0..200 {
            self.run_briefly();
            let machines = self.all::<Machine>();
            if machines
                .iter()
                .filter(|machine| chosen(machine) && self.step_machine(machine))
                .count()
                == 0
            {
                return;
            }
        }
        panic!("the machines never converge");
    }

    /// Takes the machine one step on in its lifecycle, and returns whether there was one.
    fn step_machine(&mut self, machine: &Machine) -> bool {
        let name = machine.name();
        let node = self.json(Kind::Node, name);
        let has = |key: &str| !node["metadata"]["labels"][key].is_null();
        let reach = |harness: &mut Harness, reason: &str, phase: &str| {
            let conditions = json!([{"type": "InPlaceUpdate", "status": "True", "reason": reason}]);
            harness.apply(Kind::Node, name, json!({"status": {"conditions": conditions}}));
            let status = json!({"conditions": conditions, "currentStatus": {"phase": phase}});
            harness.apply(Kind::Machine, name, json!({"status": status}));
        };
        match machine.phase() {
            _ if machine.is_deleting() => {
                self.erase(Kind::Machine, name);
                if !node.is_null() {
                    self.erase(Kind::Node, name);
                }
            }
            Phase::Unset => {
                self.apply(Kind::Node, name, json!({}));
                let labels = json!({"labels": {label::NODE: name}});
                let fields = json!({"metadata": labels, "spec": {"providerID": name}});
                self.apply(Kind::Machine, name, fields);
                self.set_phase(name, "Pending");
            }
            Phase::Pending | Phase::Unknown | Phase::InPlaceUpdateSuccessful => {
                self.set_phase(name, "Running")
            }
            Phase::Running if has(label::SELECTED_FOR_UPDATE) && !has(label::UPDATE_RESULT) => {
                self.apply(Kind::Node, name, json!({"spec": {"unschedulable": true}}));
                reach(self, "ReadyForUpdate", "InPlaceUpdating");
            }
            Phase::InPlaceUpdating => {
                self.label(Kind::Node, name, json!({label::UPDATE_RESULT: "successful"}));
                reach(self, "UpdateSuccessful", "InPlaceUpdateSuccessful");
            }
            _ => return false,
        }
        true
    }

    fn set_phase(&mut self, machine: &str, phase: &str) {
        self.apply(Kind::Machine, machine, json!({"status": {"currentStatus": {"phase": phase}}}));
    }

    fn annotate(&mut self, kind: Kind, name: &str, annotations: Value) {
        self.apply(kind, name, json!({"metadata": {"annotations": annotations}}));
    }

    fn annotate_deployment(&mut self, annotations: Value) {
        self.annotate(Kind::MachineDeployment, POOL, annotations);
    }

    fn label(&mut self, kind: Kind, name: &str, labels: Value) {
        self.apply(kind, name, json!({"metadata": {"labels": labels}}));
    }

    /// Creates a deployment that rolls one machine at a time, with these changes to its manifest.
    fn create_deployment(&mut self, replicas: i32, changes: Value) {
        let deployment = merged(manifest(replicas), json!({"spec": {"strategy": rolling(1, 0)}}));
        self.apply(Kind::MachineDeployment, POOL, merged(deployment, changes));
    }

    fn refuse(&mut self, request: &str) {
        self.refused.push((request.to_owned(), Cause::Rejected));
    }

    fn change_set(&mut self, spec: Value) {
        self.apply(Kind::MachineSet, POOL, json!({"spec": spec}));
    }

    fn change_deployment(&mut self, spec: Value) {
        self.apply(Kind::MachineDeployment, POOL, json!({"spec": spec}));
    }

    fn roll_to(&mut self, class: &str) {
        self.change_deployment(json!({"template": {"spec": {"class": {"name": class}}}}));
    }

    /// Changes the template, and runs the controller while no machine joins or drains.
    fn start_rollout(&mut self, class: &str) {
        self.roll_to(class);
        self.run_briefly();
    }

    fn roll_and_converge(&mut self, class: &str) {
        self.roll_to(class);
        self.converge();
    }

    /// The names of the machines that are not being deleted.
    fn live(&self) -> Vec<String> {
        self.names(|machine: &Machine| !machine.is_deleting())
    }

    fn deleted(&self) -> Vec<String> {
        self.names(Machine::is_deleting)
    }

    fn names<K: Typed>(&self, test: impl Fn(&K) -> bool) -> Vec<String> {
        self.all::<K>().iter().filter(|it| test(it)).map(|it| it.name().to_owned()).collect()
    }

    fn set_of(&self, class: &str) -> MachineSet {
        let mut sets = self.all::<MachineSet>().into_iter();
        sets.find(|set| set.spec.template.spec.class.name == class).unwrap()
    }

    fn sizes<const N: usize>(&self, classes: [&str; N]) -> [i32; N] {
        classes.map(|class| self.set_of(class).spec.replicas)
    }

    fn deployment(&self) -> MachineDeployment {
        self.get(POOL).unwrap()
    }

    /// The status and reason of a condition of the deployment.
    fn condition(&self, type_: &str) -> Option<String> {
        let condition =
            self.deployment().status?.conditions.into_iter().find(|c| c.type_ == type_)?;
        Some(format!("{} {}", condition.status, condition.reason))
    }

    fn progressing(&self) -> String {
        self.condition("Progressing").unwrap()
    }

    /// How many Nodes are tainted, and how many are held.
    fn tainted_and_held(&self) -> (usize, usize) {
        let is_held = |node: &Node| node.annotation(annotation::SCALE_DOWN_DISABLED).is_some();
        (self.names(is_tainted).len(), self.names(is_held).len())
    }
}

/// Asserts that neither time nor a restart makes the controller send a request.
fn assert_stays_idle(harness: &mut Harness) {
    harness.run_briefly();
    harness.requests.clear();
    harness.advance(minutes(25));
    harness.restart_and_run();
    assert_eq!(harness.requests, []);
}
