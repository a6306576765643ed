//! Writes the history, in batches.
//!
//! A write is due once a machine that the history lacks has reached the deletion of its VM, so that
//! it runs beside the driver's call, and at the latest when only the finalizer is left. It takes
//! along all machines that are being deleted. A Machine keeps its finalizer until it is recorded, so
//! a kill loses nothing, unless the write is slow or fails. The entry then waits in memory.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use mcm_api::Machine;

use super::counts;
use crate::domain::description::{self, DeletionStep};
use crate::domain::history::{self, HISTORY_SECRET, HistoryEntry, SECRET_TYPE, StoredHistory};
use crate::engine::{Key, Queue, View};
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::{after, minutes, seconds};
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, Cause, Completion, Event, Flow, Plan, STOP, Step, Verb};
use crate::store::{Change, Index, Store};

/// Writes come once in this time, after a burst of two. A write costs as much as the Secret is large,
/// so the period grows with that to three times as long.
const BATCH_PERIOD: SignedDuration = seconds(1);
/// The longest time for which a write keeps a Machine whose VM and Node are gone.
const MAX_WAIT: SignedDuration = seconds(5);
/// A write that is refused is given up after this time, until another machine goes.
const RETRY_PERIOD: SignedDuration = minutes(1);

#[derive(Default)]
pub(crate) struct HistoryRecorder {
    /// No write is due. It is false at the start, when nothing is known.
    is_settled: bool,
    /// Since when a write is due and none has succeeded.
    due_since: Option<Timestamp>,
    /// When the pause after the last write ends.
    paused_until: Option<Timestamp>,
    /// The pause that the last planned write calls for.
    period: SignedDuration,
    /// The newest entry for which the Secret has no room. Older ones call for no write either.
    crowded_out: Option<HistoryEntry>,
    /// The API server has refused the last write, so waiting for the next is of no use.
    is_refused: bool,
    /// The machines that have gone unrecorded.
    missed: StoredHistory,
    /// Since when each Machine that has nothing left but its finalizer has waited for a write.
    waiting: BTreeMap<String, Timestamp>,
    /// One of them has asked for a write, and the queue has yet to hear of it.
    is_woken: bool,
}

fn stored(store: &Store) -> Option<&Secret> {
    store.get::<Secret>(HISTORY_SECRET).map(AsRef::as_ref)
}

fn has_reached_its_vm(machine: &Machine) -> bool {
    let operation = &machine.status_or_empty().last_operation;
    machine.is_deleting() && DeletionStep::stored_in(operation) >= Some(DeletionStep::DeleteVm)
}

impl HistoryRecorder {
    /// The pool and the entry of a deleted Machine that the Secret lacks and has room for.
    fn unrecorded<'a>(
        &self,
        machine: &'a Machine,
        store: &'a Store,
    ) -> Option<(&'a str, HistoryEntry)> {
        HistoryEntry::of(machine, store).filter(|(pool, entry)| {
            self.crowded_out.as_ref().is_none_or(|it| entry.rank() < it.rank())
                && !StoredHistory::is_stored(stored(store), pool, entry)
        })
    }

    pub(crate) fn machine_changed(&mut self, store: &Store, change: &Change, keys: &mut Vec<Key>) {
        let (old, new) = (change.old::<Machine>(), change.current::<Machine>());
        let gone = old.filter(|old| new.is_none_or(|new| new.id() != old.id()));
        gone.inspect(|machine| _ = self.waiting.remove(machine.name()));
        let missed = gone.and_then(|it| self.unrecorded(it, store));
        let going = new.filter(|it| has_reached_its_vm(it));
        let is_due = missed.is_some() || going.and_then(|it| self.unrecorded(it, store)).is_some();
        if let Some((pool, entry)) = missed {
            self.missed.add(pool, entry);
        }
        if is_due {
            self.is_settled = false;
            keys.push(Queue::History.key(""));
        }
    }

    /// The entries of a pool that is gone make way for all others.
    pub(crate) fn set_changed(&mut self, change: &Change, keys: &mut Vec<Key>) {
        if change.new.is_none() {
            self.crowded_out = None;
            keys.push(Queue::History.key(""));
        }
    }

    pub(crate) fn secret_changed(&mut self, change: &Change, keys: &mut Vec<Key>) {
        if change.name() == HISTORY_SECRET {
            self.crowded_out = None;
            self.wake_machines(keys);
            if self.missed != StoredHistory::default() {
                self.is_settled = false;
                keys.push(Queue::History.key(""));
            }
        }
    }

    /// Stops the removal of the Machine's finalizer until it is recorded, or its wait is over.
    pub(crate) fn await_record(&mut self, ctx: &mut ReconcileContext<'_>) -> Flow {
        if self.is_refused || self.unrecorded(ctx.machine, ctx.view.store).is_none() {
            return CONTINUE;
        }
        let name = ctx.machine.name();
        // The clock may have stepped back.
        let since = self.waiting.get(name).map_or(ctx.now, |since| ctx.now.min(*since));
        if ctx.is_due(after(self.due_since.map_or(since, |due| due.min(since)), MAX_WAIT)) {
            return CONTINUE;
        }
        self.waiting.insert(name.to_owned(), since);
        self.is_woken |= std::mem::take(&mut self.is_settled);
        STOP
    }

    pub(crate) fn take_woken(&mut self) -> Option<Key> {
        std::mem::take(&mut self.is_woken).then(|| Queue::History.key(""))
    }

    fn due_since(&mut self, now: Timestamp) -> Timestamp {
        // The clock may have stepped back.
        *self.due_since.insert(self.due_since.map_or(now, |since| since.min(now)))
    }

    pub(crate) fn plan(&mut self, view: View<'_>, plan: &mut Plan) {
        if self.is_settled {
            return;
        }
        // A pause that ends later than that means that the clock has stepped back.
        let is_running = |end: &Timestamp| view.now < *end && *end <= after(view.now, self.period);
        let pause = self.paused_until.filter(is_running);
        // Working out a write parses the Secret, so one that is known to be due waits without that.
        if let Some(end) = pause.filter(|_| self.due_since.is_some()) {
            return plan.requeue_at(end);
        }
        let Some(write) = self.next_write(view.store) else {
            (self.is_settled, self.is_refused, self.due_since) = (true, false, None);
            self.missed = StoredHistory::default();
            return;
        };
        let failure = [Verb::Create, Verb::Patch].map(|verb| view.failure(verb, Kind::Secret));
        let has_lasted = view.now >= after(self.due_since(view.now), RETRY_PERIOD);
        if stored(view.store).is_some_and(|secret| !history::is_ours(secret)) {
            let cause = format!("it exists, and its type is not {SECRET_TYPE}");
            plan.report(warning(view.store, &cause));
            return self.give_up();
        } else if let Some(error) = failure.into_iter().flatten().next() {
            if self.is_refused || has_lasted {
                plan.report(warning(view.store, &description::quote(error)));
            }
            if self.is_refused && has_lasted {
                return self.give_up();
            }
        }
        match pause {
            Some(end) => plan.requeue_at(end),
            None => {
                self.period = BATCH_PERIOD * history::thirds_in_use(stored(view.store));
                plan.push([write]);
            }
        }
    }

    fn give_up(&mut self) {
        (self.is_settled, self.is_refused, self.due_since) = (true, true, None);
    }

    /// `None` if the Secret has all that there is to record.
    fn next_write(&mut self, store: &Store) -> Option<Step> {
        let pools = counts::pools(store);
        self.missed.trim(|pool| pools.contains(pool));
        let mut news = self.missed.clone();
        let deleting = store.find::<Machine>(Index::Deleting, "");
        for (pool, entry) in deleting.filter_map(|it| HistoryEntry::of(it, store)) {
            news.add(pool, entry);
        }
        news.entries().next()?;
        let before = StoredHistory::read(stored(store));
        let mut history = before.with(&news);
        self.crowded_out = history.trim(|pool| pools.contains(pool));
        let data = (history != before).then(|| history.to_data())?;
        match stored(store) {
            Some(secret) => Step::edit(secret, |secret| secret.data = Some(data)),
            None => Some(Step::create(&Secret { data: Some(data), ..empty_secret(store) })),
        }
    }

    pub(crate) fn completed(&mut self, done: Completion<'_>, keys: &mut Vec<Key>) {
        if done.request.is_read() {
            return;
        }
        self.is_refused = done.outcome.as_ref().is_err_and(|it| it.cause == Cause::Rejected);
        if done.outcome.is_ok() {
            let next = self.paused_until.map_or(done.now, |end| after(end, self.period));
            self.paused_until = Some(next.clamp(done.now, after(done.now, self.period)));
            self.due_since = None;
        }
        self.wake_machines(keys);
    }

    fn wake_machines(&self, keys: &mut Vec<Key>) {
        keys.extend(self.waiting.keys().map(|name| Queue::Machine.key(name)));
    }

    /// A restore of etcd may have brought back a Machine, or taken back its entry.
    pub(crate) fn restored(&mut self) {
        *self = Self { missed: std::mem::take(&mut self.missed), ..Self::default() };
    }
}

fn warning(store: &Store, cause: &str) -> Event {
    let message = format!(
        "Machines go without an entry in the history, because the Secret {HISTORY_SECRET} cannot \
         be written: {cause}"
    );
    Event::warning(stored(store).unwrap_or(&empty_secret(store)), "HistoryNotWritten", message)
}

fn empty_secret(store: &Store) -> Secret {
    let mut secret = Secret { type_: Some(SECRET_TYPE.to_owned()), ..Secret::default() };
    secret.metadata.name = Some(HISTORY_SECRET.to_owned());
    secret.metadata.namespace = Some(store.namespace().to_owned());
    secret
}
