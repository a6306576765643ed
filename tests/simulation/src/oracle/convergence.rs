//! What must hold once the faults have stopped and the controllers are quiet.

use mcm_api::keys::{annotation, finalizer, label, taint};
use mcm_core::Kind;

use super::Invariant::{self, Convergence, Leak, Retention};
use super::Violation;
use super::planned::is_signalled;
use crate::cloud::{CloudModel, CloudVm};
use crate::history::HistorySetup;
use crate::store::Moment;
use crate::stored::{Stored, items};

const KINDS: [Kind; 7] = {
    use Kind::*;
    [Machine, MachineSet, MachineDeployment, Node, BootstrapToken, MachineClass, Secret]
};

fn require(holds: bool, invariant: Invariant, name: &str, what: &str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(invariant.broken(format!("after the faults, {name} {what}"))) }
}

pub(crate) fn at_spec(
    now: Moment<'_>,
    cloud: &CloudModel,
    setup: &HistorySetup,
) -> Result<(), Violation> {
    for object in KINDS.into_iter().flat_map(|kind| now.all(kind)) {
        require(!object.is_deleting(), Leak, object.name(), "is still held by a finalizer")?;
        require(object.label(label::FREEZE).is_none(), Convergence, object.name(), "is frozen")?;
    }
    now.all(Kind::Machine).try_for_each(|m| check_machine(now, cloud, setup, m))?;
    now.all(Kind::MachineDeployment)
        .try_for_each(|deployment| check_deployment(now, deployment))?;
    for set in now.all(Kind::MachineSet) {
        let owner = now.owner_of(Kind::MachineDeployment, set);
        require(owner.is_some(), Leak, set.name(), "has outlived its deployment")?;
    }
    for vm in cloud.vms.iter().filter(|vm| vm.exists || vm.has_leftover) {
        let machine = now.get(Kind::Machine, &vm.machine);
        // The orphan collector leaves everything alone that bears a retained machine's name.
        let is_claimed = machine.is_some_and(|m| m.provider_id() == vm.id || m.is_retained());
        require(is_claimed, Leak, &vm.id, "belongs to no Machine")?;
    }
    now.all(Kind::Node).try_for_each(|node| check_node(now, cloud, node))?;
    for class in now.all(Kind::MachineClass) {
        let used = now.all(Kind::Machine).any(|m| m.json["spec"]["class"]["name"] == class.name());
        require(class.has_finalizers() == used, Leak, class.name(), "has the wrong finalizers")?;
    }
    now.all(Kind::BootstrapToken)
        .try_for_each(|token| require(false, Leak, token.name(), "remains"))
}

pub(crate) fn nothing_left(now: Moment<'_>, cloud: &CloudModel) -> Result<(), Violation> {
    let objects = KINDS.into_iter().flat_map(|kind| now.all(kind)).map(|object| object.name());
    let in_cloud = cloud.vms.iter().filter(|vm| vm.exists || vm.has_leftover);
    let objects = objects.filter(|name| *name != mcm_core::HISTORY_SECRET);
    let mut remains = objects.chain(in_cloud.map(|vm| vm.id.as_str()));
    remains.try_for_each(|name| require(false, Leak, name, "has outlived the teardown"))
}

fn check_machine(
    now: Moment<'_>,
    cloud: &CloudModel,
    setup: &HistorySetup,
    machine: &Stored,
) -> Result<(), Violation> {
    let (name, node) = (machine.name(), now.node_of(machine));
    require(machine.expiry().is_none(), Convergence, name, "is preserved beyond its time")?;
    require(machine.has_finalizers(), Convergence, name, "has no finalizer")?;
    let vm = cloud.with_id(machine.provider_id());
    if machine.is_retained() {
        require(vm.is_some_and(|vm| vm.exists || vm.vanished), Retention, name, "has lost its VM")?;
        let is_out_of_service = |node: &Stored| {
            node.taints().any(|key| key == taint::PRESERVED)
                && node.annotation(annotation::SCALE_DOWN_DISABLED) == Some("true")
                && !setup.delete_retained_nodes
        };
        check_references(now, machine)?;
        let is_in_order = node.is_none_or(is_out_of_service);
        return require(is_in_order, Retention, name, "has a Node that is in service");
    }
    // A running machine that takes over the twin on which its Node runs does not initialise it.
    let mut twins = cloud.vms.iter().filter(|twin| twin.machine == name);
    let is_taken_over = twins.any(|twin| twin.initialized || twin.init_waived);
    require(now.owner_of(Kind::MachineSet, machine).is_some(), Leak, name, "is in no set")?;
    require(machine.phase() == "Running", Convergence, name, "is not running")?;
    let marks = [
        annotation::REPLACES,
        annotation::STAND_IN_TRY,
        annotation::AWAITING_STAND_IN,
        annotation::PLANNED_REPLACEMENT,
        annotation::PASSED_OVER,
        annotation::OUTAGE_RECORD,
    ];
    let is_marked = marks.iter().any(|key| machine.annotation(key).is_some())
        || machine.annotation(annotation::PRIORITY) == Some("2");
    require(!is_marked, Leak, name, "still has the marks of a replacement")?;
    require(!is_signalled(machine, now), Convergence, name, "was never replaced as requested")?;
    let is_fit = |vm: &CloudVm| vm.exists && (vm.initialized || vm.init_waived || is_taken_over);
    require(vm.is_some_and(is_fit), Convergence, name, "has no fit VM")?;
    let is_ready = |n: &Stored| n.readiness() == "True" && n.provider_id() == machine.provider_id();
    require(node.is_some_and(is_ready), Convergence, name, "has no ready Node")
}

/// What Gardener's programs and the garbage collector make of a retained machine's owners.
fn check_references(now: Moment<'_>, machine: &Stored) -> Result<(), Violation> {
    let (name, owners) = (machine.name(), items(&machine.json["metadata"]["ownerReferences"]));
    let is_anchored = owners.is_empty() || owners.iter().any(|it| it["uid"] == machine.uid());
    require(is_anchored && machine.owner().is_none(), Retention, name, "depends on an owner")?;
    let set = owners.first().and_then(|it| now.get(Kind::MachineSet, it["name"].as_str()?));
    let is_placed = set.is_some_and(|set| now.owner_of(Kind::MachineDeployment, set).is_some());
    let needs_pool = now.node_of(machine).is_some() && now.all(Kind::MachineSet).next().is_some();
    require(is_placed == needs_pool, Retention, name, "misleads Gardener's autoscaler")
}

fn check_deployment(now: Moment<'_>, deployment: &Stored) -> Result<(), Violation> {
    let (name, json) = (deployment.name(), &deployment.json);
    let sets = now.children(Kind::MachineSet, deployment);
    let machines: Vec<_> = sets.flat_map(|set| now.children(Kind::Machine, set)).collect();
    let (count, wanted) = (machines.len() as i64, deployment.replicas());
    require(count == wanted, Convergence, name, "has the wrong number of machines")?;
    let mut sets = machines.iter().filter_map(|machine| now.owner_of(Kind::MachineSet, machine));
    let current = sets.all(|set| set.template_version() == deployment.template_version());
    require(current, Convergence, name, "has machines of an old template")?;
    let class = &json["spec"]["template"]["spec"]["class"];
    let has_class = machines.iter().all(|machine| machine.json["spec"]["class"] == *class);
    require(has_class, Convergence, name, "has machines of an old class")?;
    let counts = ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"];
    let is_accurate = counts.iter().all(|key| json["status"][key].as_i64().unwrap_or(0) == wanted)
        && json["status"]["observedGeneration"] == json["metadata"]["generation"];
    require(is_accurate, Convergence, name, "has a status that is not true")?;
    let pending = deployment.annotation(annotation::TRIGGER_DELETION).is_some()
        || !json["spec"]["rollbackTo"].is_null();
    require(!pending, Convergence, name, "has a request that was never carried out")
}

fn check_node(now: Moment<'_>, cloud: &CloudModel, node: &Stored) -> Result<(), Violation> {
    let (name, machine) = (node.name(), now.machine_with(node.provider_id()));
    let has_vm = cloud.with_id(node.provider_id()).is_some_and(|vm| vm.exists);
    require(machine.is_some() || has_vm, Leak, name, "has outlived its Machine and VM")?;
    let managed = machine.is_some_and(|machine| !machine.is_retained());
    let held = items(&node.json["metadata"]["finalizers"]).iter().any(|f| f == finalizer::NODE);
    require(held == managed, Leak, name, "has the wrong finalizers")?;
    if machine.is_some() && !managed {
        return Ok(());
    }
    require(node.taints().next().is_none(), Leak, name, "is still tainted")?;
    require(!node.is_cordoned(), Leak, name, "is still cordoned")?;
    let holds = [
        annotation::HELD_FOR,
        annotation::SCALE_DOWN_DISABLED,
        annotation::SCALE_DOWN_DISABLED_BY_MCM,
    ];
    require(holds.iter().all(|key| node.annotation(key).is_none()), Leak, name, "is still held")
}
