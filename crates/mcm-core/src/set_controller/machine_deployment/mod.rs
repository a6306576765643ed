//! Reconciles a MachineDeployment: moves machines from one template to the next by scaling its
//! sets.
//!
//! `reconcile` and `roll_out` give the order of the stages, `sizes` has the arithmetic, and `pacing`
//! says how far the gate lets it go.

pub(super) mod autoscaler_warnings;
mod claim;
mod freeze;
mod gate_report;
mod hash_label;
mod history;
mod in_place;
mod new_set;
mod nodes;
pub(crate) mod pacing;
mod progress;
mod replacements;
mod sizes;
mod status;
mod step_batch;
pub(crate) mod summary;
mod sync_sets;
#[cfg(test)]
mod tests;
mod tree;
mod trigger_deletion;
pub(super) mod turns;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use mcm_api::keys::annotation;
use mcm_api::{Machine, MachineDeployment, MachineSet};

pub(super) use self::nodes::{clean_up_node, has_rollout_marks};
use self::pacing::Pacing;
use self::progress::UnreportedProgress;
use self::status::DeploymentStatusInput;
use self::step_batch::StepBatch;
use self::tree::DeploymentTree;
use self::turns::TurnClaims;
use super::machine_set::status::has_observed_spec;
use super::ownership::{self, ClaimedChildren, ValidSelector, claim_sets};
use super::planned::carry_out::{PodChecks, carry_out};
use super::retention::retained;
use super::roster::Rosters;
use super::status_throttle::StatusThrottle;
use super::teardown::ChildrenLeft;
use super::{SetSettings, absent_replicas, policy, teardown, validation};
use crate::domain::near_miss;
use crate::domain::preservation::protection::refresh_preserve_requests;
use crate::engine::View;
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{
    CONTINUE, Cause, Event, Flow, Plan, Request, STOP, Sample, Step, Verb, together,
};

/// What the controller keeps in memory about one deployment. A restart loses it.
#[derive(Default)]
pub(super) struct DeploymentState {
    unreported: UnreportedProgress,
    throttle: StatusThrottle,
    finalizer_write: FinalizerWrite,
    pod_checks: PodChecks,
    batch: StepBatch,
    /// The gate's gauges, as of the last reconcile.
    pub(super) gauges: Vec<Sample>,
}

/// How far the last reconcile got with adding our finalizer.
#[derive(Default, PartialEq)]
enum FinalizerWrite {
    #[default]
    None,
    Planned,
    Succeeded,
}

impl DeploymentState {
    pub(super) fn completed(
        &mut self,
        request: &Request,
        outcome: Result<(), Cause>,
        now: Timestamp,
    ) {
        match (request.verb(), outcome) {
            (Verb::Create, Ok(())) => self.unreported.created_set = true,
            (Verb::Patch, Ok(())) if self.finalizer_write == FinalizerWrite::Planned => {
                self.finalizer_write = FinalizerWrite::Succeeded
            }
            (Verb::PatchStatus, Ok(())) => {
                self.unreported = UnreportedProgress::default();
                self.throttle.note_write(now);
            }
            _ => {}
        }
    }
}

pub(super) fn reconcile(
    deployment: &MachineDeployment,
    state: &mut DeploymentState,
    rosters: &Rosters,
    claims: &mut TurnClaims,
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    let has_fresh_reads = std::mem::take(&mut state.finalizer_write) == FinalizerWrite::Succeeded;
    policy::warn_of_invalid_values(deployment, settings, plan);
    near_miss::report(deployment, near_miss::of(deployment, view.store), plan);
    state.gauges = vec![gate_report::report_suspension(deployment, view, plan)];
    // The emergency stop must reach the sets of a deployment that is invalid or deleted, too.
    if deployment.is_deleting()
        || validation::of_deployment(deployment, settings, view.store).is_err()
    {
        policy::copy_suspension(deployment, view, plan);
    }
    if deployment.is_deleting() {
        return reconcile_deletion(deployment, state, rosters, settings, view, plan);
    }
    if plan.stop_for(absent_replicas::restore(deployment, view.store)).is_break() {
        return;
    }
    let selector = match validation::of_deployment(deployment, settings, view.store) {
        Ok(selector) => selector,
        Err(problem) => return reject(deployment, &problem, plan),
    };

    let claim = claim_sets(deployment, view.store);
    claim.unselected.iter().for_each(|set| plan.report(claim::release_warning(deployment, set)));
    let tree = DeploymentTree::of(deployment, &claim, rosters, settings, view);
    let pacing = &turns::pacing(&tree, rosters, claims, settings, view);
    claims.update(&tree, pacing);
    state.gauges.extend(gate_report::report(&tree, pacing, plan));
    let ctx = DeploymentContext {
        tree: &tree,
        pacing,
        selector: &selector,
        settings,
        view,
        has_fresh_reads,
    };
    let (wait, is_idle) = (pacing.rollout_wait.clone(), pacing.is_idle());
    let mut input = DeploymentStatusInput { create_error: None, busy: true, wait, is_idle };
    if ctx.take_ownership(&claim, state, plan).is_continue() {
        input.busy = false;
        let _ = ctx.roll_out(&mut input, state, plan);
        let awaits_set = tree.new_set().is_some_and(|new| !has_observed_spec(new.set));
        input.busy |= !plan.steps.is_empty()
            || plan.gathers_evidence()
            || (state.unreported.created_set && awaits_set);

        // These writes hold up neither the rollout nor each other.
        tree.sets.iter().for_each(|child| policy::copy(deployment, child.set, view, plan));
        nodes::sync(ctx, plan);
        plan.push(hash_label::machine_writes(&tree));
        plan.push(freeze::forward_unfreeze(&tree));
        plan.push(sync_metadata(&tree));
    }
    status::update(&tree, &input, state, view.now, plan);
}

/// What the stages of a valid deployment's reconcile read.
#[derive(Clone, Copy)]
struct DeploymentContext<'a> {
    tree: &'a DeploymentTree<'a>,
    pacing: &'a Pacing<'a>,
    selector: &'a ValidSelector<'a>,
    settings: &'a SetSettings,
    view: View<'a>,
    /// The last two requests were a live list of the sets and the finalizer's conditional write, so
    /// both caches are current and the first set can be created without further reads.
    has_fresh_reads: bool,
}

impl DeploymentContext<'_> {
    /// Adds the finalizer, then adopts and releases sets.
    fn take_ownership(
        self,
        claim: &ClaimedChildren<'_, MachineSet>,
        state: &mut DeploymentState,
        plan: &mut Plan,
    ) -> Flow {
        let (deployment, sets) = (self.tree.deployment, self.selector.scope(Kind::MachineSet));
        // The revision of the set that is about to be created would take a write of its own.
        let gets_first_set = self.tree.sets.is_empty() && !self.tree.is_paused();
        let show_revision = |deployment: &mut MachineDeployment| {
            if gets_first_set {
                deployment.set_annotation(annotation::REVISION, "1");
            }
        };
        let finalizer =
            teardown::ensure_finalizer(deployment, sets, show_revision, self.view, plan);
        if finalizer.is_break() {
            state.finalizer_write = FinalizerWrite::Planned;
        }
        finalizer?;
        plan.stop_for(policy::inherit(deployment, &claim.adoptable))?;
        ownership::adopt_and_release(
            deployment,
            &claim.adoptable,
            &claim.unselected,
            self.view,
            plan,
        )
    }

    /// The stages of scaling and rollout. The first that has work, or must wait, stops the rest.
    fn roll_out(
        self,
        input: &mut DeploymentStatusInput,
        state: &mut DeploymentState,
        plan: &mut Plan,
    ) -> Flow {
        let tree = self.tree;
        input.wait_while(tree.sets.iter().any(|child| child.is_adopting))?;
        tree.invalid_set().map_or(CONTINUE, |problem| self.stop_as_invalid(&problem, plan))?;
        trigger_deletion::mark_machines(tree, self.view, plan)?;
        plan.stop_for(history::roll_back(tree))?;
        input.wait_while(tree.awaits_sets())?;
        new_set::ensure(self, input, plan)?;
        gate_report::store_records(self, plan)?;
        sync_sets::scale_and_update(self, &mut state.batch, plan)?;
        in_place::advance(self, plan)?;
        let refresh = |leaving: &Machine, plan: &mut Plan| {
            together([self.refresh_machines(Some(leaving), plan), self.refresh_deployment(plan)])
        };
        carry_out(
            &self.pacing.replacements,
            &mut state.pod_checks,
            refresh,
            self.settings,
            self.view,
            plan,
        )?;
        history::trim(self, plan)
    }

    fn stop_as_invalid(self, problem: &str, plan: &mut Plan) -> Flow {
        plan.report(validation::invalid_spec_event(self.tree.deployment, problem));
        STOP
    }

    fn lacks_target(self) -> bool {
        self.tree.limits.method.is_in_place() && !self.settings.has_target
    }

    fn refresh_deployment(self, plan: &mut Plan) -> Flow {
        self.view.refresh(ObjectRef::of(self.tree.deployment), plan)
    }

    /// Without a machine that is `leaving`, the rollout's next victim carries the marker.
    fn refresh_machines(self, leaving: Option<&Machine>, plan: &mut Plan) -> Flow {
        let sets = self.tree.old_sets().chain(self.tree.new_set());
        let carrier = leaving.into_iter().chain(sets.flat_map(|set| set.choice.kept())).next();
        self.view.catch_up(claim::machine_scope(self.tree, self.selector), carrier, plan)
    }

    /// The live reads before any machine is taken out of service. The deployment must still ask for
    /// it, the requests to preserve machines must still stand, and in a rollout the machines that
    /// stay must still be available.
    fn refresh_before_disruption(self, plan: &mut Plan) -> Flow {
        let Self { tree, view, .. } = self;
        let machines =
            if tree.has_old_machines() { self.refresh_machines(None, plan) } else { CONTINUE };
        let mut sets = tree.sets.iter();
        let nodes = sets.try_for_each(|set| refresh_preserve_requests(&set.unusual, view, plan));
        together([machines, nodes, self.refresh_deployment(plan)])
    }
}

/// Shows on the deployment its new set's revision, and whether any set is frozen.
fn sync_metadata(tree: &DeploymentTree<'_>) -> Option<Step> {
    let revision = tree.new_set().and_then(|new| new.set.annotation(annotation::REVISION));
    Step::edit(tree.deployment, |deployment| {
        if let Some(revision) = revision {
            deployment.set_annotation(annotation::REVISION, revision);
        }
        freeze::mirror(tree, deployment);
    })
}

/// Reports an invalid deployment. An empty selector is handled as upstream does.
fn reject(deployment: &MachineDeployment, problem: &str, plan: &mut Plan) {
    let is_empty = |selector: &LabelSelector| {
        selector.match_labels.as_ref().is_none_or(BTreeMap::is_empty)
            && selector.match_expressions.as_ref().is_none_or(Vec::is_empty)
    };
    if !deployment.spec.selector.as_ref().is_some_and(is_empty) {
        return plan.report(validation::invalid_spec_event(deployment, problem));
    }
    let message = "This deployment is selecting all machines. A non-empty selector is required.";
    plan.report(Event::warning(deployment, "SelectingAll", message));
    plan.push(Step::edit_status(deployment, |deployment| {
        let generation = deployment.metadata.generation.unwrap_or(0);
        deployment.status.get_or_insert_default().observed_generation = generation;
    }));
}

fn reconcile_deletion(
    deployment: &MachineDeployment,
    state: &mut DeploymentState,
    rosters: &Rosters,
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    let selector = ValidSelector::of(deployment.spec.selector.as_ref()).ok();
    if teardown::check_cascade::<_, MachineSet>(deployment, selector.as_ref(), view, plan)
        .is_break()
    {
        return;
    }
    let claim = claim_sets(deployment, view.store);
    let undeleted = || claim.owned.iter().filter(|set| !set.is_deleting());
    let left =
        ChildrenLeft { any: !claim.owned.is_empty(), any_undeleted: undeleted().next().is_some() };
    let deletions = undeleted().map(|set| Step::delete_unchanged(*set));
    if !(claim.owned.is_empty() && retained::hold_deletion_of(deployment, view.store)) {
        teardown::delete_children::<_, MachineSet>(
            deployment,
            selector.as_ref(),
            left,
            deletions,
            view,
            plan,
        );
    }

    let tree = DeploymentTree::of(deployment, &claim, rosters, settings, view);
    let input = DeploymentStatusInput { busy: !plan.steps.is_empty(), ..Default::default() };
    status::update(&tree, &input, state, view.now, plan);
}
