//! A run that watches and plans, and changes nothing.
//!
//! Whatever would change something is taken out of each plan and logged. The engine is told of
//! no outcome, so it plans no reaction to a failure or a success that never was. Below that, the
//! connections and the driver of a dry run refuse every change by themselves.

mod action;
mod driver;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use mcm_core::{Key, Notice, Plan};
use parking_lot::Mutex;
use prometheus::IntCounterVec;

use self::action::{Action, Sort};
pub(crate) use self::driver::ReadOnly;

/// A write that is not made stays due, so the engine's own wake-up may always be overdue.
const PAUSE_AFTER_WRITE: SignedDuration = SignedDuration::from_secs(5);
/// No answer will wake the key.
const PAUSE_AFTER_CALL: SignedDuration = SignedDuration::from_mins(1);
/// Longer than the engine takes to repeat an Event, or by default a search for orphans.
const MEMORY: SignedDuration = SignedDuration::from_hours(1);

pub(crate) struct DryRun {
    counter: IntCounterVec,
    journal: Mutex<Journal>,
}

impl DryRun {
    /// `counter` has one label, for the sort of action.
    pub(crate) fn new(counter: IntCounterVec) -> Self {
        for sort in Sort::ALL {
            counter.with_label_values(&[sort.label()]).reset();
        }
        Self { counter, journal: Mutex::default() }
    }

    /// Leaves only reads in the plan. True if it took out the driver call.
    pub(crate) fn withhold(&self, key: &Key, plan: &mut Plan, now: Timestamp) -> bool {
        let is_at_rest = plan.steps.is_empty() && plan.call.is_none();
        let writes = plan.steps.extract_if(.., |step| !step.request().is_read());
        let mut actions: Vec<_> = writes.map(|step| Action::write(step.request())).collect();
        if !actions.is_empty() {
            plan.requeue = plan.requeue.map(|wake| wake.max(after(now, PAUSE_AFTER_WRITE)));
        }
        let call = plan.call.take_if(|it| !it.call.is_read()).map(|it| it.call);
        actions.extend(call.as_ref().map(Action::call));
        plan.notices.retain(|notice| {
            let Notice::Event(event) = notice else { return true };
            actions.push(Action::event(event));
            false
        });

        let news = self.journal.lock().news(&key.to_string(), actions, is_at_rest, now);
        if call.is_some() {
            // More calls may wait behind a new one, as the deletions of orphaned VMs do.
            let is_new = news.iter().any(|action| action.sort == Sort::Call);
            plan.requeue = Some(if is_new { now } else { after(now, PAUSE_AFTER_CALL) });
        }
        for action in news {
            tracing::info!("dry run: {key}: would {}", action.text);
            self.counter.with_label_values(&[action.sort.label()]).inc();
        }
        call.is_some()
    }
}

/// When each action of each key was last planned.
#[derive(Default)]
struct Journal {
    planned: BTreeMap<String, BTreeMap<(Sort, String), Timestamp>>,
    next_pruning: Timestamp,
}

impl Journal {
    /// The actions that are not known yet.
    fn news(
        &mut self,
        key: &str,
        mut actions: Vec<Action>,
        is_at_rest: bool,
        now: Timestamp,
    ) -> Vec<Action> {
        if now >= self.next_pruning {
            self.next_pruning = after(now, MEMORY);
            self.planned.retain(|_, known| {
                known.retain(|_, last| now < after(*last, MEMORY));
                !known.is_empty()
            });
        }
        // Somebody else has done the work, so the same write will be a new one next time.
        if is_at_rest && let Some(known) = self.planned.get_mut(key) {
            known.retain(|(sort, _), _| matches!(sort, Sort::Call | Sort::Event));
        }
        actions.retain(|action| {
            let known = self.planned.entry(key.to_owned()).or_default();
            known.insert((action.sort, action.identity.clone()), now).is_none()
        });
        actions
    }
}

fn after(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests;
