//! What an operator asks about a namespace, answered by the controllers' own decisions.
//!
//! A [`Snapshot`] is one look at the objects. It tells how they stand, what each waits for, and
//! which conditional writes would bring about what the operator wants.

mod command;
mod deployment;
mod explanation;
mod failure_handling;
mod machine;
mod nodes;
mod status;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use mcm_api::{Machine, MachineDeployment};

pub use self::command::{CommandError, Loss, OperatorCommand, PlannedChange};
pub use self::deployment::{Rollout, RolloutStage};
pub use self::explanation::{Explanation, Remedy, Timeout};
use self::machine::MachineExplainer;
pub use self::status::StatusRow;
use crate::domain::published_settings;
use crate::engine::View;
use crate::machine_controller::MachineSettings;
use crate::object::{Kind, Meta, Object, Scope, Typed};
use crate::set_controller::SetSettings;
use crate::store::{Store, WatchEvent};

/// What has been read from the clusters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SnapshotInput {
    /// The namespace in the control cluster.
    pub namespace: String,
    /// Each kind that could be listed, with its objects: [`Snapshot::KINDS`] at most.
    pub lists: Vec<(Kind, Vec<Object>)>,
    /// Whether the Nodes come from a cluster that the operator has named as the target.
    pub has_explicit_target: bool,
    /// The Lease of the machine controller, if it could be read.
    pub machine_lease: Option<Lease>,
    /// The Lease of the machineset controller, if it could be read.
    pub set_lease: Option<Lease>,
    /// Why all this may be out of date.
    pub warning: Option<String>,
}

/// One look at a namespace.
pub struct Snapshot {
    store: Store,
    explainer: MachineExplainer,
    set_settings: SetSettings,
    /// If not, the cluster has stand-ins made from what the Machines tell of their Nodes.
    sees_nodes: bool,
    notes: Vec<String>,
    now: Timestamp,
}

/// There is no object of that name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no {kinds} {name:?} in namespace {namespace:?}{}",
    .nearest.as_ref().map(|name| format!("; did you mean {name:?}?")).unwrap_or_default())]
pub struct NotFound {
    kinds: String,
    name: String,
    namespace: String,
    nearest: Option<String>,
}

impl Snapshot {
    /// The kinds to list, each with whether a survey is impossible without it.
    pub const KINDS: [(Kind, bool); 5] = [
        (Kind::MachineDeployment, true),
        (Kind::MachineSet, true),
        (Kind::Machine, true),
        (Kind::MachineClass, false),
        (Kind::Node, false),
    ];

    /// Takes in what has been read.
    pub fn new(observed: SnapshotInput, now: Timestamp) -> Self {
        let SnapshotInput {
            namespace,
            lists,
            has_explicit_target,
            machine_lease,
            set_lease,
            warning,
        } = observed;
        let mut notes = Vec::from_iter(warning);
        let machine_settings: MachineSettings =
            published_settings::read(machine_lease.as_ref(), "machine-controller", now, &mut notes);
        let set_settings =
            published_settings::read(set_lease.as_ref(), "machineset-controller", now, &mut notes);

        let mut store = Store::new(&namespace, Self::KINDS.map(|(kind, _)| kind).to_vec(), None);
        lists.into_iter().for_each(|(kind, objects)| fill(&mut store, kind, objects));
        let sees_nodes = nodes::are_the_machines(&store, has_explicit_target);
        if !sees_nodes {
            let stand_ins = nodes::stand_ins(&store);
            if !stand_ins.is_empty() {
                notes.push(nodes::UNSEEN.to_owned());
            }
            fill(&mut store, Kind::Node, stand_ins);
        }
        let explainer = MachineExplainer::new(&store, machine_settings);
        Self { store, explainer, set_settings, sees_nodes, notes, now }
    }

    /// When the look was taken.
    pub fn time(&self) -> Timestamp {
        self.now
    }

    /// What had to be assumed, and whether a controller seems not to run.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The namespace in the control cluster.
    pub fn namespace(&self) -> &str {
        self.store.namespace()
    }

    /// The names of all objects of a kind, in order.
    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &str> {
        self.store.objects(kind).map(Object::name)
    }

    /// Explains the Machine or MachineDeployment of that name. `kind` rules out the other.
    pub fn explain(&self, kind: Option<Kind>, name: &str) -> Result<Explanation, NotFound> {
        let mut kinds = vec![Kind::Machine, Kind::MachineDeployment];
        kinds.retain(|candidate| kind.is_none_or(|kind| kind == *candidate));
        let mut found = kinds.iter().filter_map(|kind| self.store.object(*kind, name));
        let explain = |object: &Object| {
            let machine = object.get::<Machine>().map(|machine| self.explain_machine(machine));
            machine.or_else(|| Some(self.explain_deployment(object.get::<MachineDeployment>()?)))
        };
        found.find_map(explain).ok_or_else(|| self.not_found(&kinds, name))
    }

    fn look<T>(&self, look: impl FnOnce(View<'_>) -> T) -> T {
        View::read_only(&self.store, self.now, look)
    }

    fn named<K: Typed>(&self, name: &str) -> Result<&K, NotFound> {
        let found = self.store.get::<K>(name).map(AsRef::as_ref);
        found.ok_or_else(|| self.not_found(&[K::KIND], name))
    }

    fn not_found(&self, kinds: &[Kind], name: &str) -> NotFound {
        let names = kinds.iter().flat_map(|kind| self.names(*kind));
        let distances = names.map(|known| (strsim::damerau_levenshtein(name, known), known));
        let similar = distances.filter(|(distance, known)| {
            *distance <= (known.len() / 3).max(2) || (name.len() > 3 && known.contains(name))
        });
        // People often have the name of a Node at hand.
        let mut machines = self.store.all::<Machine>().filter(|_| kinds.contains(&Kind::Machine));
        let by_node = machines.find(|machine| machine.node_name() == Some(name));
        let nearest = by_node.map(|machine| machine.name()).or(similar.min().map(|(_, name)| name));
        NotFound {
            kinds: Vec::from_iter(kinds.iter().map(|kind| format!("{kind:?}"))).join(" or "),
            name: name.to_owned(),
            namespace: self.store.namespace().to_owned(),
            nearest: nearest.map(str::to_owned),
        }
    }
}

fn fill(store: &mut Store, kind: Kind, objects: Vec<Object>) {
    store.observe(&Scope::All(kind), WatchEvent::Listed { objects, version: String::new() });
}
