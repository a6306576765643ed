//! Creates the machines that a set lacks, each exactly once.
//!
//! Names are generated here and not by the API server, so that a create whose reply was lost can be
//! repeated safely.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use mcm_api::keys::{annotation, finalizer, label};
use mcm_api::{Machine, MachineSet, duration};

use super::status::ReplicaFailure;
use super::{SetContext, overshoot};
use crate::domain::retention::is_retained;
use crate::domain::stand_in;
use crate::engine::View;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Meta};
use crate::plan::{Cause, Event, Plan, Step, Verb};
use crate::set_controller::counts::count;
use crate::set_controller::ownership::{ValidSelector, set_controller_reference};
use crate::set_controller::roster::Counted;
use crate::store::Index;

const MAX_BATCH: usize = 100;
/// The API server's rules for generated names.
const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const MAX_PREFIX: usize = 58;
const RANDOM_CHARACTERS: usize = 5;
/// A stray is a machine that left the set's selector while younger than `MAX_STRAY_AGE`. Each is a
/// VM that nobody owns, so a set stops creating once it has this many within `STRAY_WINDOW`.
const MAX_STRAYS: usize = 3;
const MAX_STRAY_AGE: SignedDuration = minutes(20);
const STRAY_WINDOW: SignedDuration = minutes(60);

#[derive(Default)]
pub(super) struct CreationTracker {
    /// Creates that have succeeded in a row since the set was last complete. The next batch is one
    /// larger, which gives Kubernetes' slow start: 1, 2, 4 and so on.
    successes: usize,
    /// The names of creates whose outcome is unknown. Retrying with these cannot double a machine.
    in_doubt: BTreeSet<String>,
    /// When each stray was seen.
    strays: BTreeMap<String, Timestamp>,
    /// Whether `find_earlier_strays` has run.
    has_found_earlier_strays: bool,
    /// The set's generation at the last reconcile. A change of its spec forgets the strays.
    generation: Option<i64>,
    /// Whether a live list has shown the machines to adopt, however far the cache lags.
    pub(super) has_listed: bool,
}

impl CreationTracker {
    pub(super) fn completed(&mut self, name: &str, outcome: Result<(), Cause>) {
        self.successes = if outcome.is_ok() { self.successes.saturating_add(1) } else { 0 };
        if outcome.is_ok() {
            self.in_doubt.remove(name);
        } else if outcome == Err(Cause::InDoubt) {
            self.in_doubt.insert(name.to_owned());
        }
    }

    pub(super) fn is_stray(&self, machine: &str) -> bool {
        self.strays.contains_key(machine)
    }

    pub(super) fn note_strays(
        &mut self,
        set: &MachineSet,
        unselected: &[&Machine],
        now: Timestamp,
    ) {
        if std::mem::replace(&mut self.generation, set.metadata.generation) != self.generation {
            self.strays.clear();
        }
        for machine in
            unselected.iter().filter(|machine| now < after(machine.created(), MAX_STRAY_AGE))
        {
            self.strays.retain(|_, left| now < after(*left, STRAY_WINDOW));
            self.strays.insert(machine.name().to_owned(), now);
        }
    }

    /// Finds the strays from before this process started. Otherwise each restart would allow
    /// `MAX_STRAYS` more.
    fn find_earlier_strays(&mut self, set: &MachineSet, view: View<'_>) {
        if std::mem::replace(&mut self.has_found_earlier_strays, true) {
            return;
        }
        let prefix = name_prefix(set);
        let strays = view.store.find::<Machine>(Index::Controller, "").filter(|machine| {
            machine.metadata.generate_name.as_ref() == Some(&prefix)
                && machine.created() >= set.created()
                && view.now < after(machine.created(), MAX_STRAY_AGE)
                && !is_retained(machine)
        });
        self.strays.extend(strays.map(|machine| (machine.name().to_owned(), view.now)));
    }

    /// Plans the next batch of creates, and returns what keeps the set from creating.
    pub(super) fn create_machines(
        &mut self,
        ctx: SetContext<'_>,
        plan: &mut Plan,
    ) -> Option<ReplicaFailure> {
        let SetContext { set, selector, view, .. } = ctx;
        self.find_earlier_strays(set, view);
        let find = |name: &str| view.store.get::<Machine>(name);
        self.in_doubt.retain(|name| find(name).is_none());
        self.strays.retain(|name, _| find(name).is_some_and(|m| m.controller().is_none()));

        let deficit = deficit(ctx);
        if deficit == 0 {
            self.successes = 0;
            return None;
        }

        let problem = self.creation_blocker(set, selector).or_else(|| {
            if !self.has_listed {
                view.refresh_all(selector.scope(Kind::Machine), plan).continue_value()?;
                self.has_listed = true;
            }
            let error = view.failure(Verb::Create, Kind::Machine);
            let batch = if error.is_some() { 1 } else { self.successes.saturating_add(1) };
            plan.push(self.create_batch(ctx, batch.min(deficit).min(MAX_BATCH)));
            // A create whose reply was lost has not failed if its Machine has turned up.
            let error = error.filter(|e| e.cause != Cause::InDoubt || !self.in_doubt.is_empty());
            error.map(ToString::to_string)
        })?;
        plan.report(Event::warning(set, "FailedCreate", format!("Error creating: {problem}")));
        Some(ReplicaFailure { reason: "FailedCreate", message: problem })
    }

    fn create_batch(&self, ctx: SetContext<'_>, size: usize) -> impl Iterator<Item = Step> {
        let SetContext { set, roster, view, .. } = ctx;
        // Without a machine controller, nobody would remove the finalizer from a new machine.
        let has_controller = roster.all.of(Counted::Served) > 0;
        let random = (0..).map(move |draw| random_name(set, draw, view));
        self.in_doubt.iter().cloned().chain(random).take(size).map(move |name| {
            let event = Event::normal(set, "SuccessfulCreate", format!("Created Machine: {name}"));
            let mut machine = machine_for(set, name);
            // Adding the finalizer here saves the machine controller a write.
            if has_controller {
                machine.add_finalizer(finalizer::MANAGER);
            }
            Step::create(&machine).then(event)
        })
    }

    pub(super) fn creation_blocker(
        &self,
        set: &MachineSet,
        selector: &ValidSelector<'_>,
    ) -> Option<String> {
        let labels = &set.spec.template.metadata.labels;
        if labels.is_empty() {
            Some("unable to create machines, no labels".to_owned())
        } else if !selector.matches(labels) {
            Some("spec.selector does not select the labels of spec.template".to_owned())
        } else if self.strays.len() >= MAX_STRAYS {
            let names: Vec<_> = self.strays.keys().take(MAX_STRAYS).map(String::as_str).collect();
            Some(format!(
                "new machines keep leaving spec.selector ({}); find what changes their labels, \
                 then delete them or restore the labels",
                names.join(", ")
            ))
        } else {
            None
        }
    }
}

/// How many machines the set lacks and may create.
pub(super) fn deficit(ctx: SetContext<'_>) -> usize {
    let SetContext { set, roster, unusual_replicas, .. } = ctx;
    if overshoot::has_label(set) || set.label(label::SCALE_UP_DISABLED).is_some() {
        return 0;
    }
    // Without surge, a planned replacement's successor waits until the old VM is gone.
    let goes_first = |it: &Machine| it.is_deleting() && stand_in::goes_first(it);
    let present = roster.ranked.of(Counted::Machine) + count(unusual_replicas, goes_first);
    usize::try_from(set.spec.replicas.saturating_sub(present)).unwrap_or(0)
}

fn name_prefix(set: &MachineSet) -> String {
    format!("{}-", set.name())
}

pub(super) fn random_name(set: &MachineSet, draw: usize, view: View<'_>) -> String {
    let prefix: String = name_prefix(set).chars().take(MAX_PREFIX).collect();
    prefix + &view.random_text(draw, NAME_ALPHABET, RANDOM_CHARACTERS)
}

pub(super) fn machine_for(set: &MachineSet, name: String) -> Machine {
    let template = &set.spec.template;
    let mut machine = Machine::new(&name, template.spec.clone());
    machine.metadata.generate_name = Some(name_prefix(set));
    machine.metadata.namespace = set.namespace();
    machine.labels_mut().clone_from(&template.metadata.labels);
    machine.annotations_mut().clone_from(&template.metadata.annotations);
    machine.finalizers_mut().clone_from(&template.metadata.finalizers);
    set_controller_reference(&mut machine, set);
    if let Some(timeout) = set.annotation(annotation::EFFECTIVE_CREATION_TIMEOUT) {
        machine.set_annotation(annotation::EFFECTIVE_CREATION_TIMEOUT, timeout);
        if let Ok(timeout) = duration::parse(timeout) {
            machine.spec.configuration.creation_timeout = Some(timeout.into());
        }
    }
    machine
}
