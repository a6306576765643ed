//! Limits how many machines of a group the health timeout fails at a time, so that no outage
//! empties a pool.

use std::collections::{BTreeMap, BTreeSet};

use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineSet, Phase};

use crate::engine::{Key, Queue};
use crate::index::Index;
use crate::machines::pass::Pass;
use crate::meta::Meta;
use crate::object::Kind;
use crate::preserve;
use crate::replacement_limit::ReplacementLimit;
use crate::request::Scope;
use crate::retention;

#[derive(Default)]
pub(in crate::machines) struct Replacements {
    /// By group: the machines whose write of `Failed` is planned and not yet seen.
    failing: BTreeMap<String, BTreeSet<String>>,
    /// By group: the machines to wake when it has room again.
    waiting: BTreeMap<String, BTreeSet<String>>,
}

/// One replacement shows twice: as the machine that leaves, and as the one that arrives.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Leaving,
    Arriving,
}

fn part(machine: &Machine) -> Option<Part> {
    let is_kept = preserve::expiry(machine).is_some() || retention::awaits_room(machine);
    match machine.phase() {
        _ if retention::is_retained(machine) => None,
        _ if machine.is_deleting() => Some(Part::Leaving),
        Phase::Terminating => Some(Part::Leaving),
        Phase::Running | Phase::Unknown => None,
        _ if is_kept => None,
        Phase::Unset | Phase::Pending | Phase::CrashLoopBackOff => Some(Part::Arriving),
        _ => Some(Part::Leaving),
    }
}

fn limit(pass: &mut Pass<'_>, group_size: usize) -> usize {
    let by_flag = pass.settings.max_concurrent_replacements.of_group(group_size);
    let set = pass
        .machine
        .controller()
        .and_then(|owner| pass.view.cluster.get::<MachineSet>(&owner.name));
    let key = annotation::MAX_CONCURRENT_REPLACEMENTS;
    match set.and_then(|set| set.annotation(key)).map(str::parse::<ReplacementLimit>) {
        None => by_flag,
        Some(Ok(limit)) => limit.of_group(group_size),
        Some(Err(error)) => {
            pass.warn("InvalidAnnotation", format!("{key} on the machine's set: {error}"));
            by_flag.min(1)
        }
    }
}

/// How many machines the group's sets have yet to make. Those that arrive may be the successors of
/// machines that are long gone, and then those that leave are further replacements.
fn vacancies(pass: &Pass<'_>, group: &str, leaving: &BTreeSet<&str>) -> usize {
    let cluster = pass.view.cluster;
    let mut staying = BTreeMap::<&str, usize>::new();
    for member in cluster.find::<Machine>(Index::Group, group) {
        if let Some(set) = member.controller() {
            *staying.entry(&set.name).or_default() += usize::from(!leaving.contains(member.name()));
        }
    }
    let lacking = |(set, staying): (&str, usize)| {
        let replicas = usize::try_from(cluster.get::<MachineSet>(set)?.spec.replicas).ok()?;
        replicas.checked_sub(staying)
    };
    staying.into_iter().filter_map(lacking).fold(0, usize::saturating_add)
}

/// Whether a live list has just shown the machine's group. Others delete and create its members.
pub(super) fn confirm_group(pass: &mut Pass<'_>) -> bool {
    let Some(group) = pass.machine.label(label::GROUP) else { return true };
    let labels = BTreeMap::from([(label::GROUP.to_owned(), group.to_owned())]);
    pass.view.list(Scope::Labelled(Kind::Machine, labels), &mut pass.plan).is_some()
}

impl Replacements {
    /// Takes one of the group's turns, or says why there is none.
    pub(in crate::machines) fn take_turn(&mut self, pass: &mut Pass<'_>) -> Result<(), String> {
        let machine = pass.machine;
        let group = machine.label(label::GROUP).filter(|_| !retention::is_retained(machine));
        let Some(group) = group else { return Ok(()) };
        // Two failed updates would otherwise wait for each other for ever.
        let both_failed_updates = |other: &Machine| {
            [other, machine]
                .iter()
                .all(|m| *m.phase() == Phase::InPlaceUpdateFailed && !m.is_deleting())
        };
        let failing = self.failing.get(group).into_iter().flatten().map(String::as_str);
        let mut leaving: BTreeSet<&str> = failing.filter(|name| *name != machine.name()).collect();
        let mut arriving = BTreeSet::new();
        let mut size = 0;
        for member in pass.view.cluster.find::<Machine>(Index::Group, group) {
            size += usize::from(!member.is_deleting() && !retention::is_retained(member));
            match part(member)
                .filter(|_| member.id() != machine.id() && !both_failed_updates(member))
            {
                Some(Part::Leaving) => leaving.insert(member.name()),
                Some(Part::Arriving) => arriving.insert(member.name()),
                None => false,
            };
        }
        let limit = limit(pass, size);
        let to_come = vacancies(pass, group, &leaving).min(leaving.len());
        if leaving.len().max(arriving.len() + to_come) < limit {
            self.failing.entry(group.to_owned()).or_default().insert(machine.name().to_owned());
            return Ok(());
        }
        let why = match leaving.first().or(arriving.first()) {
            Some(other) => {
                format!("its group replaces {limit} at a time, and {other} is not running")
            }
            None => "its group's limit for replacements is 0".to_owned(),
        };
        self.waiting.entry(group.to_owned()).or_default().insert(machine.name().to_owned());
        Err(why)
    }

    pub(in crate::machines) fn give_up_turn(&mut self, machine: &Machine) -> bool {
        let Some(group) = machine.label(label::GROUP) else { return false };
        let had_turn =
            self.failing.get_mut(group).is_some_and(|names| names.remove(machine.name()));
        if had_turn {
            self.failing.retain(|_, names| !names.is_empty());
        }
        had_turn
    }

    pub(in crate::machines) fn changed(
        &mut self,
        old: &Machine,
        new: Option<&Machine>,
        wake: &mut Vec<Key>,
    ) {
        let Some(group) = old.label(label::GROUP) else { return };
        let new = new.filter(|new| new.id() == old.id() && new.label(label::GROUP) == Some(group));
        let moved_on = new.is_none_or(|new| new.phase() != old.phase() || new.is_deleting());
        let had_turn = (moved_on && self.give_up_turn(old)) || part(old).is_some();
        if had_turn && new.and_then(part).is_none() {
            let waiting = self.waiting.remove(group).into_iter().flatten();
            wake.extend(waiting.map(|name| Queue::Machine.key(&name)));
        }
    }
}
