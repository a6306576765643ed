//! The objects of a namespace at one time, with the settings that the controllers have published.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use mcm_api::{Machine, MachineDeployment};

use super::{Explanation, nodes};
use crate::domain::published_settings;
use crate::engine::View;
use crate::machine_controller::MachineSettings;
use crate::machine_controller::health::outage::OutageBrake;
use crate::object::{Kind, Meta, Object, Scope, Typed};
use crate::set_controller::SetSettings;
use crate::store::{Store, WatchEvent};

/// The objects read from the API servers, from which a [`Snapshot`] is built.
#[derive(Clone, Debug, Default)]
pub struct SnapshotInput {
    /// The namespace in the control cluster.
    pub namespace: String,
    /// Each kind that could be listed, with its objects: [`Snapshot::KINDS`] at most.
    pub lists: Vec<(Kind, Vec<Object>)>,
    /// The Machines whose label `node` was last written by someone other than their controller.
    pub relabelled: BTreeSet<String>,
    /// The [`last_edit`](super::last_edit) of deployments and sets, by UID.
    pub edited: BTreeMap<String, Timestamp>,
    /// Whether a target kubeconfig or context was given for the Nodes.
    pub has_explicit_target: bool,
    /// Whether Nodes and Leases were not even asked for, as for a [`Fleet`](super::Fleet).
    pub is_of_fleet: bool,
    /// The Lease of the machine controller, if it could be read.
    pub machine_lease: Option<Lease>,
    /// The Lease of the machineset controller, if it could be read.
    pub set_lease: Option<Lease>,
    /// A note that the objects may be out of date, with the cause.
    pub warning: Option<String>,
}

impl SnapshotInput {
    /// Takes the lists of a watch, whose objects have no `managedFields` to date a change by.
    pub fn update(&mut self, lists: Vec<(Kind, Vec<Object>)>, now: Timestamp) {
        let versions = |lists: &[(Kind, Vec<Object>)]| {
            let is_pool = |kind: &Kind| matches!(kind, Kind::MachineDeployment | Kind::MachineSet);
            let pools = lists.iter().filter(|(kind, _)| is_pool(kind)).flat_map(|(_, list)| list);
            let metadata = pools.map(Object::metadata);
            BTreeSet::from_iter(metadata.filter_map(|it| Some((it.uid.clone()?, it.generation))))
        };
        let (old, new) = (versions(&self.lists), versions(&lists));
        self.edited.extend(new.difference(&old).map(|(uid, _)| (uid.clone(), now)));
        self.lists = lists;
    }
}

/// The objects of a namespace at one time.
pub struct Snapshot {
    pub(super) store: Store,
    pub(super) machine_settings: MachineSettings,
    pub(super) outage: OutageBrake,
    pub(super) set_settings: SetSettings,
    /// Whether the store has the real Nodes, and not placeholders built from the Machines' status.
    pub(super) has_nodes: bool,
    /// See [`SnapshotInput::relabelled`].
    pub(super) relabelled: BTreeSet<String>,
    /// See [`SnapshotInput::edited`].
    pub(super) edited: BTreeMap<String, Timestamp>,
    /// Whether `machine_settings` were published, and are not merely assumed.
    pub(super) has_machine_flags: bool,
    /// The same for `set_settings`.
    pub(super) has_set_flags: bool,
    /// See [`SnapshotInput::is_of_fleet`].
    pub(super) is_of_fleet: bool,
    /// Whether the Lease of a controller shows that it has had no leader for some time.
    pub(super) has_abandoned_lease: bool,
    pub(super) notes: Vec<String>,
    pub(super) now: Timestamp,
}

/// There is no object of that name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no {kinds} {name:?} in namespace {namespace:?}{}", self.hint())]
pub struct NotFound {
    kinds: String,
    name: String,
    namespace: String,
    pub(super) nearest: Option<String>,
    /// The kind of the object that has the name, if that is not one that the command takes.
    other_kind: Option<Kind>,
}

impl NotFound {
    fn hint(&self) -> String {
        match (self.other_kind, &self.nearest) {
            (Some(Kind::MachineDeployment), _) => {
                format!(
                    "; that is a pool, and `kubectl mcm status {}` lists its machines",
                    self.name
                )
            }
            (Some(kind), _) => format!("; that is a {kind:?}"),
            (None, Some(name)) => format!("; did you mean {name:?}?"),
            (None, None) => String::new(),
        }
    }
}

impl Snapshot {
    /// The kinds to list, each with whether it is required.
    pub const KINDS: [(Kind, bool); 5] = [
        (Kind::MachineDeployment, true),
        (Kind::MachineSet, true),
        (Kind::Machine, true),
        (Kind::MachineClass, false),
        (Kind::Node, false),
    ];

    /// Builds a snapshot of the objects as they are at `now`.
    pub fn new(input: SnapshotInput, now: Timestamp) -> Self {
        let SnapshotInput { namespace, lists, relabelled, machine_lease, set_lease, .. } = input;
        let mut notes = Vec::from_iter(input.warning);
        let machine_settings: Option<MachineSettings> =
            published_settings::read(machine_lease.as_ref(), "machine-controller", now, &mut notes);
        let set_settings: Option<SetSettings> =
            published_settings::read(set_lease.as_ref(), "machineset-controller", now, &mut notes);
        let (has_machine_flags, has_set_flags) =
            (machine_settings.is_some(), set_settings.is_some());
        let machine_settings = machine_settings.unwrap_or_default();

        let mut leases = machine_lease.iter().chain(&set_lease);
        let has_abandoned_lease =
            leases.any(|it| published_settings::abandoned_since(it, now).is_some());

        let mut store = Store::new(&namespace, Self::KINDS.map(|(kind, _)| kind).to_vec(), None);
        lists.into_iter().for_each(|(kind, objects)| fill(&mut store, kind, objects));
        let has_nodes = nodes::belong_to_machines(&store, input.has_explicit_target);
        if !has_nodes {
            let placeholders = nodes::placeholders(&store, input.is_of_fleet);
            if !placeholders.is_empty() {
                notes.push(nodes::NOT_VISIBLE.to_owned());
            }
            fill(&mut store, Kind::Node, placeholders);
        }
        let mut outage = OutageBrake::new(&machine_settings);
        outage.count_all_once(&store);
        Self {
            store,
            machine_settings,
            outage,
            set_settings: set_settings.unwrap_or_default(),
            has_nodes,
            edited: input.edited,
            has_machine_flags,
            has_set_flags,
            relabelled,
            is_of_fleet: input.is_of_fleet,
            has_abandoned_lease,
            notes,
            now,
        }
    }

    /// When the snapshot was taken.
    pub fn time(&self) -> Timestamp {
        self.now
    }

    /// Notes on what had to be assumed, and on controllers that seem not to be running.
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

    /// Explains the Machine or MachineDeployment of that name. `kind` narrows the search.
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

    /// The snapshot as it would be after these edits, so that a command can tell its consequences.
    pub(super) fn assuming(&self, edit: impl Fn(&mut Object)) -> Self {
        let kinds = Self::KINDS.map(|(kind, _)| kind);
        let mut store = Store::new(self.namespace(), kinds.to_vec(), None);
        for kind in kinds.into_iter().filter(|it| self.store.watched(&Scope::All(*it)).is_some()) {
            let mut objects = Vec::from_iter(self.store.objects(kind).cloned());
            objects.iter_mut().for_each(&edit);
            fill(&mut store, kind, objects);
        }
        let mut outage = OutageBrake::new(&self.machine_settings);
        outage.count_all_once(&store);
        Self {
            store,
            outage,
            machine_settings: self.machine_settings.clone(),
            set_settings: self.set_settings.clone(),
            relabelled: self.relabelled.clone(),
            edited: self.edited.clone(),
            notes: Vec::new(),
            ..*self
        }
    }

    pub(super) fn view(&self) -> View<'_> {
        View::read_only(&self.store, self.now)
    }

    pub(super) fn get<K: Typed>(&self, name: &str) -> Result<&K, NotFound> {
        let found = self.store.get::<K>(name).map(AsRef::as_ref);
        found.ok_or_else(|| self.not_found(&[K::KIND], name))
    }

    pub(super) fn not_found(&self, kinds: &[Kind], name: &str) -> NotFound {
        let names = kinds.iter().flat_map(|kind| match kind {
            Kind::Node => Vec::from_iter(self.node_names()),
            Kind::Machine => Vec::from_iter(self.names(*kind).chain(self.node_names())),
            _ => Vec::from_iter(self.names(*kind)),
        });
        let distances = names.map(|known| (strsim::damerau_levenshtein(name, known), known));
        let similar = distances.filter(|(distance, known)| {
            // The machines of a pool, and their Nodes, differ from each other only in their ends. A
            // name like that is more likely one that has gone than a slip of the finger.
            let is_sibling =
                name.rsplit_once('-').zip(known.rsplit_once('-')).is_some_and(|(a, b)| {
                    (a.0 == b.0 || a.0.contains('-'))
                        && self.store.object(Kind::MachineDeployment, known).is_none()
                });
            let is_part = name.len() > 3 && known.contains(name);
            is_part || (*distance <= (known.len() / 3).max(2) && !is_sibling)
        });
        // `machine/` may be followed by the name of the machine's Node.
        let mut machines = self.store.all::<Machine>().filter(|_| kinds.contains(&Kind::Machine));
        let by_node = machines.find(|machine| self.node_name_of(machine) == Some(name));
        let nearest = by_node.map(|machine| machine.name()).or(similar.min().map(|(_, name)| name));
        let describe = |kind: &Kind| match kind {
            Kind::Node => "Machine with the Node".to_owned(),
            _ => format!("{kind:?}"),
        };
        let other_kind = [Kind::MachineDeployment, Kind::MachineSet, Kind::Machine]
            .into_iter()
            .find(|kind| !kinds.contains(kind) && self.store.object(*kind, name).is_some());
        NotFound {
            other_kind,
            kinds: Vec::from_iter(kinds.iter().map(describe)).join(" or "),
            name: name.to_owned(),
            namespace: self.store.namespace().to_owned(),
            nearest: nearest.map(str::to_owned),
        }
    }
}

fn fill(store: &mut Store, kind: Kind, objects: Vec<Object>) {
    store.observe(&Scope::All(kind), WatchEvent::Listed { objects, version: String::new() });
}
