//! Maps each change in the caches to the keys to enqueue, like an informer's event handlers.
//!
//! Changes to fields that no reconcile reads, such as heartbeats, enqueue nothing.

use kube::ResourceExt;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, OperationState};

use super::counts::is_terminating_after_failure;
use super::machine_deployment::has_rollout_marks;
use super::machine_deployment::turns::group_mates;
use super::ownership::selects;
use super::retention::{references, retained};
use super::rollout_taint::is_tainted;
use super::template::revision;
use super::{SetSettings, policy};
use crate::domain::conditions::update_reason;
use crate::domain::description::says_braked;
use crate::domain::preservation::is_drained_while_preserved;
use crate::domain::readiness::phase_since;
use crate::domain::{conditions, retention};
use crate::engine::{Key, Queue};
use crate::object::{Kind, Meta, Node, provider_id};
use crate::store::{Change, Index, Store, children, owner_of};

pub(super) fn enqueue_affected(
    store: &Store,
    settings: &SetSettings,
    change: &Change,
    keys: &mut Vec<Key>,
) {
    let mut handler = EventHandler { store, settings, keys };
    match change.kind {
        Kind::Machine => handler.machine_changed(change),
        Kind::MachineSet => handler.set_changed(change),
        Kind::MachineDeployment => handler.deployment_changed(change),
        Kind::Node => handler.node_changed(change),
        _ => {}
    }
}

/// Enqueues the deployment and the sets that share this origin's cap on retained machines.
pub(super) fn enqueue_origin(
    store: &Store,
    settings: &SetSettings,
    origin: &str,
    keys: &mut Vec<Key>,
) {
    let mut handler = EventHandler { store, settings, keys };
    let sets = store.all::<MachineSet>().filter(|set| retention::origin_of_set(set) == origin);
    sets.for_each(|set| handler.enqueue_with_deployment(set));
    keys.push(Queue::Deployment.key(origin));
}

struct EventHandler<'a> {
    store: &'a Store,
    settings: &'a SetSettings,
    keys: &'a mut Vec<Key>,
}

impl EventHandler<'_> {
    fn machine_changed(&mut self, change: &Change) {
        let identity = change.differs(|machine: &Machine| {
            (machine.id(), machine.labels(), machine.owner_references(), machine.deleted())
        });
        let state = change.differs(|machine: &Machine| {
            let status = machine.status_or_empty();
            let operation = &status.last_operation;
            let failure = (operation.state == OperationState::Failed).then_some(operation);
            let expiry = &status.current_status.preserve_expiry_time;
            let reason = update_reason(&status.conditions);
            // A canary's soak starts again with its phase, and a rollout heeds the outage brake.
            let phase = (machine.phase(), phase_since(machine), says_braked(operation));
            (machine.annotations(), &machine.spec, phase, expiry, failure, reason)
        });
        let is_unreadable =
            [&change.old, &change.new].into_iter().flatten().any(|o| o.decode_error().is_some());
        if !(identity || state || is_unreadable) {
            return;
        }
        for machine in change.versions::<Machine>() {
            if let Some(set) = owner_of(machine, self.store) {
                self.enqueue_with_deployment(set);
            } else if identity && machine.controller().is_none() {
                for set in self.store.all::<MachineSet>() {
                    if selects(set.spec.selector.as_ref(), machine.labels()) {
                        self.enqueue_with_deployment(set);
                    }
                }
            }
            if let Some(origin) = retention::origin_of(machine) {
                enqueue_origin(self.store, self.settings, origin, self.keys);
            }
            if retention::origin_of(machine).is_some() || references::are_on(machine) {
                self.keys.push(Queue::Machine.key(machine.name()));
            }
            if retention::is_retained(machine) && retention::has_force_label_true(machine) {
                self.enqueue_deployments();
            }
            self.enqueue_node_of(machine);
        }
    }

    fn enqueue_retained_from(&mut self, name: &str) {
        let machines = retention::retained_from(&retention::origin_named(name), self.store);
        self.keys.extend(machines.map(|machine| Queue::Machine.key(machine.name())));
    }

    /// Any retained machine may refer to any set, or count in any deployment.
    fn enqueue_for_all_retained(&mut self) {
        let machines = retention::all_retained(self.store);
        self.keys.extend(machines.map(|machine| Queue::Machine.key(machine.name())));
        if retained::forced(self.store).next().is_some() {
            self.enqueue_deployments();
        }
    }

    fn enqueue_deployments(&mut self) {
        let deployments = self.store.all::<MachineDeployment>();
        self.keys.extend(deployments.map(|it| Queue::Deployment.key(it.name())));
    }

    fn set_changed(&mut self, change: &Change) {
        self.enqueue_retained_from(change.name());
        if change.differs(|set: &MachineSet| (set.controller(), set.deleted(), revision(set))) {
            self.enqueue_for_all_retained();
        }
        let identity = change.differs(|set: &MachineSet| (set.labels(), set.controller()));
        for set in change.versions::<MachineSet>() {
            self.enqueue_with_deployment(set);
            if identity && set.controller().is_none() {
                for deployment in self.store.all::<MachineDeployment>() {
                    if selects(deployment.spec.selector.as_ref(), set.labels()) {
                        self.keys.push(Queue::Deployment.key(deployment.name()));
                    }
                }
            }
            if identity {
                self.enqueue_nodes_of(set);
            }
        }
    }

    fn deployment_changed(&mut self, change: &Change) {
        self.keys.push(Queue::Deployment.key(change.name()));
        self.enqueue_retained_from(change.name());
        let lifecycle = change.differs(|d: &MachineDeployment| (d.id(), d.deleted()));
        let config = change.differs(|d: &MachineDeployment| {
            (&d.spec, Vec::from_iter(policy::keys().map(|key| d.annotation(key))))
        });
        if lifecycle {
            self.enqueue_for_all_retained();
        }
        if !lifecycle && !config {
            return;
        }
        for deployment in change.versions::<MachineDeployment>() {
            self.enqueue_group_of(deployment);
            for set in children::<MachineSet, _>(deployment, self.store) {
                self.keys.push(Queue::Set.key(set.name()));
                if lifecycle {
                    self.enqueue_nodes_of(set);
                }
            }
        }
    }

    fn node_changed(&mut self, change: &Change) {
        if change.differs(|node: &Node| provider_id::of_node(node)) {
            let machines = self.store.find::<Machine>(Index::Node, change.name());
            let retained = machines.filter(|machine| retention::is_retained(machine));
            self.keys.extend(retained.map(|machine| Queue::Machine.key(machine.name())));
        }
        let request = change.differs(|node: &Node| {
            let keys = [annotation::PRESERVE, annotation::REPLACE, annotation::DO_NOT_DISRUPT];
            keys.map(|key| node.annotation(key))
        });
        let notice = change.differs(|node: &Node| {
            let taints = node.spec.taints.iter();
            let conditions = conditions::of(node).iter().filter(|it| it.status == "True");
            Vec::from_iter(taints.map(|it| &*it.key).chain(conditions.map(|it| &*it.type_)))
        });
        let rollout = change.differs(|node: &Node| {
            let labels =
                [label::CANDIDATE_FOR_UPDATE, label::SELECTED_FOR_UPDATE, label::UPDATE_RESULT];
            let annotations = [
                annotation::SCALE_DOWN_DISABLED,
                annotation::SCALE_DOWN_DISABLED_BY_MCM,
                annotation::HELD_FOR,
            ];
            (
                labels.map(|key| node.label(key)),
                annotations.map(|key| node.annotation(key)),
                is_tainted(node),
                is_terminating_after_failure(node),
                is_drained_while_preserved(node),
                update_reason(conditions::of(node)),
            )
        });
        if !(request || notice || rollout) {
            return;
        }
        for machine in self.store.find::<Machine>(Index::Node, change.name()) {
            match owner_of::<MachineSet, Machine>(machine, self.store) {
                Some(set) if request || (notice && self.heeds_notices(set)) => {
                    self.enqueue_with_deployment(set)
                }
                _ if !(request || rollout) => continue,
                Some(set) => self.enqueue_deployment_of(set),
                None => self.keys.extend(
                    retention::origin_of(machine).map(|origin| Queue::Deployment.key(origin)),
                ),
            }
            self.enqueue_node_of(machine);
        }
    }

    fn enqueue_with_deployment(&mut self, set: &MachineSet) {
        self.keys.push(Queue::Set.key(set.name()));
        self.enqueue_deployment_of(set);
    }

    fn enqueue_deployment_of(&mut self, set: &MachineSet) {
        if let Some(deployment) = owner_of::<MachineDeployment, _>(set, self.store) {
            self.keys.push(Queue::Deployment.key(deployment.name()));
            self.enqueue_group_of(deployment);
        }
    }

    /// Any change in one deployment of a disruption group may end its turn.
    fn enqueue_group_of(&mut self, deployment: &MachineDeployment) {
        let mates = group_mates(deployment, self.settings, self.store);
        self.keys.extend(mates.map(|mate| Queue::Deployment.key(mate.name())));
    }

    fn heeds_notices(&self, set: &MachineSet) -> bool {
        self.settings.disruption.find(set, annotation::REPLACE_ON).is_some()
    }

    fn enqueue_nodes_of(&mut self, set: &MachineSet) {
        children(set, self.store).for_each(|machine| self.enqueue_node_of(machine));
    }

    /// Enqueues the machine's Node if it has rollout marks, which may need cleaning up.
    fn enqueue_node_of(&mut self, machine: &Machine) {
        let node = machine.node_name().and_then(|name| self.store.get::<Node>(name));
        let marked = node.filter(|node| has_rollout_marks(node, machine));
        self.keys.extend(marked.map(|node| Queue::Node.key(node.name())));
    }
}
