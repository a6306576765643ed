//! What the tests of the set controller, the autoscaler and the plugin share: one pool of machines.

use jiff::SignedDuration;
use mcm_api::keys::finalizer;
use mcm_api::{Machine, MachineDeployment};
use serde_json::{Value, json};

use super::{Harness, NAMESPACE};
use crate::object::time::seconds;
use crate::object::{Meta, Typed};
use crate::{Cause, Engine, Kind, SetSettings};

/// The name of the set or deployment under test.
pub(crate) const POOL: &str = "pool";

pub(crate) fn set_harness(settings: SetSettings) -> Harness {
    Harness::new(move || Engine::for_sets(NAMESPACE, settings.clone()))
}

pub(crate) fn merged(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

/// A set or deployment. The finalizer keeps a deleted machine until the test ends its drain.
pub(crate) fn manifest(replicas: i32) -> Value {
    json!({"spec": {
        "replicas": replicas,
        "selector": {"matchLabels": {"name": POOL}},
        "template": {
            "metadata": {"labels": {"name": POOL}, "finalizers": [finalizer::MANAGER]},
            "spec": {"class": {"kind": "MachineClass", "name": "a"}},
        },
    }})
}

pub(crate) fn rolling(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    let limits = json!({"maxSurge": surge.into(), "maxUnavailable": unavailable.into()});
    json!({"type": "RollingUpdate", "rollingUpdate": limits})
}

pub(crate) fn in_place(
    orchestration: &str,
    surge: impl Into<Value>,
    unavailable: impl Into<Value>,
) -> Value {
    let mut limits = rolling(surge, unavailable)["rollingUpdate"].take();
    limits["orchestrationType"] = json!(orchestration);
    json!({"type": "InPlaceUpdate", "inPlaceUpdate": limits})
}

impl Harness {
    /// Runs for long enough that every throttled status is written.
    pub(crate) fn run_briefly(&mut self) {
        self.advance(seconds(12));
    }

    pub(crate) fn restart_and_run(&mut self) {
        self.restart();
        self.run_briefly();
    }

    pub(crate) fn annotate(&mut self, kind: Kind, name: &str, annotations: Value) {
        self.apply(kind, name, json!({"metadata": {"annotations": annotations}}));
    }

    pub(crate) fn annotate_deployment(&mut self, annotations: Value) {
        self.annotate(Kind::MachineDeployment, POOL, annotations);
    }

    pub(crate) fn label(&mut self, kind: Kind, name: &str, labels: Value) {
        self.apply(kind, name, json!({"metadata": {"labels": labels}}));
    }

    /// Creates a deployment that rolls one machine at a time, with these changes to its manifest.
    pub(crate) fn create_deployment(&mut self, replicas: i32, changes: Value) {
        let deployment = merged(manifest(replicas), json!({"spec": {"strategy": rolling(1, 0)}}));
        self.apply(Kind::MachineDeployment, POOL, merged(deployment, changes));
    }

    pub(crate) fn refuse(&mut self, request: &str) {
        self.refused.push((request.to_owned(), Cause::Rejected));
    }

    pub(crate) fn stop_refusing_and_wait(&mut self, span: SignedDuration) {
        self.refused.clear();
        self.advance(span);
    }

    pub(crate) fn change_deployment(&mut self, spec: Value) {
        self.apply(Kind::MachineDeployment, POOL, json!({"spec": spec}));
    }

    pub(crate) fn roll_to(&mut self, class: &str) {
        self.change_deployment(json!({"template": {"spec": {"class": {"name": class}}}}));
    }

    /// Changes the template, and runs the controller while no machine joins or drains.
    pub(crate) fn start_rollout(&mut self, class: &str) {
        self.roll_to(class);
        self.run_briefly();
    }

    /// The names of the machines that are not being deleted.
    pub(crate) fn live(&self) -> Vec<String> {
        self.names(|machine: &Machine| !machine.is_deleting())
    }

    pub(crate) fn names<K: Typed>(&self, test: impl Fn(&K) -> bool) -> Vec<String> {
        self.all::<K>().iter().filter(|it| test(it)).map(|it| it.name().to_owned()).collect()
    }

    pub(crate) fn deployment(&self) -> MachineDeployment {
        self.get(POOL).unwrap()
    }
}
