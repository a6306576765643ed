//! Says what is next for each machine that is to be replaced. It plans nothing, so that the plugin
//! can show the same answer.

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::annotation::{PASSED_OVER, PLANNED_REPLACEMENT};
use mcm_api::{Machine, MachineSet};

use crate::domain::node_identity::{has_joined, node_of};
use crate::domain::planned_request::{self, PlannedRequest};
use crate::domain::pool_settings::PlannedCause;
use crate::domain::preservation::protection::is_kept_failure;
use crate::domain::readiness::{
    is_available, is_failed, is_live, is_selected_for_update, phase_since,
};
use crate::domain::stand_in::PlannedMark;
use crate::domain::{configuration, outage_record, stand_in};
use crate::object::Meta;
use crate::object::time::{after, minutes};
use crate::set_controller::gate::{Gate, GateSubject, GateWait};
use crate::set_controller::roster::{Concern, Roster};
use crate::set_controller::scale_down::ScaleDownChoice;
use crate::store::Store;

/// How long a stand-in waits for a protected pod of its original, before it is given up.
const PROTECTION_PATIENCE: SignedDuration = minutes(10);

/// One set of a pool, as its planned replacements see it.
pub(crate) struct PlannedSet<'a> {
    pub(crate) set: &'a MachineSet,
    /// See [`concerned`].
    pub(crate) machines: Vec<&'a Machine>,
    pub(crate) is_old: bool,
    /// A rollout is going to replace all its machines, so no age limit applies.
    pub(crate) is_outgoing: bool,
    /// That rollout is moving, and takes over the requests too.
    pub(crate) is_rolled: bool,
}

/// What `maxSurge` and `maxUnavailable` leave, after the rollout's share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlannedBudget {
    /// How many more machines may exist. `None` if the pool allows no surge at all.
    pub(crate) room: Option<i64>,
    /// How many replicas are available above the minimum.
    pub(crate) spare: i64,
}

/// The next step of one machine's planned replacement.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PlannedStep {
    Wait(GateWait),
    Begin {
        goes_first: bool,
    },
    AwaitStandIn,
    /// The stand-in asks for its own replacement, so it would be no gain.
    DiscardStandIn,
    Delete,
    /// The replacement is called off, and the annotations are removed.
    Withdraw,
}

#[derive(Clone, Debug)]
pub(crate) struct PlannedReplacement<'a> {
    pub(crate) set: &'a MachineSet,
    pub(crate) machine: &'a Machine,
    /// `None` if the request is gone, and only annotations are left.
    pub(crate) request: Option<PlannedRequest>,
    pub(crate) step: PlannedStep,
}

#[derive(Default)]
pub(crate) struct PlannedReplacements<'a> {
    /// In the order in which they are served.
    pub(crate) all: Vec<PlannedReplacement<'a>>,
    /// When the answer changes by time alone.
    pub(crate) look_again: Option<Timestamp>,
}

impl PlannedReplacement<'_> {
    pub(crate) fn cause(&self) -> Option<PlannedCause> {
        self.request.as_ref().map(|request| request.cause)
    }
}

pub(crate) fn decide<'a>(
    sets: &[PlannedSet<'a>],
    gate: &Gate,
    budget: PlannedBudget,
    store: &'a Store,
) -> PlannedReplacements<'a> {
    let mut decider = Decider { gate, budget, store, ready_stand_ins: 0, look_again: None };
    let mut concerned = Vec::new();
    for set in sets {
        for &machine in &set.machines {
            let subject =
                GateSubject { machine, node: node_of(store, machine), is_old: set.is_old };
            let request = decider.request(set, subject);
            let is_annotated =
                [PLANNED_REPLACEMENT, PASSED_OVER].map(|key| machine.annotation(key));
            if request.is_some() || is_annotated != [None; 2] {
                decider.ready_stand_ins += i64::from(decider.ready_stand_in(machine).is_some());
                concerned.push((set.set, subject, request));
            }
        }
    }
    // What has begun comes first, then the more urgent cause, then the older machine.
    concerned.sort_by_key(|(_, subject, request)| {
        let is_new = PlannedMark::on(subject.machine).is_none();
        (is_new, request.as_ref().map(|request| request.cause), born(*subject))
    });
    let mut all = Vec::new();
    for (set, subject, request) in concerned {
        let pair = [Some(subject.machine), stand_in::of(subject.machine, store)];
        let step = match (&request, PlannedMark::on(subject.machine)) {
            // A failure that is kept lasts, and must not hold the surge and the group's turn so long.
            (_, Some(_)) if pair.into_iter().flatten().any(|it| is_kept_failure(it, store)) => {
                PlannedStep::Withdraw
            }
            // Its set deletes a failed machine, and sees to its stand-in.
            _ if is_failed(subject.machine) => continue,
            (None, _) => PlannedStep::Withdraw,
            (Some(request), None) => decider.begin(request.cause, subject),
            (Some(request), Some(mark)) => decider.advance(request.cause, mark, set, subject),
        };
        if let PlannedStep::Wait(wait) = &step {
            decider.note_time(wait.until());
        }
        all.push(PlannedReplacement { set, machine: subject.machine, request, step });
    }
    PlannedReplacements { all, look_again: decider.look_again }
}

pub(crate) fn born(subject: GateSubject<'_>) -> Timestamp {
    planned_request::born(subject.machine, subject.node)
}

/// The kept replicas that [`decide`] has to see: the unusual ones, those past their age limit, and
/// the next to reach it.
pub(crate) fn concerned<'a>(
    roster: &Roster,
    choice: &ScaleDownChoice<'a>,
    is_outgoing: bool,
    now: Timestamp,
    store: &'a Store,
) -> Vec<&'a Machine> {
    let mut machines = Vec::from_iter(roster.with(Concern::Unusual, store));
    for (limit, machine) in roster.by_age_limit(store).take_while(|_| !is_outgoing) {
        machines.push(machine);
        if now < limit && choice.keeps(machine) && !roster.concerns(machine, Concern::Unusual) {
            break;
        }
    }
    choice.kept_among(machines)
}

struct Decider<'a, 'g> {
    gate: &'g Gate,
    budget: PlannedBudget,
    store: &'a Store,
    /// The available stand-ins whose originals have yet to go. They count towards the minimum.
    ready_stand_ins: i64,
    look_again: Option<Timestamp>,
}

impl<'a> Decider<'a, '_> {
    fn note_time(&mut self, time: Option<Timestamp>) {
        self.look_again = self.look_again.into_iter().chain(time).min();
    }

    fn request(
        &mut self,
        set: &PlannedSet<'_>,
        subject: GateSubject<'_>,
    ) -> Option<PlannedRequest> {
        let (GateSubject { machine, node, .. }, settings) = (subject, &self.gate.settings);
        let signal = planned_request::by_signal(machine, node, &set.set.spec.template, settings);
        let request = signal.or_else(|| {
            // An unhealthy machine is left to the health timeout, and its brake.
            let max_age = settings.max_age.filter(|_| !set.is_outgoing && is_available(machine))?;
            let limit = planned_request::age_limit(machine, born(subject), max_age);
            self.note_time(Some(limit).filter(|limit| self.gate.now < *limit));
            (limit <= self.gate.now).then(|| planned_request::by_age(max_age))
        })?;
        let is_in_service = is_available(machine) || has_joined(machine, None);
        let is_updating = node.is_some_and(is_selected_for_update);
        let is_valid = configuration::is_valid(machine, self.store);
        (!set.is_rolled && is_in_service && !is_updating && is_valid).then_some(request)
    }

    fn ready_stand_in(&self, machine: &Machine) -> Option<&'a Machine> {
        let stand_in = stand_in::of(machine, self.store).filter(|it| is_live(it));
        stand_in.filter(|it| is_available(it) && stand_in::is_awaited_by_plan(machine))
    }

    fn begin(&mut self, cause: PlannedCause, subject: GateSubject<'_>) -> PlannedStep {
        let machine = subject.machine;
        if let Err(wait) = self.gate.check(cause, Some(subject)) {
            return PlannedStep::Wait(wait);
        }
        // An earlier stand-in may be about to be deleted, and must not be taken for this one's.
        if stand_in::of(machine, self.store).is_some() || stand_in::is_awaited(machine) {
            return PlannedStep::AwaitStandIn;
        }
        let needed = i64::from(is_available(machine));
        match &mut self.budget.room {
            Some(room) if *room > 0 => *room -= 1,
            // Under the outage brake no machine goes without a successor that has joined.
            None if self.budget.spare >= needed && !outage_record::is_braked(machine) => {
                self.budget.spare -= needed;
            }
            _ => return PlannedStep::Wait(GateWait::Budget),
        }
        PlannedStep::Begin { goes_first: self.budget.room.is_none() }
    }

    fn advance(
        &mut self,
        cause: PlannedCause,
        mark: PlannedMark,
        set: &MachineSet,
        subject: GateSubject<'_>,
    ) -> PlannedStep {
        let machine = subject.machine;
        let stand_in = stand_in::of(machine, self.store).filter(|it| is_live(it) && !is_failed(it));
        match (self.gate.check(cause, Some(subject)), stand_in) {
            (Ok(()), _) => {}
            (Err(wait @ (GateWait::Suspended(_) | GateWait::Halted(_))), Some(_)) => {
                return PlannedStep::Wait(wait);
            }
            // The gate stops nothing that has begun. A further try after a failed stand-in has not.
            (Err(GateWait::Paused | GateWait::Window(_) | GateWait::Group(_)), Some(_))
                if cause != PlannedCause::Age || machine.annotation(PASSED_OVER).is_none() => {}
            (Err(wait @ GateWait::PodProtected(_)), Some(stand_in)) => {
                let give_up_at = after(phase_since(stand_in), PROTECTION_PATIENCE);
                let waits = self.gate.now < give_up_at;
                self.note_time(waits.then_some(give_up_at));
                return if waits { PlannedStep::Wait(wait) } else { PlannedStep::Withdraw };
            }
            (Err(_), _) => return PlannedStep::Withdraw,
        }
        if mark.goes_first {
            // The mark has taken the machine out of the available ones already.
            let may_go = self.budget.spare >= 0
                && !outage_record::is_braked(machine)
                && !stand_in::is_awaited_for_silence(machine);
            return if may_go { PlannedStep::Delete } else { PlannedStep::Withdraw };
        }
        let Some(stand_in) = self.ready_stand_in(machine) else { return PlannedStep::AwaitStandIn };
        let (node, settings) = (node_of(self.store, stand_in), &self.gate.settings);
        if planned_request::by_signal(stand_in, node, &set.spec.template, settings).is_some() {
            self.ready_stand_ins -= 1;
            return PlannedStep::DiscardStandIn;
        }
        if is_available(machine) {
            if self.budget.spare + self.ready_stand_ins <= 0 {
                return PlannedStep::Wait(GateWait::Budget);
            }
            self.ready_stand_ins -= 1;
        }
        PlannedStep::Delete
    }
}
