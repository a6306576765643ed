//! Which keys a change concerns. A Node's heartbeat concerns none.

use k8s_openapi::api::core::v1::{Node, Secret};
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineClass, MachineSet};

use super::class::{names_secret, secret_references};
use crate::domain::{conditions, node_identity};
use crate::engine::{Key, Queue};
use crate::object::Meta;
use crate::store::{Change, Cluster, Index};

fn machines(cluster: &Cluster, index: Index, value: &str, wake: &mut Vec<Key>) {
    wake.extend(cluster.find::<Machine>(index, value).map(|m| Queue::Machine.key(m.name())));
}

pub(super) fn machine_changed(cluster: &Cluster, change: &Change, wake: &mut Vec<Key>) {
    wake.push(Queue::Machine.key(change.name()));
    let (old, new) = (change.old::<Machine>(), change.current::<Machine>());
    if old.map(|m| &m.spec.class.name) != new.map(|m| &m.spec.class.name) {
        for class in change.versions::<Machine>().map(|machine| &machine.spec.class.name) {
            wake.extend([Queue::Class.key(class), Queue::Orphans.key(class)]);
        }
    }
    if old.map(|m| &m.spec.provider_id) != new.map(|m| &m.spec.provider_id) {
        for machine in change.versions::<Machine>() {
            machines(cluster, Index::ProviderId, &machine.spec.provider_id, wake);
        }
    }
    if old.and_then(Machine::node_name) != new.and_then(Machine::node_name) {
        for node in change.versions().filter_map(Machine::node_name) {
            machines(cluster, Index::Node, node, wake);
            wake.extend(cluster.get::<Node>(node).map(|_| Queue::Node.key(node)));
        }
    }
}

pub(super) fn node_changed(cluster: &Cluster, change: &Change, wake: &mut Vec<Key>) {
    if change.old().zip(change.current()).is_some_and(|(old, new)| is_heartbeat(old, new)) {
        return;
    }
    machines(cluster, Index::Node, change.name(), wake);
    if let Some(node) = change.current::<Node>() {
        let on_vm = node_identity::machines_on(cluster, node).map(Meta::name);
        let named = [Some(node.name()), node.label(label::MACHINE_NAME)].into_iter().flatten();
        let named = named.filter(|name| cluster.get::<Machine>(name).is_some());
        wake.extend(on_vm.chain(named).map(|name| Queue::Machine.key(name)));
    }
    if change.new.is_none() || cluster.find::<Machine>(Index::Node, change.name()).next().is_none()
    {
        wake.push(Queue::Node.key(change.name()));
    }
}

fn is_heartbeat(old: &Node, new: &Node) -> bool {
    let (a, b) = (&old.metadata, &new.metadata);
    let rest = |node: &Node| node.status.clone().map(|s| (s.capacity, s.volumes_attached));
    (&a.uid, &a.labels, &a.annotations, &a.finalizers, &a.deletion_timestamp)
        == (&b.uid, &b.labels, &b.annotations, &b.finalizers, &b.deletion_timestamp)
        && old.spec == new.spec
        && !conditions::differ(conditions::of(old), conditions::of(new))
        && rest(old) == rest(new)
}

pub(super) fn set_changed(cluster: &Cluster, change: &Change, wake: &mut Vec<Key>) {
    fn limit(set: &MachineSet) -> Option<&str> {
        set.annotation(annotation::MAX_CONCURRENT_REPLACEMENTS)
    }
    if let Some(set) = change.current().filter(|set| change.old().and_then(limit) != limit(set)) {
        machines(cluster, Index::Controller, set.id(), wake);
    }
}

pub(super) fn class_changed(cluster: &Cluster, change: &Change, wake: &mut Vec<Key>) {
    wake.push(Queue::Class.key(change.name()));
    class_users(cluster, change.name(), wake);
    let secrets = change.versions().flat_map(secret_references);
    wake.extend(secrets.filter_map(|secret| Some(Queue::Secret.key(secret.name.as_ref()?))));
}

pub(super) fn secret_changed(cluster: &Cluster, change: &Change, wake: &mut Vec<Key>) {
    wake.push(Queue::Secret.key(change.name()));
    if change.old::<Secret>().map(|s| &s.data) != change.current::<Secret>().map(|s| &s.data) {
        for class in cluster.all::<MachineClass>().filter(|c| names_secret(c, change.name())) {
            class_users(cluster, class.name(), wake);
        }
    }
}

fn class_users(cluster: &Cluster, class: &str, wake: &mut Vec<Key>) {
    machines(cluster, Index::Class, class, wake);
    wake.push(Queue::Orphans.key(class));
}
