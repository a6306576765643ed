//! A MachineDeployment: moves machines from one template to the next by sizing its sets.

pub(super) mod autoscaler_warnings;
mod claim;
mod freeze;
mod hash_label;
mod history;
mod in_place;
mod new_set;
mod nodes;
mod progress;
mod replacements;
mod sizes;
mod status;
pub(crate) mod summary;
mod sync_sets;
#[cfg(test)]
mod tests;
mod tree;
mod trigger_deletion;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use mcm_api::keys::annotation;
use mcm_api::{MachineDeployment, MachineSet};

pub(super) use self::in_place::update_reason;
pub(super) use self::nodes::{clean_up_node, has_rollout_marks, is_tainted};
use self::progress::UnreportedProgress;
use self::status::DeploymentStatusInput;
use self::tree::DeploymentTree;
use super::machine_set::status::has_observed_spec;
use super::ownership::{ValidSelector, claim_sets};
use super::status_throttle::StatusThrottle;
use super::strategy::RolloutLimits;
use super::{SetSettings, absent_replicas, policy, teardown, validation};
use crate::domain::preservation::protection::confirm_preserve_requests;
use crate::engine::View;
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{Cause, Event, Plan, Request, Step, Verb};

#[derive(Default)]
pub(super) struct DeploymentState {
    unreported: UnreportedProgress,
    throttle: StatusThrottle,
    finalizer_write: FinalizerWrite,
}

/// How far the last plan got with a deployment that lacked our finalizer.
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
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    let just_added_finalizer =
        std::mem::take(&mut state.finalizer_write) == FinalizerWrite::Succeeded;
    policy::warn_of_invalid_values(deployment, plan);
    if deployment.is_deleting() {
        return reconcile_deletion(deployment, state, settings, view, plan);
    }
    if plan.push(absent_replicas::restore(deployment, view.store)) {
        return;
    }
    let (selector, limits) = match validation::of_deployment(deployment, settings, view.store) {
        Ok(valid) => valid,
        Err(problem) => return reject(deployment, &problem, plan),
    };

    let claim = claim_sets(deployment, view.store);
    claim.unselected.iter().for_each(|set| plan.report(claim::release_warning(deployment, set)));
    let tree = DeploymentTree::of(deployment, limits, &claim, settings, view);
    let mut input = DeploymentStatusInput { create_error: None, busy: true };
    if !teardown::ensure_finalizer(deployment, selector.scope(Kind::MachineSet), view, plan) {
        state.finalizer_write = FinalizerWrite::Planned;
    } else if !plan.push(policy::inherit(deployment, &claim.adoptable))
        && claim.settle(deployment, view, plan)
    {
        input.busy = false;
        let ctx = DeploymentContext {
            tree: &tree,
            selector: &selector,
            settings,
            view,
            just_added_finalizer,
        };
        ctx.steer(&mut input, plan);
        let awaits_set = tree.new_set().is_some_and(|new| !has_observed_spec(new.set));
        input.busy |= !plan.steps.is_empty() || (state.unreported.created_set && awaits_set);

        // None of these holds up the rollout, or each other.
        plan.push(tree.sets.iter().filter_map(|child| policy::copy(deployment, child.set)));
        plan.push(nodes::writes(&tree, settings));
        plan.push(hash_label::machine_writes(&tree));
        plan.push(freeze::forward_unfreeze(&tree));
        plan.push(sync_metadata(&tree));
    }
    status::update(&tree, &input, state, view.now, plan);
}

/// One look at a valid deployment that has claimed its sets.
#[derive(Clone, Copy)]
struct DeploymentContext<'a> {
    tree: &'a DeploymentTree<'a>,
    selector: &'a ValidSelector<'a>,
    settings: &'a SetSettings,
    view: View<'a>,
    /// The last two requests were a live list of its sets and a conditional write to it.
    just_added_finalizer: bool,
}

impl DeploymentContext<'_> {
    /// Plans the first stage that has anything to do.
    fn steer(self, input: &mut DeploymentStatusInput, plan: &mut Plan) {
        let tree = self.tree;
        if tree.sets.iter().any(|child| child.is_adopting) {
            input.busy = true;
            return;
        }
        let mut active = tree.sets.iter().filter(|child| child.is_active());
        if let Some((set, problem)) =
            active.find_map(|child| Some((child.set, child.validation_error.as_ref()?)))
        {
            let problem = format!("in MachineSet {}, {problem}", set.name());
            return plan.report(validation::invalid_spec_event(tree.deployment, &problem));
        }
        if !trigger_deletion::settle(tree, self.view, plan) || plan.push(history::roll_back(tree)) {
            return;
        }
        if tree.awaits_sets() {
            input.busy = true;
            return;
        }

        if !tree.is_paused() {
            if tree.new_set().is_none() {
                if !new_set::plan(self, input, plan) && tree.limits.replicas > 0 {
                    return;
                }
            } else if self.lacks_target() && tree.has_old_machines() && tree.limits.replicas > 0 {
                return plan.report(validation::invalid_spec_event(
                    tree.deployment,
                    in_place::NEEDS_TARGET,
                ));
            }
        }
        if sync_sets::settle(self, plan) && !in_place::plan(self, plan) {
            history::trim(self, plan);
        }
    }

    fn lacks_target(self) -> bool {
        self.tree.limits.method.is_in_place() && !self.settings.has_target
    }

    fn refresh_deployment(self, plan: &mut Plan) -> bool {
        self.view.confirm(ObjectRef::of(self.tree.deployment), plan)
    }

    /// Comes before any machine is taken out of service: the wish for it must still stand, and in
    /// a rollout the machines that stay must still be available.
    fn refresh_before_disruption(self, plan: &mut Plan) -> bool {
        let machines = !self.tree.has_old_machines()
            || self.view.live_list(claim::machine_scope(self.tree, self.selector), plan).is_some();
        let mut sets = self.tree.sets.iter();
        let wishes = sets.all(|child| confirm_preserve_requests(&child.machines, self.view, plan));
        self.refresh_deployment(plan) && machines && wishes
    }
}

/// The deployment shows its new set's revision, and whether any set is frozen.
fn sync_metadata(tree: &DeploymentTree<'_>) -> Option<Step> {
    let revision = tree.new_set().and_then(|new| new.set.annotation(annotation::REVISION));
    Step::edit(tree.deployment, |deployment| {
        revision
            .into_iter()
            .for_each(|revision| deployment.set_annotation(annotation::REVISION, revision));
        freeze::mirror(tree, deployment);
    })
}

fn reject(deployment: &MachineDeployment, problem: &str, plan: &mut Plan) {
    let is_empty = |selector: &LabelSelector| {
        selector.match_labels.iter().flatten().count()
            + selector.match_expressions.iter().flatten().count()
            == 0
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
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    let spec = &deployment.spec;
    let selector = ValidSelector::of(spec.selector.as_ref()).ok();
    if !teardown::check_propagation_policy::<_, MachineSet>(
        deployment,
        selector.as_ref(),
        view,
        plan,
    ) {
        return;
    }
    let claim = claim_sets(deployment, view.store);
    teardown::delete_children(
        deployment,
        selector.as_ref(),
        &claim.owned,
        |set| Some(Step::delete_unchanged(set)),
        view,
        plan,
    );

    let limits = RolloutLimits::of(spec).unwrap_or_else(|_| RolloutLimits::recreate(spec));
    let tree = DeploymentTree::of(deployment, limits, &claim, settings, view);
    let input = DeploymentStatusInput { create_error: None, busy: !plan.steps.is_empty() };
    status::update(&tree, &input, state, view.now, plan);
}
