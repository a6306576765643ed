//! Maps each change to the keys to enqueue. A Node's heartbeat enqueues none.

use k8s_openapi::api::core::v1::Secret;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineClass, MachineSet};

use super::class::{names_secret, secret_references};
use crate::domain::pool_settings::HasTemplate;
use crate::domain::stand_in::StandInTry;
use crate::domain::{conditions, node_identity};
use crate::engine::{Key, Queue};
use crate::object::{Meta, Node};
use crate::store::{Change, Index, Store};

fn machines(store: &Store, index: Index, value: &str, enqueue: &mut Vec<Key>) {
    enqueue.extend(store.find::<Machine>(index, value).map(|m| Queue::Machine.key(m.name())));
}

pub(super) fn machine_changed(store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
    enqueue.push(Queue::Machine.key(change.name()));
    let (old, new) = (change.old::<Machine>(), change.current::<Machine>());
    for machine in change.versions::<Machine>() {
        let stand_in = StandInTry::on(machine).map(|it| it.name);
        let partners = stand_in.into_iter().chain(machine.annotation(annotation::REPLACES));
        let partners = partners.filter(|name| store.get::<Machine>(name).is_some());
        enqueue.extend(partners.map(|name| Queue::Machine.key(name)));
    }
    if old.map(|m| &m.spec.class.name) != new.map(|m| &m.spec.class.name) {
        for class in change.versions::<Machine>().map(|machine| &machine.spec.class.name) {
            enqueue.extend([Queue::Class.key(class), Queue::Orphans.key(class)]);
        }
    }
    if old.map(|m| &m.spec.provider_id) != new.map(|m| &m.spec.provider_id) {
        for machine in change.versions::<Machine>() {
            machines(store, Index::ProviderId, &machine.spec.provider_id, enqueue);
        }
    }
    if old.and_then(Machine::node_name) != new.and_then(Machine::node_name) {
        for node in change.versions().filter_map(Machine::node_name) {
            machines(store, Index::Node, node, enqueue);
            enqueue.extend(store.get::<Node>(node).map(|_| Queue::Node.key(node)));
        }
    }
}

pub(super) fn node_changed(store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
    if change.old().zip(change.current()).is_some_and(|(old, new)| is_heartbeat(old, new)) {
        return;
    }
    machines(store, Index::Node, change.name(), enqueue);
    if let Some(node) = change.current::<Node>() {
        let on_vm = node_identity::machines_on(store, node).map(Meta::name);
        let named = [Some(node.name()), node.label(label::MACHINE_NAME)].into_iter().flatten();
        let named = named.filter(|name| store.get::<Machine>(name).is_some());
        enqueue.extend(on_vm.chain(named).map(|name| Queue::Machine.key(name)));
    }
    if change.new.is_none() || store.find::<Machine>(Index::Node, change.name()).next().is_none() {
        enqueue.push(Queue::Node.key(change.name()));
    }
}

fn is_heartbeat(old: &Node, new: &Node) -> bool {
    let (a, b) = (&old.metadata, &new.metadata);
    (&a.uid, &a.finalizers, &a.deletion_timestamp) == (&b.uid, &b.finalizers, &b.deletion_timestamp)
        && (&old.labels, &old.annotations, &old.spec) == (&new.labels, &new.annotations, &new.spec)
        && !conditions::differ(conditions::of(old), conditions::of(new))
        && old.status.capacity == new.status.capacity
        && old.status.volumes_attached == new.status.volumes_attached
}

pub(super) fn set_changed(store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
    let differs = |key| {
        let [old, new] =
            [change.old(), change.current()].map(|set: Option<&MachineSet>| set?.setting(key));
        old != new
    };
    let suspension = differs(annotation::SUSPEND_UNTIL);
    let limits = [
        annotation::MAX_CONCURRENT_REPLACEMENTS,
        annotation::HEALTH_TIMEOUTS,
        annotation::LOAD_BALANCER_DRAIN,
    ];
    if suspension || limits.into_iter().any(differs) {
        for set in change.versions::<MachineSet>() {
            machines(store, Index::Controller, set.id(), enqueue);
        }
    }
    if suspension {
        machines(store, Index::Controller, "", enqueue);
        enqueue.extend(store.all::<MachineClass>().map(|class| Queue::Orphans.key(class.name())));
    }
}

pub(super) fn class_changed(store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
    enqueue.push(Queue::Class.key(change.name()));
    class_users(store, change.name(), enqueue);
    let secrets = change.versions().flat_map(secret_references);
    enqueue.extend(secrets.filter_map(|secret| Some(Queue::Secret.key(secret.name.as_ref()?))));
}

pub(super) fn secret_changed(store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
    enqueue.push(Queue::Secret.key(change.name()));
    if change.old::<Secret>().map(|s| &s.data) != change.current::<Secret>().map(|s| &s.data) {
        for class in store.all::<MachineClass>().filter(|c| names_secret(c, change.name())) {
            class_users(store, class.name(), enqueue);
        }
    }
}

fn class_users(store: &Store, class: &str, enqueue: &mut Vec<Key>) {
    machines(store, Index::Class, class, enqueue);
    enqueue.push(Queue::Orphans.key(class));
}
