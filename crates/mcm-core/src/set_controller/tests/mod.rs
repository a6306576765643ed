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
mod planned;
mod record_properties;
mod revision_properties;
mod rollouts;
mod selectors;
mod sets;

use mcm_api::keys::{annotation, finalizer, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};
use serde_json::{Value, json};

use super::SetSettings;
use super::rollout_taint::is_tainted;
use crate::domain::conditions::update_reason;
use crate::object::time::{minutes, seconds};
use crate::object::{Meta, Node, Typed};
use crate::testing::pool::{POOL, in_place, manifest, merged, rolling, set_harness};
use crate::testing::{Harness, NAMESPACE};
use crate::{Cause, Kind};

/// What a case of a table does to the cluster.
type ClusterChange = fn(&mut Harness);

const OWNER_AND_CHILD: [(Kind, Kind); 2] =
    [(Kind::MachineSet, Kind::Machine), (Kind::MachineDeployment, Kind::MachineSet)];

fn harness() -> Harness {
    set_harness(SetSettings::default())
}

fn running_set(replicas: i32) -> Harness {
    let mut harness = harness();
    harness.apply(Kind::MachineSet, POOL, manifest(replicas));
    harness.converge();
    harness
}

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
    let mut harness = set_harness(settings);
    harness.create_deployment(replicas, json!({}));
    harness.converge();
    harness
}

impl Harness {
    /// Lets machines join, update and drain until nothing changes.
    fn converge(&mut self) {
        self.converge_only(|_| true);
    }

    /// Like `converge`, for the machines that `chosen` accepts.
    fn converge_only(&mut self, chosen: fn(&Machine) -> bool) {
        for _ in 0..200 {
            self.run_briefly();
            if !self.step_machines(chosen) {
                return;
            }
        }
        panic!("the machines never converge");
    }

    /// Takes each chosen machine one step on, and returns whether any had one to take.
    fn step_machines(&mut self, chosen: fn(&Machine) -> bool) -> bool {
        let machines = self.all::<Machine>();
        machines.iter().filter(|it| chosen(it) && self.step_machine(it)).count() > 0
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

    fn change_set(&mut self, spec: Value) {
        self.apply(Kind::MachineSet, POOL, json!({"spec": spec}));
    }

    /// Changes the deployment's spec, and runs the controller while no machine joins or drains.
    fn change_and_run(&mut self, spec: Value) {
        self.change_deployment(spec);
        self.run_briefly();
    }

    fn change_and_converge(&mut self, spec: Value) {
        self.change_deployment(spec);
        self.converge();
    }

    fn scale_set_and_run(&mut self, replicas: i32) {
        self.change_set(json!({"replicas": replicas}));
        self.run_briefly();
    }

    fn roll_and_converge(&mut self, class: &str) {
        self.roll_to(class);
        self.converge();
    }

    fn deleted(&self) -> Vec<String> {
        self.names(Machine::is_deleting)
    }

    fn set_of(&self, class: &str) -> MachineSet {
        let mut sets = self.all::<MachineSet>().into_iter();
        sets.find(|set| set.spec.template.spec.class.name == class).unwrap()
    }

    fn sizes<const N: usize>(&self, classes: [&str; N]) -> [i32; N] {
        classes.map(|class| self.set_of(class).spec.replicas)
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
