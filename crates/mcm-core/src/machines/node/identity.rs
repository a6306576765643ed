//! Whether a Node is a machine's own. Clouds reuse node names.

use k8s_openapi::api::core::v1::Node;
use mcm_api::Machine;
use mcm_api::keys::{annotation, label};
use mcm_provider::Vm;

use crate::cluster::Cluster;
use crate::index::Index;
use crate::label_syntax::is_label;
use crate::machines::pass::Pass;
use crate::meta::Meta;
use crate::time::{after, seconds};

pub(in crate::machines) fn provider_id(node: &Node) -> &str {
    node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default()
}

/// `None` if either ID is empty. Drivers and kubelets spell all but the last segment differently.
pub(in crate::machines) fn same_vm(a: &str, b: &str) -> Option<bool> {
    fn tail(id: &str) -> Option<&str> {
        id.rsplit('/').find(|segment| !segment.is_empty())
    }
    Some(tail(a)?.eq_ignore_ascii_case(tail(b)?))
}

pub(crate) fn node_of<'a>(cluster: &'a Cluster, machine: &Machine) -> Option<&'a Node> {
    let node = cluster.get::<Node>(machine.node_name()?)?;
    // A deletion can be stalled for long enough to see its Node's name pass to a stranger.
    let is_strangers = machine.is_deleting()
        && same_vm(provider_id(node), &machine.spec.provider_id) == Some(false)
        && node.name() != machine.name()
        && node.label(label::MACHINE_NAME) != Some(machine.name());
    (!is_strangers && !is_anothers(cluster, node, machine)).then_some(node)
}

/// The Node runs on the VM of another Machine that names it, and not on this one's.
pub(in crate::machines) fn is_anothers(cluster: &Cluster, node: &Node, machine: &Machine) -> bool {
    let runs_on =
        |owner: &Machine| same_vm(provider_id(node), &owner.spec.provider_id) == Some(true);
    !runs_on(machine)
        && cluster.find::<Machine>(Index::Node, node.name()).any(|other| runs_on(other))
}

/// The Node of a machine that does not name one: by the Node's label, or else by its provider ID.
pub(in crate::machines) fn find_unnamed<'a>(
    cluster: &'a Cluster,
    machine: &Machine,
) -> Option<&'a Node> {
    let on_vm = |node: &Node| same_vm(provider_id(node), &machine.spec.provider_id);
    let mut labelled = cluster.find::<Node>(Index::Machine, machine.name());
    let found = labelled.find(|node| on_vm(node) != Some(false)).or_else(|| {
        let has_id = !machine.spec.provider_id.is_empty();
        cluster.all::<Node>().take_while(|_| has_id).find(|node| on_vm(node) == Some(true))
    })?;
    is_label(label::NODE, found.name()).then_some(found)
}

/// Whether exactly one Machine names the Node.
pub(in crate::machines) fn has_one_machine(cluster: &Cluster, node: &str) -> bool {
    cluster.find::<Machine>(Index::Node, node).take(2).count() == 1
}

/// Whether a machine that seems to be in creation has been a member before, and lost its status.
/// A Node that is older than its Machine marks one that was restored from a backup.
pub(in crate::machines) fn has_served(pass: &Pass<'_>) -> bool {
    pass.machine.annotation(annotation::JOIN_DURATION).is_some()
        || pass.node.is_some_and(|node| {
            node.created() < pass.machine.created()
                && same_vm(provider_id(node), &pass.machine.spec.provider_id) != Some(false)
        })
}

/// Whether the Node that has a new VM's name was left by another VM.
pub(in crate::machines) fn is_stale(
    node: &Node,
    machine: &Machine,
    vm: &Vm,
    just_made: bool,
) -> bool {
    if node.name() == machine.name() || machine.node_name() == Some(node.name()) {
        return false;
    }
    // Timestamps are cut to seconds, and come from the clocks of two clusters.
    let predates_machine = after(node.created(), seconds(5)) < machine.created();
    match same_vm(provider_id(node), &vm.provider_id) {
        Some(false) => true,
        // A repeated CreateMachine returns the first one's VM, whose Node may have joined since.
        Some(true) | None => just_made && predates_machine,
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_is_stale_only_if_it_cannot_be_the_new_vms() {
        let at = |second: i64| Timestamp::UNIX_EPOCH + seconds(second);
        for (case, name, id, created, just_made, want) in [
            ("another VM's", "ip-1", "aws:///z/i-0", 120, true, true),
            ("another VM's, seen after a restart", "ip-1", "aws:///z/i-0", 120, false, true),
            ("joined before the call returned", "ip-1", "aws:///z/i-1", 120, true, false),
            ("the same, with no ID yet", "ip-1", "", 120, true, false),
            ("older than the machine", "ip-1", "", 10, true, true),
            ("of an adopted VM", "ip-1", "aws:///z/i-1", 10, false, false),
            ("named like the machine", "m", "aws:///z/i-0", 10, true, false),
        ] {
            let node: Node = serde_json::from_value(json!({
                "metadata": {"name": name, "creationTimestamp": at(created)},
                "spec": {"providerID": id},
            }))
            .unwrap();
            let machine: Machine = serde_json::from_value(
                json!({"metadata": {"name": "m", "creationTimestamp": at(100)}, "spec": {}}),
            )
            .unwrap();
            let vm = Vm::new("aws:///region/i-1", name);
            assert_eq!(is_stale(&node, &machine, &vm, just_made), want, "{case}");
        }
    }
}
