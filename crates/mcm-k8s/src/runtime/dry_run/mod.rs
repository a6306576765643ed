//! A run that watches and plans, and changes nothing.
//!
//! Writes, Events and driver calls that change something are logged and taken out of each plan. The
//! engine gets no outcome, so it plans no reaction to one. As a second safeguard, the connections
//! and the driver of a dry run refuse every change by themselves.

mod action;
mod driver;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcm_core::{Key, Notice, Plan};
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use strum::IntoEnumIterator;

use self::action::{Action, ActionType};
pub(crate) use self::driver::ReadOnlyDriver;
pub(crate) use self::summary::DryRunFindings;
use crate::telemetry::span;

/// The least requeue delay after a skipped write, which stays due and could otherwise cause a busy
/// loop.
const PAUSE_AFTER_WRITE: SignedDuration = SignedDuration::from_secs(5);
/// The requeue delay after a skipped driver call, since no answer will enqueue the key.
const PAUSE_AFTER_CALL: SignedDuration = SignedDuration::from_mins(1);
/// When a logged action is forgotten: later than the engine repeats an Event or, by default, a
/// search for orphans.
const FORGET_AFTER: SignedDuration = SignedDuration::from_hours(1);

pub(crate) struct DryRun {
    counter: IntCounterVec,
    findings: Arc<DryRunFindings>,
    logged: Mutex<LoggedActions>,
}

impl DryRun {
    /// `counter` has one label, for the type of action.
    pub(crate) fn new(counter: IntCounterVec, findings: Arc<DryRunFindings>) -> Self {
        for type_ in ActionType::iter() {
            counter.with_label_values(&[type_]).reset();
        }
        Self { counter, findings, logged: Mutex::default() }
    }

    /// Leaves only reads in the plan. True if it took out the driver call.
    pub(crate) fn withhold(
        &self,
        key: &Key,
        namespace: &str,
        plan: &mut Plan,
        now: Timestamp,
    ) -> bool {
        let is_idle = plan.steps.is_empty() && plan.call.is_none();
        let writes = plan.steps.extract_if(.., |step| !step.request().is_read());
        let mut actions: Vec<_> = writes.map(|step| Action::step(step.intended())).collect();
        if !actions.is_empty() {
            plan.requeue = plan.requeue.map(|requeue| requeue.max(after(now, PAUSE_AFTER_WRITE)));
        }
        let call = plan.call.take_if(|it| !it.call.is_read());
        actions.extend(call.iter().map(|it| {
            Action::call(&it.call).in_span(span::of_key(key, namespace, Some(it.purpose)))
        }));
        plan.notices.retain(|notice| {
            let Notice::Event(event) = notice else { return true };
            actions.push(Action::event(event));
            false
        });

        let new_actions = self.logged.lock().new_actions(&key.to_string(), actions, is_idle, now);
        if call.is_some() {
            // More calls may wait behind a new one, as the deletions of orphaned VMs do.
            let is_new = new_actions.iter().any(|action| action.type_ == ActionType::Call);
            plan.requeue = Some(if is_new { now } else { after(now, PAUSE_AFTER_CALL) });
        }
        for action in new_actions {
            let line = format!("{key}: would {}", action.text);
            action.span.in_scope(|| tracing::info!("dry run: {line}"));
            self.findings.add(line, action.is_destructive);
            self.counter.with_label_values(&[action.type_]).inc();
        }
        call.is_some()
    }
}

/// When each action of each key was last planned.
#[derive(Default)]
struct LoggedActions {
    planned: BTreeMap<String, BTreeMap<(ActionType, String), Timestamp>>,
    next_pruning: Timestamp,
}

impl LoggedActions {
    /// Records the actions, and returns those that were not logged yet.
    fn new_actions(
        &mut self,
        key: &str,
        mut actions: Vec<Action>,
        is_idle: bool,
        now: Timestamp,
    ) -> Vec<Action> {
        if now >= self.next_pruning {
            self.next_pruning = after(now, FORGET_AFTER);
            self.planned.retain(|_, known| {
                known.retain(|_, last| now < after(*last, FORGET_AFTER));
                !known.is_empty()
            });
        }
        // An empty plan means that the real controller has made the writes, so a repeat of them is
        // logged again.
        if is_idle && let Some(known) = self.planned.get_mut(key) {
            known.retain(|(type_, _), _| matches!(type_, ActionType::Call | ActionType::Event));
        }
        actions.retain(|action| {
            let known = self.planned.entry(key.to_owned()).or_default();
            known.insert((action.type_, action.identity.clone()), now).is_none()
        });
        actions
    }
}

fn after(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests;
