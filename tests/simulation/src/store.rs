//! Both clusters' objects, with every version that they ever had.

use std::collections::BTreeMap;
use std::rc::Rc;

use mcm_api::keys::{annotation, label};
use mcm_core::{ApiError, Cause, Kind, Object, Side, WatchEvent};
use serde_json::Value;

use crate::clock::{Clock, Millis};
use crate::stored::{DerivedFacts, Stored, text};

/// An object's versions, each with its revision. `None` is a deletion.
type Versions = Vec<(u64, Option<Rc<Stored>>)>;

#[derive(Default)]
pub(crate) struct VersionedStore {
    objects: BTreeMap<Kind, BTreeMap<String, Versions>>,
    /// Counts the changes of both clusters. Unlike a resource version, it never goes back.
    pub(crate) revision: u64,
    /// One entry per revision, starting at revision 1.
    log: Vec<LogEntry>,
    /// The revision of each cluster's last restore.
    restored: [u64; 2],
    /// Watch events, with their revision, that are not dispatched yet.
    pub(crate) pending_events: Vec<(Kind, u64, WatchEvent)>,
}

#[derive(Clone, Copy)]
struct LogEntry {
    at: Millis,
    /// Each cluster's resource version.
    versions: [u64; 2],
}

/// The true state just after one revision.
#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    store: &'a VersionedStore,
    pub(crate) revision: u64,
    hides_target: bool,
}

impl VersionedStore {
    pub(crate) fn now(&self) -> Moment<'_> {
        self.at(self.revision)
    }

    pub(crate) fn at(&self, revision: u64) -> Moment<'_> {
        Moment { store: self, revision, hides_target: false }
    }

    /// The revision that was current at a time of the monotonic clock.
    pub(crate) fn revision_at(&self, time: Millis) -> u64 {
        self.log.partition_point(|entry| entry.at <= time) as u64
    }

    pub(crate) fn resource_version(&self, side: Side) -> u64 {
        self.versions_at(self.revision)[side as usize]
    }

    fn versions_at(&self, revision: u64) -> [u64; 2] {
        revision.checked_sub(1).map_or([1, 1], |index| self.log[index as usize].versions)
    }

    fn advance(&mut self, side: Side, version: u64, clock: &Clock) {
        let mut versions = self.versions_at(self.revision);
        versions[side as usize] = version;
        self.log.push(LogEntry { at: clock.elapsed, versions });
        self.revision += 1;
    }

    /// Rolls one cluster back to a revision, without watch events.
    pub(crate) fn restore(&mut self, side: Side, snapshot: u64, clock: &Clock) {
        self.advance(side, self.versions_at(snapshot)[side as usize], clock);
        self.restored[side as usize] = self.revision;
        let kinds = self.objects.iter_mut().filter(|(kind, _)| kind.side() == side);
        for versions in kinds.flat_map(|(_, all)| all.values_mut()) {
            versions.push((self.revision, pick(versions, snapshot).cloned()));
        }
    }

    pub(crate) fn was_restored_since(&self, side: Side, revision: u64) -> bool {
        self.restored[side as usize] > revision
    }

    /// All versions that objects of this name ever had, oldest first.
    pub(crate) fn versions<'a>(
        &'a self,
        kind: Kind,
        name: &str,
    ) -> impl Iterator<Item = (u64, &'a Stored)> + use<'a> {
        let versions = self.objects.get(&kind).and_then(|all| all.get(name)).into_iter().flatten();
        versions.filter_map(|(revision, record)| Some((*revision, record.as_deref()?)))
    }

    /// Stores a new version. If the object is `gone`, only its `Deleted` event shows that version.
    pub(crate) fn commit(
        &mut self,
        kind: Kind,
        mut json: Value,
        gone: bool,
        clock: &Clock,
    ) -> Result<Object, ApiError> {
        let (revision, version) = (self.revision + 1, self.resource_version(kind.side()) + 1);
        json["metadata"]["resourceVersion"] = version.to_string().into();
        let object = decode(kind, &json)?;
        let name = text(&json["metadata"]["name"]);
        let has_predecessor = self.versions(kind, name).next().is_some();
        let old = self.now().get(kind, name);
        let mut record =
            Stored::new(json, object.clone(), old.map_or(revision, |old| old.created_in));
        let past =
            old.map_or(DerivedFacts { has_predecessor, ..DerivedFacts::default() }, |old| old.past);
        record.past = past.followed_by(&record, revision, clock);
        self.advance(kind.side(), version, clock);
        let event = if gone { WatchEvent::Deleted } else { WatchEvent::Applied };
        self.pending_events.push((kind, revision, event(object.clone())));
        let versions = self.objects.entry(kind).or_default().entry(record.name().to_owned());
        versions.or_default().push((revision, (!gone).then(|| Rc::new(record))));
        Ok(object)
    }
}

pub(crate) fn decode(kind: Kind, json: &Value) -> Result<Object, ApiError> {
    let text = serde_json::to_string(json).unwrap_or_default();
    Object::decode(kind, &text).map_err(|error| ApiError::new(Cause::Rejected, error.to_string()))
}

fn pick(versions: &Versions, until: u64) -> Option<&Rc<Stored>> {
    versions.iter().rev().find(|(revision, _)| *revision <= until)?.1.as_ref()
}

impl<'a> Moment<'a> {
    /// If `hidden`, the target cluster looks empty, as it does with a wrong kubeconfig.
    pub(crate) fn hiding_target(self, hidden: bool) -> Self {
        Self { hides_target: hidden, ..self }
    }

    fn of_kind(self, kind: Kind) -> Option<&'a BTreeMap<String, Versions>> {
        self.store.objects.get(&kind).filter(|_| !self.hides_target || kind.side() != Side::Target)
    }

    pub(crate) fn get(self, kind: Kind, name: &str) -> Option<&'a Rc<Stored>> {
        pick(self.of_kind(kind)?.get(name)?, self.revision)
    }

    pub(crate) fn all(self, kind: Kind) -> impl Iterator<Item = &'a Rc<Stored>> {
        let all = self.of_kind(kind).into_iter().flat_map(BTreeMap::values);
        all.filter_map(move |versions| pick(versions, self.revision))
    }

    pub(crate) fn children(
        self,
        kind: Kind,
        owner: &'a Stored,
    ) -> impl Iterator<Item = &'a Rc<Stored>> {
        self.all(kind).filter(move |child| child.is_owned_by(owner))
    }

    /// The child's owner. A later object with the owner's name does not count.
    pub(crate) fn owner_of(self, kind: Kind, child: &Stored) -> Option<&'a Rc<Stored>> {
        self.get(kind, child.owner()?.0).filter(|owner| child.is_owned_by(owner))
    }

    /// Whether two Machines belong to one deployment, or to one set that has none.
    pub(crate) fn share_a_group(self, one: &'a Stored, other: &'a Stored) -> bool {
        let group = |machine: &'a Stored| {
            let set = self.owner_of(Kind::MachineSet, machine);
            set.and_then(|set| set.owner()).or(machine.owner())
        };
        group(one).is_some() && group(one) == group(other)
    }

    /// The Node on the Machine's VM. Failing that, one on a VM that was made for it, unless the
    /// Machine has recorded another VM and Node name.
    pub(crate) fn node_of(self, machine: &Stored) -> Option<&'a Stored> {
        let (id, named) = (machine.provider_id(), machine.label(label::NODE));
        let is_made_for = |node: &&Rc<Stored>| {
            node.made_for() == machine.name() && (id.is_empty() || named == Some(node.name()))
        };
        let on_vm = self.all(Kind::Node).find(|node| node.provider_id() == id);
        on_vm.or_else(|| self.all(Kind::Node).find(is_made_for)).map(Rc::as_ref)
    }

    /// The live Machine that this one stands in for.
    pub(crate) fn original_of(self, machine: &Stored) -> Option<&'a Stored> {
        let original = self.get(Kind::Machine, machine.annotation(annotation::REPLACES)?)?;
        let named = original.annotation(annotation::STAND_IN_TRY)?.split(',').next();
        (named == Some(machine.name()) && original.is_live() && original.owner() == machine.owner())
            .then_some(original)
    }

    pub(crate) fn stand_in_of(self, machine: &Stored) -> Option<&'a Stored> {
        let name = machine.annotation(annotation::STAND_IN_TRY)?.split(',').next()?;
        self.get(Kind::Machine, name).map(Rc::as_ref)
    }

    pub(crate) fn machine_with(self, provider_id: &str) -> Option<&'a Rc<Stored>> {
        self.all(Kind::Machine).find(|machine| machine.provider_id() == provider_id)
    }

    /// The Machine whose VM has, or last had, a Node of this name.
    pub(crate) fn machine_on(self, node: &str) -> Option<&'a Rc<Stored>> {
        let (_, node) = self.store.versions(Kind::Node, node).last()?;
        self.machine_with(node.provider_id()).or_else(|| self.get(Kind::Machine, node.made_for()))
    }

    pub(crate) fn pods_on(self, node: &'a str) -> impl Iterator<Item = &'a Rc<Stored>> {
        self.all(Kind::Pod).filter(move |pod| pod.node_name() == node)
    }
}
