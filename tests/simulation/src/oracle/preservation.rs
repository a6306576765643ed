//! Which machines are preserved or must be retained.

use mcm_api::keys::annotation;
use mcm_core::Kind;

use super::{Invariant, Scene, Verdict, Violation};
use crate::coverage::Feature;
use crate::store::Moment;
use crate::stored::Record;

pub(super) const AUTOMATIC: &str = "auto-preserved";
const DEFAULT_CAP: usize = 2;

/// An unknown value is read as `when-failed`.
fn read(value: &str) -> &'static str {
    let mut known = ["now", "false", AUTOMATIC].into_iter();
    known.find(|known| known.eq_ignore_ascii_case(value.trim())).unwrap_or("when-failed")
}

/// The preserve value that counts: the Node's, which outlasts the Node, and then the Machine's.
pub(super) fn wish(machine: &Record, node: Option<&Record>) -> Option<&'static str> {
    let own = machine.annotation(annotation::PRESERVE).map(read);
    let remembered = machine.annotation(annotation::LAST_APPLIED_NODE_PRESERVE).map(read);
    let nodes = match node {
        Some(node) => node.annotation(annotation::PRESERVE).map(read),
        None if own.is_some() && !(keeps(own) && keeps(remembered)) => None,
        None => remembered,
    };
    if own == Some("now") && keeps(nodes) { own } else { nodes.or(own) }
}

pub(super) fn keeps(wish: Option<&str>) -> bool {
    wish.is_some_and(|wish| wish != "false")
}

/// Its expiry is live, or it has failed and is about to get one.
pub(super) fn is_preserved(scene: &Scene<'_>, machine: &Record, moment: Moment<'_>) -> bool {
    // A Node is nobody's if its VM went before a Machine had the ID, and then keeps nothing.
    let has_vm = || scene.cloud.existing().any(|(_, vm)| vm.machine == machine.name());
    let node = || moment.node_of(machine).filter(|_| !machine.provider_id().is_empty() || has_vm());
    match machine.expiry() {
        Some(expiry) => scene.decision.now < expiry,
        None => machine.is_failed() && keeps(wish(machine, node())),
    }
}

/// Its wish has no expiry yet, but is on its way to one. A set may already put it last.
pub(super) fn is_about_to_be(machine: &Record, moment: Moment<'_>) -> bool {
    let node = moment.node_of(machine);
    let wish = wish(machine, node);
    let on_node = node.and_then(|node| node.annotation(annotation::PRESERVE)).map(read);
    let source = if on_node == wish { "node" } else { "machine" };
    let request = format!("{source}={}", wish.unwrap_or_default());
    let is_served = machine.expiry().is_some()
        && machine.annotation(annotation::PRESERVED_FOR) == Some(&request);
    !is_served && (wish == Some("now") || (keeps(wish) && machine.is_unhealthy()))
}

/// Nobody has a wish for the failed machine, and its set has room to preserve it.
pub(super) fn is_due_for_auto_preservation(
    scene: &Scene<'_>,
    machine: &Record,
    set: &Record,
) -> bool {
    let is_automatic = |m: &Record| m.annotation(annotation::PRESERVE) == Some(AUTOMATIC);
    let cap = |moment: Moment<'_>| {
        let set = moment.owner_of(Kind::MachineSet, machine)?;
        set.json["spec"]["autoPreserveFailedMachineMax"].as_u64()
    };
    let cap = scene.confirmable().map(|moment| cap(moment).unwrap_or(0)).min().unwrap_or(0);
    machine.expiry().is_none()
        && !scene.seems_to_have_no_vm(machine)
        && scene.confirmable().all(|moment| {
            let taken = moment.children(Kind::Machine, set).filter(|m| is_automatic(m)).count();
            (taken as u64) < cap && wish(machine, moment.node_of(machine)).is_none()
        })
}

pub(super) fn judge_expiry(scene: &Scene<'_>, old: &Record, new: &Record) -> Result<(), Violation> {
    let Some(expiry) = old.expiry().filter(|_| old.expiry() != new.expiry()) else { return Ok(()) };
    let is_unwanted = |moment: Moment<'_>| match wish(old, moment.node_of(old)) {
        Some("now") => false,
        wish => !keeps(wish) || !new.is_failed(),
    };
    let may_end =
        old.is_deleting() || scene.has_passed(Some(expiry), 0) || scene.watched().any(is_unwanted);
    let is_renewed = |moment: Moment<'_>| wish(old, moment.node_of(old)) == Some("now");
    if may_end || (new.expiry() > Some(expiry) && scene.watched().any(is_renewed)) {
        return Ok(());
    }
    Err(Invariant::Preservation
        .broken(format!("the expiry of {} was shortened, extended or dropped", old.name())))
}

fn retains(owner: &Record) -> bool {
    owner.annotation(annotation::RECLAIM_POLICY) == Some("Retain")
}

impl Scene<'_> {
    /// Its VM is gone, or the driver has said so and no listing has shown it.
    pub(super) fn seems_to_have_no_vm(&self, machine: &Record) -> bool {
        let is_denied = self.cloud.denied.contains(machine.name());
        let vm = self.cloud.with_id(machine.provider_id());
        vm.is_none_or(|vm| !vm.exists || (is_denied && vm.overlooked))
    }
}

pub(super) fn must_be_retained(scene: &Scene<'_>, machine: &Record) -> bool {
    machine.is_unhealthy()
        && !machine.is_forced()
        && machine.past.joined
        && !scene.seems_to_have_no_vm(machine)
        && scene.confirmable().all(|moment| {
            moment.owner_of(Kind::MachineSet, machine).is_some_and(|set| retains(set))
        })
}

pub(super) fn judge_retention(scene: &Scene<'_>, old: &Record, new: &Record) -> Verdict {
    let broken = |why: &str| Err(Invariant::Retention.broken(format!("{} {why}", old.name())));
    // Until a change of the deployment's settings has reached the set, either copy may count.
    let owners = || {
        scene.watched().flat_map(|moment| {
            let set = moment.owner_of(Kind::MachineSet, old);
            set.into_iter().chain(set.and_then(|set| moment.owner_of(Kind::MachineDeployment, set)))
        })
    };
    // A step back of the clock, or a Node that has not been seen, makes a new Machine look restored.
    let seems_restored =
        |at: Moment<'_>| at.node_of(old).map_or(old.past.joined, |node| node.predates(old));
    let is_in_creation = matches!(old.phase(), "" | "Pending" | "CrashLoopBackOff");
    let is_in_doubt = is_in_creation && scene.watched().any(seems_restored);
    if !(old.is_unhealthy() || old.is_back_from_backup() || is_in_doubt)
        || old.is_forced()
        || !owners().any(|owner| retains(owner))
    {
        return broken("was retained without cause");
    }
    let sets = || scene.watched().filter_map(|moment| moment.owner_of(Kind::MachineSet, old));
    let Some(set) = sets().next() else { return broken("was retained by no set") };
    let size = sets().map(|set| if set.is_deleting() { 0 } else { set.replicas() }).min();
    let had_to_go = old.annotation(annotation::MARKED_FOR_DELETION_TIME).is_some()
        || scene.watched().any(|moment| {
            let live = moment.children(Kind::Machine, set).filter(|m| m.is_live());
            Some(live.count() as i64) > size
        });
    let cap = |owner: &Record| owner.annotation(annotation::MAX_RETAINED_MACHINES)?.parse().ok();
    let cap = owners().map(|owner| cap(owner).unwrap_or(DEFAULT_CAP)).max();
    let origin = new.retained_for();
    let had_room = scene.watched().any(|moment| {
        let others = moment.all(Kind::Machine).filter(|m| m.retained_for() == origin);
        Some(others.filter(|machine| !machine.is_deleting()).count()) < cap
    });
    match old.is_failed() {
        true if had_to_go || had_room => Ok(Some(Feature::Retained)),
        true => broken("exceeds the cap"),
        false if had_to_go => Ok(Some(Feature::RetainedWhileUnknown)),
        false => broken("was retained before its time"),
    }
}
