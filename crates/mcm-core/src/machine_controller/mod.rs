//! The machine controller: reconciles Machines, and their Nodes, classes and Secrets.
//!
//! This file routes changes, replies and driver answers. `reconcile` lists the stages of one
//! Machine. `health` decides that a machine is unhealthy or has failed, and only `guard` can allow
//! the deletion of a VM.

mod adoption;
pub(crate) mod class;
pub(crate) mod context;
pub(crate) mod creation;
mod deletion;
mod deletion_protection;
pub(crate) mod drain;
mod drain_purpose;
mod drain_times;
mod finalizers;
mod guard;
pub(crate) mod health;
mod history;
mod in_place;
mod lifecycle;
mod limits;
mod metrics;
mod node;
mod operation;
mod orphan_rules;
mod preserved;
pub(crate) mod reconcile;
pub(crate) mod retry;
mod safety;
mod settings;
#[cfg(test)]
mod tests;
mod token;
mod triggers;
pub(crate) mod update_stage;
pub(crate) mod warnings;
mod watch_gaps;

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use mcm_api::keys::annotation;
use mcm_api::{Machine, MachineClass, MachineSet};
use mcm_provider::{Code, DriverError};

use self::context::ReconcileContext;
use self::health::outage::OutageBrake;
use self::health::replacement::Replacements;
use self::history::counts::DisruptionCounts;
use self::history::recorder::HistoryRecorder;
use self::reconcile::{MachineState, SharedState};
use self::retry::DriverAnswer;
use self::safety::api_probe::ApiProbe;
use self::safety::class_release;
use self::safety::orphans::{OrphanSweep, SweepCause};
use self::safety::unclaimed_nodes::UnclaimedNodes;
pub use self::settings::MachineSettings;
use self::warnings::GroupWarnings;
use self::watch_gaps::WatchGaps;
use crate::domain::disruption::{Deleter, mark};
use crate::domain::suspension::Suspension;
use crate::domain::{node_identity, stand_in};
use crate::engine::{Controller, Engine, Key, Queue, View};
use crate::object::time::stamp;
use crate::object::{Kind, Meta, Node, provider_id};
use crate::plan::{
    ApiError, CallReply, Completion, Notice, Plan, PlannedCall, Reply, Request, Sample,
};
use crate::store::{Change, Index, Store};

impl Engine {
    /// The engine of the machine controller, for one namespace of the control cluster.
    pub fn for_machines(namespace: &str, settings: MachineSettings) -> Self {
        let outage = OutageBrake::new(&settings);
        Self::new(namespace, MachineController { settings, outage, ..MachineController::default() })
    }
}

#[derive(Default)]
struct MachineController {
    settings: MachineSettings,
    /// By the Machine's name.
    machines: HashMap<String, Box<MachineState>>,
    /// By the class's name.
    sweeps: BTreeMap<String, OrphanSweep>,
    replacements: Replacements,
    outage: OutageBrake,
    warnings: GroupWarnings,
    unclaimed_nodes: UnclaimedNodes,
    probe: ApiProbe,
    watch_gaps: WatchGaps,
    history: HistoryRecorder,
    disruptions: DisruptionCounts,
    /// What changes and driver answers have left to report.
    notices: Vec<Notice>,
}

impl MachineController {
    fn state_of<'a>(
        machines: &'a mut HashMap<String, Box<MachineState>>,
        machine: &Machine,
    ) -> &'a mut MachineState {
        machines
            .entry(machine.name().to_owned())
            .or_insert_with(|| MachineState::new(machine.id()).into())
    }

    fn plan_machine(&mut self, view: View<'_>, machine: &Machine) -> Plan {
        let mut ctx = ReconcileContext::new(view, &self.settings, machine);
        ctx.watching_since = self.watch_gaps.watching_since;
        let ownership = &mut self.unclaimed_nodes.ownership;
        ctx.node_contested_until = ctx.node.and_then(|node| ownership.yield_until(node, view.now));
        self.outage.count_all_once(view.store);
        let shared = SharedState {
            frozen: self.probe.is_frozen(),
            outage: &self.outage,
            warnings: &mut self.warnings,
            replacements: &mut self.replacements,
            history: &mut self.history,
        };
        let state = Self::state_of(&mut self.machines, machine);
        _ = state.reconcile(&mut ctx, shared);
        state.logged.drop_repeats(&mut ctx);
        mark::withdraw([machine], Deleter::MachineController, &mut ctx.plan);
        if let Some(end) = ctx.suspension.and_then(Suspension::end) {
            ctx.plan.requeue_at(end);
        }
        ctx.plan
    }

    fn machine_changed(&mut self, store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
        let (old, new) = (change.old::<Machine>(), change.current::<Machine>());
        let continues = old.map(Meta::id) == new.map(Meta::id);
        if let Some(old) = old {
            self.replacements.changed(store, old, new, enqueue);
        }
        if let Some(old) = old.filter(|_| !continues) {
            if let Some(at) = self.machines.remove(old.name()).and_then(|state| state.vm_deleted())
            {
                self.unclaimed_nodes.vm_deleted(old, at);
            }
            self.unclaimed_nodes.ownership.machine_gone(store, old);
            self.request_sweep(old, SweepCause::MachineGone, enqueue);
        }
        let Some(new) = new else { return };
        if !continues && new.status.is_none() && new.metadata.generation <= Some(1) {
            self.machines
                .insert(new.name().to_owned(), MachineState::just_created(new.id()).into());
        }
        if let Some(old) = old.filter(|_| continues) {
            let logged = &mut Self::state_of(&mut self.machines, new).logged;
            self.notices.extend(logged.of_change(store, old, new));
        }
        if old.and_then(Machine::node_name) != new.node_name() {
            Self::state_of(&mut self.machines, new).deleted_node.deletion_seen = false;
        }
        if old.is_some_and(|old| old.spec.provider_id != new.spec.provider_id) {
            self.look_for_twin(store, new, enqueue);
        }
        // `OutOfRange` means that the driver has found twins: several VMs under one name.
        let has_twins = |m: &Machine| {
            m.status_or_empty().last_operation.error_code == Code::OutOfRange.as_str()
        };
        if has_twins(new) && !old.is_some_and(has_twins) {
            self.request_sweep(new, SweepCause::Twin, enqueue);
        }
    }

    /// Requests an orphan sweep if the Node runs on another VM than its Machine names, which is the
    /// sign of a creation that ran twice.
    fn look_for_twin(&mut self, store: &Store, machine: &Machine, enqueue: &mut Vec<Key>) {
        let node = machine.node_name().and_then(|name| store.get::<Node>(name));
        let id = &machine.spec.provider_id;
        if node.is_some_and(|node| node_identity::runs_on(store, node, id) == Some(false)) {
            self.request_sweep(machine, SweepCause::Twin, enqueue);
        }
    }

    fn request_sweep(&mut self, machine: &Machine, cause: SweepCause, enqueue: &mut Vec<Key>) {
        if let Some(sweep) = self.sweeps.get_mut(&machine.spec.class.name) {
            sweep.request(cause);
            enqueue.push(Queue::Orphans.key(&machine.spec.class.name));
        }
    }

    fn node_changed(&mut self, store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
        let (old, new) = (change.old::<Node>(), change.current::<Node>());
        self.unclaimed_nodes.ownership.node_changed(store, change);
        let vanished = old.filter(|node| {
            change.seen_deleted
                && node.annotation(annotation::NOT_MANAGED).is_none()
                && node_identity::has_one_machine(store, node)
        });
        let has_new_id = old.map(provider_id::of_node) != new.map(provider_id::of_node);
        for machine in store.find::<Machine>(Index::Node, change.name()) {
            Self::state_of(&mut self.machines, machine).deleted_node.deletion_seen =
                vanished.is_some_and(|node| node_identity::may_be_own(store, node, machine));
            self.outage.recount(store, machine.name(), enqueue);
            if has_new_id {
                self.look_for_twin(store, machine, enqueue);
            }
        }
    }

    /// Recounts a set's machines when its owner changes, since the outage brake groups by owner.
    fn set_changed(&mut self, store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
        let (old, new) = (change.old::<MachineSet>(), change.current::<MachineSet>());
        if old.and_then(Meta::controller) == new.and_then(Meta::controller) {
            return;
        }
        for set in change.versions::<MachineSet>() {
            for machine in store.find::<Machine>(Index::Controller, set.id()) {
                self.outage.recount(store, machine.name(), enqueue);
            }
        }
    }

    fn unfreeze(&mut self, now: Timestamp, enqueue: &mut Vec<Key>) {
        for (name, state) in BTreeMap::from_iter(&mut self.machines) {
            state.unfrozen_at = Some(stamp(now).0);
            enqueue.push(Queue::Machine.key(name));
        }
        for (name, sweep) in &mut self.sweeps {
            sweep.forget_suspects();
            enqueue.push(Queue::Orphans.key(name));
        }
    }
}

impl Controller for MachineController {
    fn kinds(&self) -> Vec<Kind> {
        let mut kinds = vec![Kind::Machine, Kind::MachineClass, Kind::Secret];
        kinds.extend(self.settings.has_target.then_some(Kind::Node));
        kinds.push(Kind::MachineSet);
        kinds
    }

    fn queues(&self) -> Vec<Queue> {
        use Queue::*;
        vec![Class, Secret, Machine, Node, Orphans, ApiServer, History]
    }

    fn max_concurrent_calls(&self) -> usize {
        self.settings.max_concurrent_driver_calls
    }

    fn changed(&mut self, store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
        match change.kind {
            Kind::Machine => {
                self.machine_changed(store, change, enqueue);
                self.outage.recount(store, change.name(), enqueue);
                // A stand-in begins to count for the brake when its original goes.
                for stand_in in change.versions().filter_map(stand_in::StandInTry::on) {
                    self.outage.recount(store, stand_in.name, enqueue);
                }
                self.history.machine_changed(store, change, enqueue);
                self.disruptions.machine_changed(store, change);
                triggers::machine_changed(store, change, enqueue);
            }
            Kind::Node => {
                self.node_changed(store, change, enqueue);
                triggers::node_changed(store, change, enqueue);
            }
            Kind::MachineClass => {
                if change.new.is_none() {
                    self.sweeps.remove(change.name());
                }
                triggers::class_changed(store, change, enqueue);
            }
            Kind::MachineSet => {
                self.set_changed(store, change, enqueue);
                triggers::set_changed(store, change, enqueue);
                self.history.set_changed(change, enqueue);
            }
            Kind::Secret => {
                self.history.secret_changed(change, enqueue);
                triggers::secret_changed(store, change, enqueue);
            }
            _ => {}
        }
    }

    fn plan(&mut self, key: &Key, view: View<'_>) -> Plan {
        if self.watch_gaps.detect_jump(&self.settings, view.now) {
            self.sweeps.values_mut().for_each(OrphanSweep::forget_suspects);
        }
        let (store, name, settings) = (view.store, key.name.as_str(), &self.settings);
        let plan = match key.queue {
            Queue::Machine => store.get::<Machine>(name).map(|m| self.plan_machine(view, m)),
            Queue::Node => {
                store.get::<Node>(name).map(|n| self.unclaimed_nodes.plan(view, settings, n))
            }
            // The `Orphans` queue releases a deleted class, after a last sweep.
            Queue::Class => store
                .get::<MachineClass>(name)
                .filter(|class| !class.is_deleting())
                .map(|class| finalizers::plan_class(view, class)),
            Queue::Secret => store.get::<Secret>(name).map(|s| finalizers::plan_secret(view, s)),
            Queue::Orphans => store.get::<MachineClass>(name).map(|class| {
                let sweep = self.sweeps.entry(name.to_owned()).or_default();
                if let Some(Ok(CallReply::Listed(vms))) = sweep.answer.as_ref().map(|it| &it.result)
                {
                    self.unclaimed_nodes.ownership.vms_listed(store, vms);
                }
                class_release::plan(view, settings, class, sweep, self.probe.is_frozen())
            }),
            Queue::ApiServer => Some(self.probe.plan(view, settings)),
            Queue::History => {
                let mut plan = Plan::default();
                self.history.plan(view, &mut plan);
                self.disruptions.forget_gone_pools(view, &mut plan);
                Some(plan)
            }
            _ => None,
        };
        plan.unwrap_or_default()
    }

    fn completed(
        &mut self,
        key: &Key,
        request: &Request,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
        enqueue: &mut Vec<Key>,
    ) {
        let done = Completion { request, outcome, now };
        self.watch_gaps.completed(&self.settings, done);
        if key.queue == Queue::ApiServer {
            let was_frozen = self.probe.is_frozen();
            self.probe.completed(&self.settings, done);
            if was_frozen && !self.probe.is_frozen() {
                self.unfreeze(now, enqueue);
            }
        } else if key.queue == Queue::History {
            self.history.completed(done, enqueue);
        } else if let Some(state) =
            self.machines.get_mut(&key.name).filter(|_| key.queue == Queue::Machine)
        {
            state.completed(&key.name, done);
        }
    }

    fn answered(
        &mut self,
        store: &Store,
        key: &Key,
        planned @ PlannedCall { purpose, call }: &PlannedCall,
        result: Result<CallReply, DriverError>,
        _: Timestamp,
    ) {
        // The Machine may have been recreated under the same name during the call.
        let is_about = |state: &&mut Box<MachineState>| {
            call.machine().is_none_or(|machine| machine.id() == state.uid)
        };
        let logged = self.machines.get_mut(&key.name).filter(is_about).map(|it| &mut it.logged);
        self.notices.extend(lifecycle::of_answer(store, planned, &result, logged));
        let inbox = match key.queue {
            Queue::Orphans => self.sweeps.get_mut(&key.name).map(|sweep| &mut sweep.answer),
            _ => self.machines.get_mut(&key.name).filter(is_about).map(|state| &mut state.answer),
        };
        if let Some(inbox) = inbox {
            *inbox = Some(Box::new(DriverAnswer { purpose: *purpose, call: call.clone(), result }));
        }
    }

    fn take_woken(&mut self) -> Option<Key> {
        self.history.take_woken()
    }

    fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    fn restored(&mut self, now: Timestamp) {
        for state in self.machines.values_mut() {
            let answer = state.answer.take();
            **state = MachineState::new(&state.uid);
            state.answer = answer;
        }
        self.history.restored();
        // Restored objects carry old times, so treat the restore like an API server outage.
        self.unfreeze(now, &mut Vec::new());
        self.watch_gaps.watching_since = Some(now);
    }

    fn samples(&self, store: &Store) -> Vec<Sample> {
        let mut samples = metrics::of_machines(store);
        samples.extend(metrics::zeros(store));
        samples.extend(metrics::failing_deletions(store, |machine| {
            self.machines.get(machine.name()).is_some_and(|it| it.has_failed_to_delete())
        }));
        let draining = self.machines.iter().filter(|(_, state)| state.is_draining());
        let draining = BTreeMap::from_iter(draining).into_keys();
        let namespace = store.namespace();
        samples.extend(draining.map(|name| metrics::DRAINING.sample(&[name, namespace], 1)));
        samples.extend(self.disruptions.samples(store));
        samples.push(metrics::FROZEN.sample(&[], self.probe.is_frozen()));
        let outages = self.outage.engagements();
        samples.extend(outages.map(|(group, on)| metrics::OUTAGE.sample(&[group], on)));
        samples.extend(self.sweeps.iter().map(|(class, sweep)| {
            metrics::ORPHANS.sample(&[class], u32::try_from(sweep.orphans()).unwrap_or(u32::MAX))
        }));
        samples
    }
}
