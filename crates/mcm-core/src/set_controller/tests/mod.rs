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
use crate::object::Meta;
use crate::object::time::seconds;
use crate::testing::{Harness, NAMESPACE};
use crate::{Cause, Engine, Kind};

/// The name of the set or deployment under test.
const POOL: &str = "pool";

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
fn group(replicas: i32) -> Value {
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
    harness.apply(Kind::MachineSet, POOL, group(replicas));
    harness.converge();
    harness
}

/// A deployment whose machines run.
fn running_deployment(replicas: i32, strategy: Value) -> Harness {
    let mut harness = harness();
    let deployment = merged(group(replicas), json!({"spec": {"strategy": strategy}}));
    harness.apply(Kind::MachineDeployment, POOL, deployment);
    harness.converge();
    harness
}

/// What the scenarios do and look at.
trait Scenario {
    /// Runs for long enough that every throttled status is written.
    fn rest(&mut self);
    /// Lets machines join, update and drain until nothing changes.
    fn converge(&mut self);
    /// Takes the machine one step on in its lifecycle, and returns whether there was one.
    fn tend(&mut self, machine: &Machine) -> bool;
    /// Like `converge`, for the machines that `chosen` accepts.
    fn converge_only(&mut self, chosen: fn(&Machine) -> bool);
    fn set_phase(&mut self, machine: &str, phase: &str);
    fn annotate(&mut self, kind: Kind, name: &str, annotations: Value);
    fn refuse(&mut self, request: &str);
    fn change_set(&mut self, spec: Value);
    fn change_deployment(&mut self, spec: Value);
    fn roll_to(&mut self, class: &str);
    /// The names of the machines that are not being deleted.
    fn live(&self) -> Vec<String>;
    fn deleted(&self) -> Vec<String>;
    fn set_of(&self, class: &str) -> MachineSet;
    fn sizes<const N: usize>(&self, classes: [&str; N]) -> [i32; N];
    fn deployment(&self) -> MachineDeployment;
    /// The status and reason of a condition of the deployment.
    fn condition(&self, type_: &str) -> Option<String>;
    /// How many Nodes are tainted, and how many are held.
    fn marked_nodes(&self) -> (usize, usize);
}

impl Scenario for Harness {
    fn rest(&mut self) {
        self.advance(seconds(12));
    }

    fn converge(&mut self) {
        self.converge_only(|_| true);
    }

    fn converge_only(&mut self, chosen: fn(&Machine) -> bool) {
        for _ in 0..200 {
            self.rest();
            let machines = self.all::<Machine>();
            if machines.iter().filter(|machine| chosen(machine) && self.tend(machine)).count() == 0
            {
                return;
            }
        }
        panic!("the machines never come to rest");
    }

    fn tend(&mut self, machine: &Machine) -> bool {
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
                self.apply(
                    Kind::Machine,
                    name,
                    json!({"metadata": labels, "spec": {"providerID": name}}),
                );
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
                let labels = json!({"labels": {label::UPDATE_RESULT: "successful"}});
                self.apply(Kind::Node, name, json!({"metadata": labels}));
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

    fn live(&self) -> Vec<String> {
        let machines = self.all::<Machine>();
        machines.iter().filter(|m| !m.is_deleting()).map(|m| m.name().to_owned()).collect()
    }

    fn deleted(&self) -> Vec<String> {
        let machines = self.all::<Machine>();
        machines.iter().filter(|m| m.is_deleting()).map(|m| m.name().to_owned()).collect()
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

    fn condition(&self, type_: &str) -> Option<String> {
        let condition =
            self.deployment().status?.conditions.into_iter().find(|c| c.type_ == type_)?;
        Some(format!("{} {}", condition.status, condition.reason))
    }

    fn marked_nodes(&self) -> (usize, usize) {
        let nodes = self.all::<Node>();
        let held =
            nodes.iter().filter(|node| node.annotation(annotation::SCALE_DOWN_DISABLED).is_some());
        (nodes.iter().filter(|node| is_tainted(node)).count(), held.count())
    }
}

fn assert_quiet(harness: &mut Harness) {
    harness.rest();
    harness.requests.clear();
    harness.advance(crate::object::time::minutes(25));
    harness.restart();
    harness.rest();
    assert_eq!(harness.requests, []);
}
