//! Shares a target cluster with another installation.
//!
//! Every implementation puts the same label and finalizer on its Nodes, so a Node does not say whose
//! it is. One that has them and no Machine here is either another installation's, or was left by a
//! Machine of ours. Only the second may be released.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::{annotation, finalizer, label};
use mcm_api::{Machine, MachineSet};
use mcm_provider::VmList;

use super::machine_of;
use crate::domain::{conditions, node_identity, retention};
use crate::object::time::{after, minutes};
use crate::object::{Meta, Node};
use crate::store::{Change, Index, Store};

/// A Node whose VM has just gone is still ready for a while. After this long, it has a VM.
const PROOF_OF_LIFE: SignedDuration = minutes(5);
/// A person or a restore of etcd undoes a write once. So many reversals come from a controller.
const REVERSALS: u8 = 3;
/// Upstream marks our Nodes once in each of its safety periods, which are longer than this.
const CONTEST_WINDOW: SignedDuration = minutes(5);
const PAUSE_AFTER_CONTEST: SignedDuration = minutes(60);

/// What this process has learnt of who manages which Node, by the Node's name. A Node that simply
/// has its Machine has no entry.
#[derive(Default)]
pub(crate) struct NodeOwnership(BTreeMap<String, NodeEvidence>);

#[derive(Default)]
struct NodeEvidence {
    /// Its Machine was seen here, or the driver has listed its VM.
    is_own: bool,
    ready_since: Option<Timestamp>,
    /// It has stayed ready without a Machine or a listed VM.
    has_foreign_vm: bool,
    /// How often the annotation `not-managed-by-mcm` was removed while it had no Machine here.
    times_unmarked: u8,
    /// How often that annotation was added while it had one, and since when.
    times_marked: u8,
    marked_since: Option<Timestamp>,
}

impl NodeEvidence {
    fn is_foreign(&self) -> bool {
        self.times_unmarked >= REVERSALS || (self.has_foreign_vm && !self.is_own)
    }
}

impl NodeOwnership {
    pub(crate) fn machine_gone(&mut self, store: &Store, machine: &Machine) {
        if let Some(node) = node_identity::node_of(store, machine) {
            self.evidence(node).is_own = true;
        }
    }

    pub(crate) fn vms_listed(&mut self, store: &Store, vms: &VmList) {
        let by_id = vms.keys().flat_map(|id| node_identity::nodes_on(store, id));
        // A new version of the driver may spell the ID differently from the Node.
        let by_name = vms.values().flat_map(|name| store.find::<Node>(Index::Machine, name));
        let nodes = by_id.chain(by_name.map(AsRef::as_ref));
        for node in nodes.filter(|node| machine_of(store, node).is_none()) {
            self.evidence(node).is_own = true;
        }
    }

    pub(crate) fn node_changed(&mut self, store: &Store, change: &Change) {
        let versions = change.old::<Node>().zip(change.current::<Node>());
        let Some((old, new)) = versions.filter(|(old, new)| old.id() == new.id()) else {
            self.0.remove(change.name());
            return;
        };
        if is_marked(old) == is_marked(new) {
            return;
        }
        let count = match (is_marked(new), machine_of(store, new)) {
            (false, None) => &mut self.evidence(new).times_unmarked,
            (true, Some(it)) if !retention::is_retained(it) => &mut self.evidence(new).times_marked,
            _ => return,
        };
        *count = count.saturating_add(1);
    }

    /// If a Node without a Machine may be another installation's: when to ask again.
    pub(super) fn leave_until(
        &mut self,
        store: &Store,
        node: &Node,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let is_unexplained = self.is_unexplained(store, node);
        if is_unexplained {
            let evidence = self.evidence(node);
            let since = conditions::is_ready(node).then(|| evidence.ready_since.unwrap_or(now));
            evidence.ready_since = since;
            evidence.has_foreign_vm |= since.is_some_and(|it| now >= after(it, PROOF_OF_LIFE));
        }
        if self.0.get(node.name()).is_some_and(NodeEvidence::is_foreign) {
            return Some(after(now, minutes(15)));
        }
        // A dead Node tells nothing. Where it would hold somebody up, it is taken for ours unless
        // another installation shows.
        let is_alive = |node: &Node| conditions::is_ready(node) && self.is_unexplained(store, node);
        let is_shared = || {
            self.0.values().any(NodeEvidence::is_foreign)
                || store.all::<Node>().any(|node| is_alive(node))
        };
        // Ours gives a Node the label with the finalizer, so one without it has no owner to fight.
        let may_guess = || {
            node.is_deleting()
                || node.label(label::MACHINE_NAME).is_none()
                || is_counted_by_gardener(store, node)
        };
        let is_taken_for_ours = || !is_alive(node) && may_guess() && !is_shared();
        (is_unexplained && !is_taken_for_ours()).then(|| after(now, minutes(1)))
    }

    /// If another installation keeps marking a Node of ours as not managed: until when to let it.
    pub(crate) fn yield_until(&mut self, node: &Node, now: Timestamp) -> Option<Timestamp> {
        let evidence = self.0.get_mut(node.name()).filter(|it| it.times_marked > 0)?;
        let since = *evidence.marked_since.get_or_insert(now);
        let is_contested = evidence.times_marked >= REVERSALS;
        let end = after(since, if is_contested { PAUSE_AFTER_CONTEST } else { CONTEST_WINDOW });
        if now >= end {
            (evidence.times_marked, evidence.marked_since) = (0, None);
        }
        (is_contested && now < end).then_some(end)
    }

    /// Whether some installation has managed the Node, and nothing says that it was this one.
    fn is_unexplained(&self, store: &Store, node: &Node) -> bool {
        let machine = node.label(label::MACHINE_NAME);
        (node.has_finalizer(finalizer::NODE) || (machine.is_some() && !is_marked(node)))
            && machine.is_none_or(|name| store.get::<Machine>(name).is_none())
            && self.0.get(node.name()).is_none_or(|evidence| !evidence.is_own)
            && machine_of(store, node).is_none()
    }

    fn evidence(&mut self, node: &Node) -> &mut NodeEvidence {
        self.0.entry(node.name().to_owned()).or_default()
    }
}

/// Whether Gardener has made both the Node and this installation, of which it has one for a cluster.
/// Its health check counts such a Node until that is marked.
fn is_counted_by_gardener(store: &Store, node: &Node) -> bool {
    node.label(label::NODE_AGENT_SECRET).is_some()
        && store.all::<MachineSet>().any(|set| {
            let labels = &set.spec.template.spec.node_template.metadata.labels;
            labels.contains_key(label::NODE_AGENT_SECRET)
        })
}

fn is_marked(node: &Node) -> bool {
    node.annotation(annotation::NOT_MANAGED).is_some()
}
