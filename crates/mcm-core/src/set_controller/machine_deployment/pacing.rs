//! Puts a deployment before the gate: how far its rollout may go now, and which machines may be
//! replaced. It plans nothing, so that the plugin and the other deployments of a group can ask too.

use jiff::Timestamp;
use mcm_api::keys::annotation::{REVISION_HISTORY, SUCCESSOR_AWAITED};
use mcm_api::{Machine, Phase};

use super::sizes::{self, RolloutBounds};
use super::tree::{ChildSet, DeploymentTree};
use crate::domain::pool_settings::{DisruptionSettings, PlannedCause};
use crate::domain::preservation::protection::is_kept_failure;
use crate::domain::readiness::{is_available, phase_since};
use crate::domain::stand_in::{self, PlannedMark};
use crate::domain::suspension::Suspension;
use crate::engine::View;
use crate::object::Meta;
use crate::object::time::after;
use crate::set_controller::SetSettings;
use crate::set_controller::counts::count;
use crate::set_controller::gate::{Gate, GateSubject, GateWait};
use crate::set_controller::planned::decide::{
    PlannedBudget, PlannedReplacements, PlannedSet, PlannedStep, concerned, decide,
};
use crate::set_controller::rollout_record::RolloutRecord;
use crate::set_controller::roster::{Concern, Counted};
use crate::set_controller::strategy::UpdateMethod;
use crate::set_controller::template::revision;

/// The gate's answers for one deployment.
pub(crate) struct Pacing<'a> {
    pub(crate) gate: Gate,
    /// The record that the new set should have.
    pub(crate) record: Option<RolloutRecord>,
    /// Why the rollout does not advance. `None` if it does, or if there is none.
    pub(crate) rollout_wait: Option<GateWait>,
    /// How many new machines must soak before the rollout goes on.
    pub(crate) canaries: i64,
    pub(super) bounds: RolloutBounds,
    pub(crate) replacements: PlannedReplacements<'a>,
    /// Whether a planned disruption is under way, which keeps the turn of the deployment's group.
    pub(super) has_begun: bool,
    /// Whether a planned disruption is to begin now.
    pub(super) begins: bool,
}

impl<'a> Pacing<'a> {
    /// `turn_of` is the other deployment that this one has to wait for.
    pub(super) fn of(
        tree: &DeploymentTree<'a>,
        turn_of: Option<String>,
        flags: &SetSettings,
        view: View<'a>,
    ) -> Self {
        let settings = DisruptionSettings::of(tree.deployment, &flags.disruption);
        let exempt: i64 = tree.old_sets().map(|old| old.counts.exempt).sum();
        let remaining = tree.limits.replicas - exempt;
        // `Recreate` empties the pool before it makes a machine, so none could go ahead as a canary.
        let canary = settings.canary.filter(|_| tree.limits.method != UpdateMethod::Recreate);
        let canaries = canary.map_or(0, |it| it.of(tree.limits.replicas).min(remaining));

        let mut record = present_record(tree, &settings);
        let mut active = record.as_mut().filter(|record| !record.ended);
        let failures = active.as_ref().map_or(0, |record| record.failures);
        let halted_by = settings.max_failures.filter(|max| failures >= *max).map(|_| failures);
        let mut soak = None;
        if let Some(record) = active.as_mut().filter(|record| !record.soaked && canaries > 0) {
            let end = canaries_run_since(tree, canaries).map(|since| after(since, settings.soak));
            record.soaked = halted_by.is_none() && end.is_some_and(|end| end <= view.now);
            soak = (!record.soaked).then_some(end);
        }
        // A set's copy counts until it is removed, since the plugin writes it too.
        let copies = tree.sets.iter().filter_map(|child| Suspension::on(child.set, view.now));
        let suspension = copies.chain(Suspension::on(tree.deployment, view.now)).max();
        let is_paused = tree.is_paused();
        let gate =
            Gate { settings, now: view.now, suspension, is_paused, halted_by, soak, turn_of };

        let is_rolling = tree.limits.method != UpdateMethod::InPlaceManual
            && (active.is_some() || tree.old_sets().any(ChildSet::is_active));
        let blocker = is_blocked_by_exempt(tree, exempt).then(|| first_exempt(tree)).flatten();
        let rollout_wait =
            is_rolling.then(|| gate.check(PlannedCause::Rollout, blocker).err()).flatten();

        let was_begun = active.as_ref().is_some_and(|record| record.begun);
        if let Some(record) = active {
            let has_old_machines = tree.old_sets().any(ChildSet::is_active);
            record.begun = match &rollout_wait {
                None | Some(GateWait::Soak(_)) => true,
                // Once the other machines are done, the group need not wait for an exempt one.
                Some(GateWait::DoNotDisrupt(_)) => {
                    was_begun && (soak.is_some() || !is_settled(tree))
                }
                Some(_) => was_begun,
            };
            // Without a canary, a template is proven once all the machines that may have it run.
            record.soaked |= was_begun
                && !record.begun
                && gate.settings.canary.is_none()
                && halted_by.is_none()
                && tree.new_set().is_some_and(|new| new.counts.available > 0);
            if !has_old_machines && halted_by.is_none() && soak.is_none() && is_settled(tree) {
                *record = RolloutRecord::ended(true);
            }
        }
        let is_begun = record.as_ref().is_some_and(|record| record.begun);

        let bounds = match is_rolling {
            true => bounds(tree, &gate, canaries, remaining),
            false => RolloutBounds::NONE,
        };
        let replacements = replacements(tree, &gate, is_rolling && rollout_wait.is_none());
        let mut machines = tree.sets.iter().flat_map(|child| &child.unusual);
        let mut steps = replacements.all.iter().map(|replacement| &replacement.step);
        Self {
            has_begun: (was_begun && is_begun)
                || halted_by.is_some()
                || tree.sets.iter().any(|child| awaits_successor(child, &gate))
                || machines.any(|machine| PlannedMark::on(machine).is_some()),
            begins: (is_begun && !was_begun)
                || steps.any(|it| matches!(it, PlannedStep::Begin { .. })),
            gate,
            record,
            rollout_wait,
            canaries,
            bounds,
            replacements,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.record.as_ref().is_some_and(RolloutRecord::is_idle)
    }
}

/// Whether the set is in a group, and short of a machine that goes before its successor comes. Once
/// that machine is gone, only the set's annotation tells this from any other shortage.
pub(super) fn awaits_successor(child: &ChildSet<'_>, gate: &Gate) -> bool {
    let is_short = i64::from(child.choice.kept_counts.of(Counted::Arrived)) < child.counts.size;
    gate.settings.group.is_some()
        && (child.unusual.iter().any(|it| stand_in::goes_first(it))
            || (child.set.annotation(SUCCESSOR_AWAITED).is_some() && is_short))
}

/// The first of the old machines that no rollout may take.
fn first_exempt<'a>(tree: &DeploymentTree<'a>) -> Option<GateSubject<'a>> {
    let old = tree.old_sets().find(|old| old.counts.exempt > 0)?;
    let machine = *old.choice.kept_among(old.roster.with(Concern::Exempt, tree.store)).first()?;
    Some(GateSubject { machine, node: tree.node_of(machine), is_old: true })
}

/// Whether only exempt machines are left. Under `Recreate` one is enough to hold the rollout, which
/// would otherwise delete all the others and then never make a new machine.
fn is_blocked_by_exempt(tree: &DeploymentTree<'_>, exempt: i64) -> bool {
    let old: i64 = tree.old_sets().map(|old| old.counts.size).sum();
    tree.limits.method == UpdateMethod::Recreate || old <= exempt
}

/// Whether no machine is on its way in or out.
fn is_settled(tree: &DeploymentTree<'_>) -> bool {
    let total: i64 = tree.sets.iter().map(|child| child.counts.size).sum();
    let has_arrived = |new: &ChildSet<'_>| {
        let kept_failures = count(&new.kept_unusual(), |it| is_kept_failure(it, tree.store));
        new.counts.available + i64::from(kept_failures) >= new.counts.size
    };
    total >= tree.limits.replicas
        && tree.new_set().is_some_and(has_arrived)
        && tree.old_sets().all(|old| {
            old.counts.kept == i64::from(old.count(Counted::Replica))
                && old.count(Counted::Live) == old.count(Counted::Machine)
        })
}

/// The stored record with the failures that it lacks, or a new one if a rollout has just come up.
fn present_record(
    tree: &DeploymentTree<'_>,
    settings: &DisruptionSettings,
) -> Option<RolloutRecord> {
    if !settings.tracks_rollouts() || tree.limits.method == UpdateMethod::InPlaceManual {
        return None;
    }
    let new = tree.new_set();
    let machines = || {
        // A machine whose update in place has failed stays in its old set.
        let old = tree.old_sets().flat_map(|old| old.unusual.iter().copied());
        let failed_updates = old.filter(|it| *it.phase() == Phase::InPlaceUpdateFailed);
        let unhealthy =
            new.into_iter().flat_map(|new| new.roster.with(Concern::HasBeenUnhealthy, tree.store));
        Vec::from_iter(unhealthy.chain(failed_updates))
    };
    let exists = |name: &str| tree.store.get::<Machine>(name).is_some();
    let stored = new.and_then(|new| RolloutRecord::on(new.set));
    // A template that worked once may not work today: its image or its credentials may be gone.
    let still_runs = new.is_some_and(|new| new.choice.kept_counts.of(Counted::Available) > 0);
    match stored {
        Some(record) if tree.limits.replicas == 0 => Some(RolloutRecord::ended(record.soaked)),
        Some(record) if !record.ended => {
            let mut record = record.counting(&machines(), exists);
            // The proof may be lost while the way back waits at the gate.
            if record.returning && !record.begun && !still_runs && settings.canary.is_some() {
                (record.returning, record.soaked) = (false, false);
            }
            Some(record)
        }
        _ if tree.limits.replicas > 0 && tree.old_sets().any(|old| old.counts.size > 0) => {
            let was_proven = stored.map_or_else(|| is_rollback(tree), |record| record.soaked);
            Some(RolloutRecord::starting(was_proven && still_runs, &machines()))
        }
        ended => ended,
    }
}

/// Whether the new set was the current one before, at a time when no record was kept.
fn is_rollback(tree: &DeploymentTree<'_>) -> bool {
    tree.new_set().is_some_and(|new| {
        new.set.annotation(REVISION_HISTORY).is_some()
            || tree.old_sets().any(|old| revision(old.set) > revision(new.set))
    })
}

/// Since when that many new machines have been available without a break, if they are.
fn canaries_run_since(tree: &DeploymentTree<'_>, canaries: i64) -> Option<Timestamp> {
    let available = tree.new_set()?.choice.kept().filter(|machine| is_available(machine));
    let mut times: Vec<_> = available.map(phase_since).collect();
    times.sort();
    times.get(usize::try_from(canaries - 1).ok()?).copied()
}

/// `remaining` is how many replicas are not exempt.
fn bounds(tree: &DeploymentTree<'_>, gate: &Gate, canaries: i64, remaining: i64) -> RolloutBounds {
    let limits = &tree.limits;
    let mut bounds = RolloutBounds { new_at_most: remaining, old_at_least: 0 };
    if gate.soak.is_some() {
        // An old machine goes only if a canary needs its place.
        bounds = RolloutBounds { new_at_most: canaries, old_at_least: limits.maximum() - canaries };
    }
    match gate.check(PlannedCause::Rollout, None) {
        // A pause has its own rules for the sizes.
        Ok(()) | Err(GateWait::Soak(_) | GateWait::Paused) => bounds,
        // Each new machine that exists has begun a replacement, whose old machine may still go.
        Err(GateWait::Window(_) | GateWait::Group(_)) => {
            let unreplaced = limits.replicas - tree.new_set().map_or(0, |new| new.counts.size);
            RolloutBounds { new_at_most: 0, old_at_least: bounds.old_at_least.max(unreplaced) }
        }
        Err(_) => RolloutBounds { new_at_most: 0, old_at_least: i64::MAX },
    }
}

fn replacements<'a>(
    tree: &DeploymentTree<'a>,
    gate: &Gate,
    rollout_moves: bool,
) -> PlannedReplacements<'a> {
    let limits = &tree.limits;
    let mut sets = Vec::new();
    for child in tree.sets.iter().filter(|child| child.is_valid()) {
        let (set, is_old) = (child.set, !child.is_new());
        // An update in place keeps the VM, so it settles no request for another one.
        let is_outgoing = is_old && !limits.method.is_in_place();
        let is_rolled = is_outgoing && rollout_moves;
        let machines = concerned(&child.roster, &child.choice, is_outgoing, gate.now, tree.store);
        sets.push(PlannedSet { set, machines, is_old, is_outgoing, is_rolled });
    }
    let footprint: i64 = tree.sets.iter().map(|child| child.counts.footprint).sum();
    let counts = tree.sets.iter().map(|child| &child.counts);
    let budget = PlannedBudget {
        room: (limits.surge > 0).then(|| limits.maximum() - footprint),
        // `Recreate` has no `maxUnavailable`, and replaces one machine at a time.
        spare: sizes::above_minimum(counts, limits)
            + i64::from(limits.method == UpdateMethod::Recreate),
    };
    decide(&sets, gate, budget, tree.store)
}
