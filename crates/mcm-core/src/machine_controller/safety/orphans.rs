//! Sweeps a class for orphans: VMs that no Machine accounts for.
//!
//! A VM is deleted only if two listings, a grace period apart, show it as an orphan, and the guard
//! then agrees.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use mcm_api::{Machine, MachineClass};
use mcm_provider::{Code, VmList};

use super::orphan_deletion::OrphanQueue;
use crate::domain::description::quote;
use crate::engine::View;
use crate::machine_controller::MachineSettings;
use crate::machine_controller::class::Class;
use crate::machine_controller::orphan_rules::{hosts_node_of, is_orphan};
use crate::machine_controller::retry::{DriverAnswer, LONG, SHORT};
use crate::object::Meta;
use crate::object::time::{after, seconds};
use crate::plan::{Call, CallPurpose, CallReply, Event, Plan, Step};

/// However many sweeps are asked for, a class is listed at most this often.
const MIN_INTERVAL: SignedDuration = seconds(10);
/// A listing costs the cloud and us as much as it is long, so machines that go, which is routine,
/// repeat a long one less often.
const INTERVAL_PER_VM: SignedDuration = SignedDuration::from_millis(50);

/// Why a sweep is wanted before its period is over, the most urgent last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SweepCause {
    MachineGone,
    Twin,
}

/// The state of the periodic sweep of one class.
#[derive(Default)]
pub(crate) struct OrphanSweep {
    began: Option<Timestamp>,
    next: Option<Timestamp>,
    requested: Option<SweepCause>,
    /// How many VMs the last listing had.
    listed: u16,
    pub(crate) answer: Option<Box<DriverAnswer>>,
    /// By provider ID: when a listing first showed the VM as an orphan.
    suspects: BTreeMap<String, Timestamp>,
    /// The suspects whose grace period is over, and which this sweep has yet to handle.
    queue: OrphanQueue,
    /// Listed VMs that carry their Machine's Node, although that Machine names a twin.
    misplaced: VmList,
    last: Option<LastSweep>,
}

/// The sweep before a deleted class is released. It allows no grace period.
struct LastSweep {
    since: Timestamp,
    last_progress: Timestamp,
    /// A listing from after `since` has been handled, and no deletion has failed after it.
    listed: bool,
    /// The last reconcile waited for a turn at the driver.
    was_in_line: bool,
    /// How many listings from after `since` have succeeded. More than one means a retry.
    listings: u32,
}

impl OrphanSweep {
    /// Asks for a sweep soon.
    pub(crate) fn request(&mut self, cause: SweepCause) {
        self.requested = self.requested.max(Some(cause));
    }

    /// Makes the next sweep the last one, or undoes that.
    pub(crate) fn set_last(&mut self, last: bool, now: Timestamp) {
        if !last {
            self.last = None;
        } else if self.last.is_none() {
            let sweep = LastSweep {
                since: now,
                last_progress: now,
                listed: false,
                listings: 0,
                was_in_line: false,
            };
            self.last = Some(sweep);
            self.next = Some(now);
        }
    }

    pub(crate) fn is_last(&self) -> bool {
        self.last.is_some()
    }

    /// When the last sweep last made progress. `None` unless that sweep is unfinished.
    pub(crate) fn last_unfinished(&self) -> Option<Timestamp> {
        let last = self.last.as_ref()?;
        (!last.listed || !self.queue.is_done()).then_some(last.last_progress)
    }

    /// Keeps the last sweep from counting as stuck while it waits for a turn at the driver.
    pub(crate) fn excuse_wait(&mut self, is_in_line: bool, now: Timestamp) {
        if let Some(last) = &mut self.last
            && (std::mem::replace(&mut last.was_in_line, is_in_line) || is_in_line)
        {
            last.last_progress = now;
        }
    }

    /// Retries soon, if this is the last sweep.
    fn repeat_last(&mut self, now: Timestamp) {
        if let Some(last) = &mut self.last {
            last.listed = false;
            self.next = Some(after(now, SHORT));
        }
    }

    pub(crate) fn orphans(&self) -> usize {
        self.suspects.len()
    }

    /// Restarts every grace period, since a listing from before an outage proves nothing after it.
    pub(crate) fn forget_suspects(&mut self) {
        self.suspects.clear();
        self.queue = OrphanQueue::default();
    }

    pub(crate) fn plan(
        &mut self,
        view: View<'_>,
        settings: &MachineSettings,
        class: &MachineClass,
    ) -> Plan {
        let mut plan = Plan::default();
        if let Some(answer) = self.answer.take() {
            self.handle_answer(view, settings, class, *answer, &mut plan);
        }
        let Ok(class) = Class::resolve(view.store, class.name()) else { return plan };
        if view.has_call_in_flight() {
            return plan;
        }
        self.correct_provider_ids(view, &mut plan);
        for id in self.queue.run(view, settings, &class, &mut plan) {
            self.suspects.remove(&id);
        }
        if plan.call.is_some() || !self.queue.is_done() {
            return plan;
        }
        let interval = self.requested.map(|cause| match cause {
            SweepCause::MachineGone => MIN_INTERVAL.max(INTERVAL_PER_VM * i32::from(self.listed)),
            SweepCause::Twin => MIN_INTERVAL,
        });
        let soon = self.began.zip(interval).map(|(began, interval)| after(began, interval));
        match self.next.into_iter().chain(soon).min().filter(|next| view.now < *next) {
            Some(next) => plan.requeue_at(next),
            None => {
                (self.began, self.requested) = (Some(view.now), None);
                let timeout = settings.call_timeout(SignedDuration::MAX);
                plan.call_driver(CallPurpose::OrphanCollection, class.list_call(timeout));
            }
        }
        plan
    }

    fn handle_answer(
        &mut self,
        view: View<'_>,
        settings: &MachineSettings,
        class: &MachineClass,
        answer: DriverAnswer,
        plan: &mut Plan,
    ) {
        self.note_progress(view.now, &answer);
        match (answer.call, answer.result) {
            (_, Ok(CallReply::Listed(vms))) => self.classify(view, settings, vms),
            (Call::GetMachineStatus(request), result) => {
                self.queue.handle_status(&request.machine.spec.provider_id, result);
            }
            (Call::DeleteMachine(permit), _) if permit.has_expired() => {
                self.queue.repeat(&permit.machine().spec.provider_id);
            }
            (Call::DeleteMachine(permit), Ok(_)) => {
                let (id, name) = (&permit.machine().spec.provider_id, permit.machine().name());
                self.suspects.remove(id);
                self.queue.note_deleted(id);
                let message = format!("Deleted VM {id}, which Machine {name} does not account for");
                plan.report(Event::normal(class, "OrphanVMDeleted", message));
            }
            // The VM was listed, so `NotFound` is treated like any other error.
            (Call::DeleteMachine(permit), Err(error)) => {
                self.repeat_last(view.now);
                let id = &permit.machine().spec.provider_id;
                let message = format!("Orphaned VM {id} cannot be deleted: {}", quote(&error));
                plan.report(Event::warning(class, "OrphanVMKept", message));
            }
            (_, Err(error)) if error.code != Code::Unimplemented => {
                self.next = Some(after(view.now, LONG));
                self.repeat_last(view.now);
                let message = format!("The VMs cannot be listed: {}", quote(&error));
                plan.report(Event::warning(class, "OrphanSweepFailed", message));
            }
            _ => {
                self.next = Some(after(view.now, LONG));
                self.last.iter_mut().for_each(|last| last.listed = true);
            }
        }
    }

    /// A deleted VM is progress of the last sweep. So is every answer until each listed orphan has
    /// had one try, since a single call may take longer than the sweep may be stuck.
    fn note_progress(&mut self, now: Timestamp, answer: &DriverAnswer) {
        let Some(last) = &mut self.last else { return };
        let is_progress = match (&answer.call, &answer.result) {
            (Call::ListMachines(_), Err(_)) => false,
            (Call::ListMachines(_), Ok(_)) => {
                let is_new = self.began.is_some_and(|began| began >= last.since);
                last.listings = last.listings.saturating_add(is_new.into());
                last.listings <= 1
            }
            (Call::DeleteMachine(permit), _) if permit.has_expired() => false,
            (Call::DeleteMachine(_), Ok(_)) => true,
            _ => last.listings <= 1,
        };
        if is_progress {
            last.last_progress = now;
        }
    }

    /// Finds the orphans in a listing, and queues those whose grace period is over.
    fn classify(&mut self, view: View<'_>, settings: &MachineSettings, listing: VmList) {
        let (mut vms, mut due) = (VmList::new(), VmList::new());
        self.misplaced.clear();
        self.listed = listing.len().try_into().unwrap_or(u16::MAX);
        for (id, name) in &listing {
            let machine = view.store.get::<Machine>(name);
            if let Some(machine) = machine.filter(|m| hosts_node_of(view.store, id, m)) {
                // The twin that the Machine gives up is handled by the next listing.
                if !machine.is_deleting() {
                    self.request(SweepCause::Twin);
                }
                self.misplaced.insert(id.clone(), name.clone());
            } else if is_orphan(view.store, id, name, &listing) {
                vms.insert(id.clone(), name.clone());
            }
        }
        let began = self.began.unwrap_or(view.now);
        let earlier = std::mem::take(&mut self.suspects);
        let mut wait = settings.orphan_period;
        let mut without_grace = false;
        if let Some(last) = &mut self.last {
            last.listed = began >= last.since;
            without_grace = last.listed;
            if !last.listed {
                wait = SignedDuration::ZERO;
            }
        }
        for (id, name) in vms {
            let since = earlier.get(&id).copied();
            let grace_end = after(since.unwrap_or(view.now), settings.orphan_grace);
            self.suspects.insert(id.clone(), since.unwrap_or(view.now));
            if without_grace || (since.is_some() && began >= grace_end) {
                due.insert(id, name);
            } else {
                wait = wait.min(grace_end.duration_since(view.now));
            }
        }
        self.queue = OrphanQueue::new(due, listing);
        self.next = Some(after(view.now, wait.max(seconds(1))));
    }

    /// After a creation that ran twice, gives a Machine the ID of the VM that its Node runs on.
    fn correct_provider_ids(&mut self, view: View<'_>, plan: &mut Plan) {
        self.misplaced.retain(|id, name| {
            // Leave a deleted Machine alone: the driver may be deleting the VM that it names.
            let machine = view.store.get::<Machine>(name).filter(|m| !m.is_deleting());
            let Some(machine) = machine.filter(|m| hosts_node_of(view.store, id, m)) else {
                return false;
            };
            let message = format!(
                "The provider ID is now {}, since the Node runs on that VM and not on {}",
                quote(id),
                quote(&machine.spec.provider_id)
            );
            let event = Event::warning(machine.as_ref(), "ProviderIDCorrected", message);
            let step =
                Step::edit(machine.as_ref(), |machine| machine.spec.provider_id = id.clone());
            plan.stop_for(step.map(|step| step.then(event))).is_break()
        });
    }
}
