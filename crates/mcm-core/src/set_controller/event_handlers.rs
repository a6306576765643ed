//! Which keys a change concerns.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, OperationState};

use super::counts::is_terminating_after_failure;
use super::machine_deployment::{bears_rollout_traces, is_tainted, update_reason};
use super::ownership::ValidSelector;
use super::policy;
use crate::domain::preservation::is_drained_while_preserved;
use crate::domain::retention;
use crate::engine::{Key, Queue};
use crate::object::{Kind, Meta, Typed};
use crate::store::{Change, Index, Store, children, owner_of};

pub(super) fn concerned_by(store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
    let mut waker = Waker { store, enqueue };
    match change.kind {
        Kind::Machine => waker.machine_changed(change),
        Kind::MachineSet => waker.set_changed(change),
        Kind::MachineDeployment => waker.deployment_changed(change),
        Kind::Node => waker.node_changed(change),
        _ => {}
    }
}

/// Wakes the deployment and the sets whose retained machines have this origin.
pub(super) fn sharing_cap(store: &Store, origin: &str, enqueue: &mut Vec<Key>) {
    let mut waker = Waker { store, enqueue };
    let sets = store.all::<MachineSet>().filter(|set| retention::origin_of_set(set) == origin);
    sets.for_each(|set| waker.set_and_deployment(set));
    enqueue.push(Queue::Deployment.key(origin));
}

/// Whether the object came, went, or changed in this aspect.
fn differs<'a, K: Typed + 'a, T: PartialEq>(
    change: &'a Change,
    aspect: impl Fn(&'a K) -> T,
) -> bool {
    change.old().map(&aspect) != change.current().map(&aspect)
}

struct Waker<'a> {
    store: &'a Store,
    enqueue: &'a mut Vec<Key>,
}

impl Waker<'_> {
    fn machine_changed(&mut self, change: &Change) {
        let identity = differs(change, |machine: &Machine| {
            (machine.id(), machine.labels(), machine.controller(), machine.deleted())
        });
        let state = differs(change, |machine: &Machine| {
            let status = machine.status_or_empty();
            let operation = &status.last_operation;
            let failure = (operation.state == OperationState::Failed).then_some(operation);
            let expiry = &status.current_status.preserve_expiry_time;
            let reason = update_reason(&status.conditions);
            (machine.annotations(), &machine.spec, machine.phase(), expiry, failure, reason)
        });
        let legibility =
            [&change.old, &change.new].into_iter().flatten().any(|o| o.decode_error().is_some());
        if !(identity || state || legibility) {
            return;
        }
        for machine in change.versions::<Machine>() {
            if let Some(set) = owner_of(machine, self.store) {
                self.set_and_deployment(set);
            } else if identity && machine.controller().is_none() {
                for set in self.store.all::<MachineSet>() {
                    let selection = ValidSelector::of(set.spec.selector.as_ref());
                    if selection.is_ok_and(|selection| selection.matches(machine.labels())) {
                        self.set_and_deployment(set);
                    }
                }
            }
            if let Some(origin) = retention::origin_of(machine) {
                sharing_cap(self.store, origin, self.enqueue);
                self.enqueue.push(Queue::Machine.key(machine.name()));
            }
            self.sweep_node_of(machine);
        }
    }

    fn retained_from(&mut self, name: &str) {
        let machines = retention::retained_from(&retention::origin_named(name), self.store);
        self.enqueue.extend(machines.map(|machine| Queue::Machine.key(machine.name())));
    }

    fn set_changed(&mut self, change: &Change) {
        self.retained_from(change.name());
        let identity = differs(change, |set: &MachineSet| (set.labels(), set.controller()));
        for set in change.versions::<MachineSet>() {
            self.set_and_deployment(set);
            if identity && set.controller().is_none() {
                for deployment in self.store.all::<MachineDeployment>() {
                    let selection = ValidSelector::of(deployment.spec.selector.as_ref());
                    if selection.is_ok_and(|selection| selection.matches(set.labels())) {
                        self.enqueue.push(Queue::Deployment.key(deployment.name()));
                    }
                }
            }
            if identity {
                self.sweep_nodes_of(set);
            }
        }
    }

    fn deployment_changed(&mut self, change: &Change) {
        self.enqueue.push(Queue::Deployment.key(change.name()));
        self.retained_from(change.name());
        let life = differs(change, |d: &MachineDeployment| (d.id(), d.deleted()));
        let wishes = differs(change, |d: &MachineDeployment| {
            (&d.spec, policy::KEYS.map(|key| d.annotation(key)))
        });
        if !life && !wishes {
            return;
        }
        for deployment in change.versions::<MachineDeployment>() {
            for set in children::<MachineSet, _>(deployment, self.store) {
                self.enqueue.push(Queue::Set.key(set.name()));
                if life {
                    self.sweep_nodes_of(set);
                }
            }
        }
    }

    fn node_changed(&mut self, change: &Change) {
        let preservation = differs(change, |node: &Node| node.annotation(annotation::PRESERVE));
        let rollout = differs(change, |node: &Node| {
            let labels =
                [label::CANDIDATE_FOR_UPDATE, label::SELECTED_FOR_UPDATE, label::UPDATE_RESULT];
            let annotations = [
                annotation::SCALE_DOWN_DISABLED,
                annotation::SCALE_DOWN_DISABLED_BY_MCM,
                annotation::HELD_FOR,
            ];
            let conditions = node.status.as_ref().and_then(|status| status.conditions.as_deref());
            (
                labels.map(|key| node.label(key)),
                annotations.map(|key| node.annotation(key)),
                is_tainted(node),
                is_terminating_after_failure(node),
                is_drained_while_preserved(node),
                conditions.and_then(update_reason),
            )
        });
        if !(preservation || rollout) {
            return;
        }
        for machine in self.store.find::<Machine>(Index::Node, change.name()) {
            match owner_of::<MachineSet, Machine>(machine, self.store) {
                Some(set) if preservation => self.set_and_deployment(set),
                Some(set) => self.deployment_of(set),
                None => self.enqueue.extend(
                    retention::origin_of(machine).map(|origin| Queue::Deployment.key(origin)),
                ),
            }
            self.sweep_node_of(machine);
        }
    }

    fn set_and_deployment(&mut self, set: &MachineSet) {
        self.enqueue.push(Queue::Set.key(set.name()));
        self.deployment_of(set);
    }

    fn deployment_of(&mut self, set: &MachineSet) {
        let deployment = owner_of::<MachineDeployment, _>(set, self.store);
        self.enqueue.extend(deployment.map(|deployment| Queue::Deployment.key(deployment.name())));
    }

    fn sweep_nodes_of(&mut self, set: &MachineSet) {
        children(set, self.store).for_each(|machine| self.sweep_node_of(machine));
    }

    fn sweep_node_of(&mut self, machine: &Machine) {
        let node = machine.node_name().and_then(|name| self.store.get::<Node>(name));
        let marked = node.filter(|node| bears_rollout_traces(node, machine));
        self.enqueue.extend(marked.map(|node| Queue::Node.key(node.name())));
    }
}
