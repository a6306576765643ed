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
pub(super) use self::nodes::{bears_rollout_traces, is_tainted, sweep};
use self::progress::News;
use self::status::Findings;
use self::tree::Fleet;
use super::machine_set::status::is_current;
use super::ownership::{ValidSelector, claim_sets};
use super::status_throttle::StatusThrottle;
use super::strategy::RolloutLimits;
use super::{SetSettings, absent_replicas, policy, teardown, validation};
use crate::domain::preservation::protection::confirm_preserve_requests;
use crate::engine::View;
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{Cause, Event, Plan, Request, Step, Verb};

#[derive(Default)]
pub(super) struct Memory {
    news: News,
    pace: StatusThrottle,
    intake: Intake,
}

/// How far the last plan got with a deployment that lacked our finalizer.
#[derive(Default, PartialEq)]
enum Intake {
    #[default]
    None,
    Asked,
    Done,
}

impl Memory {
    pub(super) fn completed(
        &mut self,
        request: &Request,
        outcome: Result<(), Cause>,
        now: Timestamp,
    ) {
        match (request.verb(), outcome) {
            (Verb::Create, Ok(())) => self.news.created_set = true,
            (Verb::Patch, Ok(())) if self.intake == Intake::Asked => self.intake = Intake::Done,
            (Verb::PatchStatus, Ok(())) => {
                self.news = News::default();
                self.pace.note_write(now);
            }
            _ => {}
        }
    }
}

pub(super) fn plan(
    deployment: &MachineDeployment,
    memory: &mut Memory,
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    let just_taken_in = std::mem::take(&mut memory.intake) == Intake::Done;
    policy::warn_of_invalid_values(deployment, plan);
    if deployment.is_deleting() {
        return plan_deletion(deployment, memory, settings, view, plan);
    }
    if plan.push(absent_replicas::restore(deployment, view.store)) {
        return;
    }
    let (selection, limits) = match validation::of_deployment(deployment, settings, view.store) {
        Ok(valid) => valid,
        Err(problem) => return reject(deployment, &problem, plan),
    };

    let claim = claim_sets(deployment, view.store);
    claim.strayed.iter().for_each(|set| plan.report(claim::release_warning(deployment, set)));
    let fleet = Fleet::gather(deployment, limits, &claim, settings, view);
    let mut findings = Findings { refusal: None, busy: true };
    if !teardown::ensure_finalizer(deployment, selection.scope(Kind::MachineSet), view, plan) {
        memory.intake = Intake::Asked;
    } else if !plan.push(policy::inherit(deployment, &claim.adoptable))
        && claim.settle(deployment, view, plan)
    {
        findings.busy = false;
        let ctx = DeploymentContext {
            fleet: &fleet,
            selection: &selection,
            settings,
            view,
            just_taken_in,
        };
        ctx.steer(&mut findings, plan);
        let awaits_set = fleet.new_set().is_some_and(|new| !is_current(new.set));
        findings.busy |= !plan.steps.is_empty() || (memory.news.created_set && awaits_set);

        // None of these holds up the rollout, or each other.
        plan.push(fleet.members.iter().filter_map(|member| policy::copy(deployment, member.set)));
        plan.push(nodes::writes(&fleet, settings));
        plan.push(hash_label::machine_writes(&fleet));
        plan.push(freeze::set_writes(&fleet));
        plan.push(mirror_sets(&fleet));
    }
    status::plan(&fleet, &findings, memory, view.now, plan);
}

/// One look at a valid deployment that has claimed its sets.
#[derive(Clone, Copy)]
struct DeploymentContext<'a> {
    fleet: &'a Fleet<'a>,
    selection: &'a ValidSelector<'a>,
    settings: &'a SetSettings,
    view: View<'a>,
    /// The last two requests were a live list of its sets and a conditional write to it.
    just_taken_in: bool,
}

impl DeploymentContext<'_> {
    /// Plans the first stage that has anything to do.
    fn steer(self, findings: &mut Findings, plan: &mut Plan) {
        let fleet = self.fleet;
        if fleet.members.iter().any(|member| member.is_claiming) {
            findings.busy = true;
            return;
        }
        let mut in_play = fleet.members.iter().filter(|member| member.is_in_play());
        if let Some((set, problem)) = in_play.find_map(|m| Some((m.set, m.problem.as_ref()?))) {
            let problem = format!("in MachineSet {}, {problem}", set.name());
            return plan.report(validation::complaint(fleet.deployment, &problem));
        }
        if !trigger_deletion::settle(fleet, self.view, plan) || plan.push(history::roll_back(fleet))
        {
            return;
        }
        if fleet.is_unsettled() {
            findings.busy = true;
            return;
        }

        if !fleet.is_paused() {
            if fleet.new_set().is_none() {
                if !new_set::plan(self, findings, plan) && fleet.limits.replicas > 0 {
                    return;
                }
            } else if self.lacks_target() && fleet.has_old_machines() && fleet.limits.replicas > 0 {
                return plan
                    .report(validation::complaint(fleet.deployment, in_place::NEEDS_TARGET));
            }
        }
        if sync_sets::settle(self, plan) && !in_place::plan(self, plan) {
            history::trim(self, plan);
        }
    }

    fn lacks_target(self) -> bool {
        self.fleet.limits.method.is_in_place() && !self.settings.has_target
    }

    fn confirm_deployment(self, plan: &mut Plan) -> bool {
        self.view.confirm(ObjectRef::of(self.fleet.deployment), plan)
    }

    /// Comes before any machine is taken out of service: the wish for it must still stand, and in
    /// a rollout the machines that stay must still be available.
    fn confirm_disruption(self, plan: &mut Plan) -> bool {
        let machines = !self.fleet.has_old_machines()
            || self
                .view
                .live_list(claim::machine_scope(self.fleet, self.selection), plan)
                .is_some();
        let mut members = self.fleet.members.iter();
        let wishes =
            members.all(|member| confirm_preserve_requests(&member.machines, self.view, plan));
        self.confirm_deployment(plan) && machines && wishes
    }
}

/// The deployment shows its new set's revision, and whether any set is frozen.
fn mirror_sets(fleet: &Fleet<'_>) -> Option<Step> {
    let revision = fleet.new_set().and_then(|new| new.set.annotation(annotation::REVISION));
    Step::edit(fleet.deployment, |deployment| {
        revision
            .into_iter()
            .for_each(|revision| deployment.set_annotation(annotation::REVISION, revision));
        freeze::mirror(fleet, deployment);
    })
}

fn reject(deployment: &MachineDeployment, problem: &str, plan: &mut Plan) {
    let is_empty = |selector: &LabelSelector| {
        selector.match_labels.iter().flatten().count()
            + selector.match_expressions.iter().flatten().count()
            == 0
    };
    if !deployment.spec.selector.as_ref().is_some_and(is_empty) {
        return plan.report(validation::complaint(deployment, problem));
    }
    let message = "This deployment is selecting all machines. A non-empty selector is required.";
    plan.report(Event::warning(deployment, "SelectingAll", message));
    plan.push(Step::edit_status(deployment, |deployment| {
        let generation = deployment.metadata.generation.unwrap_or(0);
        deployment.status.get_or_insert_default().observed_generation = generation;
    }));
}

fn plan_deletion(
    deployment: &MachineDeployment,
    memory: &mut Memory,
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    let spec = &deployment.spec;
    let selection = ValidSelector::of(spec.selector.as_ref()).ok();
    if !teardown::takes_children::<_, MachineSet>(deployment, selection.as_ref(), view, plan) {
        return;
    }
    let claim = claim_sets(deployment, view.store);
    teardown::plan(
        deployment,
        selection.as_ref(),
        &claim.owned,
        |set| Some(Step::delete_unchanged(set)),
        view,
        plan,
    );

    let limits = RolloutLimits::of(spec).unwrap_or_else(|_| RolloutLimits::without_leeway(spec));
    let fleet = Fleet::gather(deployment, limits, &claim, settings, view);
    let findings = Findings { refusal: None, busy: !plan.steps.is_empty() };
    status::plan(&fleet, &findings, memory, view.now, plan);
}
