//! The replacement limit keeps an outage or a mistake from emptying a pool. A group has a number of
//! slots, and a machine needs a free one to be failed for its health or deleted for its Node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineSet, Phase};

use super::group;
use crate::domain::pool_settings::HasTemplate;
use crate::domain::replacement_limit::ReplacementLimit;
use crate::domain::{preservation, retention, stand_in};
use crate::engine::{Key, Queue};
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, Flow};
use crate::store::Store;

/// A Node deletion this soon after another in its group does not count as a single one.
const DELETIONS_RELATED_FOR: SignedDuration = minutes(30);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReplacementCause {
    Unhealthy,
    /// The machine may be working, so it also waits for replacements that do not exist yet.
    DeletedNode,
    /// A probe of the network fails no machine, so only a limit of 0 stops it.
    Probe,
}

#[derive(Default)]
pub(crate) struct Replacements {
    /// The machines whose failure or deletion is planned but not yet in the cache.
    failing: BTreeSet<String>,
    /// By group: the UID of the last machine that was deleted for its Node, and when.
    deleted_nodes: BTreeMap<String, (String, Timestamp)>,
    /// By group: the machines to enqueue when a slot becomes free.
    waiting: BTreeMap<String, BTreeSet<String>>,
}

/// One replacement is seen twice: as the machine that leaves, and as the one that arrives.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ReplacementRole {
    Leaving,
    Arriving,
}

fn role(machine: &Machine) -> Option<ReplacementRole> {
    let is_kept = preservation::expiry(machine).is_some() || retention::awaits_retention(machine);
    match machine.phase() {
        _ if retention::is_retained(machine) => None,
        _ if machine.is_deleting() => Some(ReplacementRole::Leaving),
        Phase::Terminating => Some(ReplacementRole::Leaving),
        Phase::Unknown if stand_in::is_awaited_for_silence(machine) => {
            Some(ReplacementRole::Leaving)
        }
        Phase::Running | Phase::Unknown => None,
        _ if is_kept => None,
        Phase::Unset | Phase::Pending | Phase::CrashLoopBackOff => Some(ReplacementRole::Arriving),
        _ => Some(ReplacementRole::Leaving),
    }
}

fn limit(ctx: &mut ReconcileContext<'_>, group_size: usize) -> usize {
    let by_flag = ctx.settings.max_concurrent_replacements.of_group(group_size);
    let set =
        ctx.machine.controller().and_then(|owner| ctx.view.store.get::<MachineSet>(&owner.name));
    let key = annotation::MAX_CONCURRENT_REPLACEMENTS;
    match set.and_then(|set| set.setting(key)).map(str::parse::<ReplacementLimit>) {
        None => by_flag,
        Some(Ok(limit)) => limit.of_group(group_size),
        Some(Err(error)) => {
            ctx.warn("InvalidAnnotation", format!("{key} on the machine's set: {error}"));
            by_flag.min(1)
        }
    }
}

/// How many machines the group's sets have yet to create. This is needed because an arriving
/// machine may replace one that is long gone, and then each leaving one is a further replacement.
fn vacancies(ctx: &ReconcileContext<'_>, members: &[&Machine], leaving: &BTreeSet<&str>) -> usize {
    let store = ctx.view.store;
    let mut staying = BTreeMap::<&str, usize>::new();
    for member in members {
        if let Some(set) = member.controller() {
            *staying.entry(&set.name).or_default() += usize::from(!leaving.contains(member.name()));
        }
    }
    let lacking = |(set, staying): (&str, usize)| {
        let replicas = usize::try_from(store.get::<MachineSet>(set)?.spec.replicas).ok()?;
        replicas.checked_sub(staying)
    };
    staying.into_iter().filter_map(lacking).fold(0, usize::saturating_add)
}

/// Stops until the cache shows the group as it is, whose members other controllers create and delete.
pub(super) fn refresh_group(ctx: &mut ReconcileContext<'_>) -> Flow {
    let store = ctx.view.store;
    // Only its set tells which deployment a Machine belongs to.
    let lacks_set = |machine: &Arc<Machine>| {
        machine.controller().is_some_and(|set| store.get::<MachineSet>(&set.name).is_none())
    };
    if group::name(store, ctx.machine).is_none() {
        return CONTINUE;
    }
    ctx.catch_up_on_machines()?;
    if store.all::<Machine>().any(lacks_set) { ctx.refresh_all(Kind::MachineSet) } else { CONTINUE }
}

/// The keys of `Replacements::waiting` that this machine waits under, and frees slots for.
fn group_names<'a>(store: &'a Store, machine: &'a Machine) -> impl Iterator<Item = &'a str> {
    group::name(store, machine).into_iter().chain(machine.label(label::GROUP))
}

impl Replacements {
    /// Takes one of the group's replacement slots, or says why none is free.
    pub(crate) fn acquire_slot(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        cause: ReplacementCause,
    ) -> Result<(), String> {
        let (store, machine) = (ctx.view.store, ctx.machine);
        let members = stand_in::replicas_among(&group::members(store, machine), store);
        // A stand-in shares the slot of its original.
        if members.is_empty()
            || retention::is_retained(machine)
            || stand_in::is_stand_in(machine, store)
        {
            return Ok(());
        }
        // Two machines with failed updates would otherwise wait for each other for ever.
        let both_failed_updates = |other: &Machine| {
            [other, machine]
                .iter()
                .all(|m| *m.phase() == Phase::InPlaceUpdateFailed && !m.is_deleting())
                && !stand_in::is_awaited_for_silence(other)
        };
        let (mut leaving, mut arriving) = (BTreeSet::new(), BTreeSet::new());
        for member in members.iter().filter(|member| member.id() != machine.id()) {
            let is_failing = self.failing.contains(member.name());
            match role(member).filter(|_| !both_failed_updates(member)) {
                _ if is_failing => leaving.insert(member.name()),
                Some(ReplacementRole::Leaving) => leaving.insert(member.name()),
                Some(ReplacementRole::Arriving) => arriving.insert(member.name()),
                None => false,
            };
        }
        let stays = |member: &&&Machine| !member.is_deleting() && !retention::is_retained(member);
        let limit = limit(ctx, members.iter().filter(stays).count());
        let to_come = match (vacancies(ctx, &members, &leaving), cause) {
            (vacant, ReplacementCause::DeletedNode) => vacant,
            (vacant, _) => vacant.min(leaving.len()),
        };
        let taken = match cause {
            ReplacementCause::Probe => 0,
            // The machine has had its slot since it asked for a stand-in.
            ReplacementCause::Unhealthy if stand_in::is_awaited_for_silence(machine) => 0,
            _ => leaving.len().max(arriving.len().saturating_add(to_come)),
        };
        if taken < limit {
            self.failing.insert(machine.name().to_owned());
            return Ok(());
        }
        let why = match leaving.first().or(arriving.first()) {
            Some(other) => {
                format!("its group replaces {limit} at a time, and {other} is not running")
            }
            None if limit == 0 => "its group's limit for replacements is 0".to_owned(),
            None => format!("its group replaces {limit} at a time, and a successor is missing"),
        };
        self.release_slot(machine);
        for group in group_names(store, machine) {
            self.waiting.entry(group.to_owned()).or_default().insert(machine.name().to_owned());
        }
        Err(why)
    }

    pub(crate) fn release_slot(&mut self, machine: &Machine) {
        self.failing.remove(machine.name());
    }

    pub(super) fn note_deleted_node(&mut self, ctx: &ReconcileContext<'_>) {
        let Some(group) = group::name(ctx.view.store, ctx.machine) else { return };
        self.failing.insert(ctx.machine.name().to_owned());
        self.deleted_nodes.retain(|_, (_, at)| ctx.now < after(*at, DELETIONS_RELATED_FOR));
        self.deleted_nodes.insert(group.to_owned(), (ctx.machine.id().to_owned(), ctx.now));
    }

    /// Whether another machine of the group was recently deleted for its Node.
    pub(super) fn follows_deleted_node(&self, ctx: &ReconcileContext<'_>) -> bool {
        let group = group::name(ctx.view.store, ctx.machine);
        group.and_then(|group| self.deleted_nodes.get(group)).is_some_and(|(uid, at)| {
            uid != ctx.machine.id() && ctx.now < after(*at, DELETIONS_RELATED_FOR)
        })
    }

    pub(crate) fn changed(
        &mut self,
        store: &Store,
        old: &Machine,
        new: Option<&Machine>,
        enqueue: &mut Vec<Key>,
    ) {
        let new = new.filter(|new| new.id() == old.id());
        let moved_on = new.is_none_or(|new| new.phase() != old.phase() || new.is_deleting());
        let had_slot = (moved_on && self.failing.remove(old.name())) || role(old).is_some();
        if had_slot && new.and_then(role).is_none() {
            let waiting = group_names(store, old).filter_map(|group| self.waiting.remove(group));
            enqueue.extend(waiting.flatten().map(|name| Queue::Machine.key(&name)));
        }
    }
}
