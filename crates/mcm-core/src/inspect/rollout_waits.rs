//! Names what stands between a deployment and exactly its desired machines, for `rollout status`.

use mcm_api::keys::label::SELECTED_FOR_UPDATE;
use mcm_api::{Machine, MachineDeployment};

use super::{Snapshot, numbers, same_error};
use crate::domain::readiness::{is_available, is_live};
use crate::domain::stand_in::replicas_among;
use crate::object::Meta;
use crate::set_controller::machine_deployment::summary::{DeploymentSummary, SetSummary};
use crate::set_controller::strategy::UpdateMethod;

/// A list names this many machines. More would mostly repeat the same causes.
pub(super) const MAX_LISTED_MACHINES: usize = 5;
const PAUSED: &str = "The deployment must be resumed first";

impl Snapshot {
    /// Whole sentences. They tell no time that is left, so they change only when the objects do.
    pub(super) fn rollout_waits(
        &self,
        deployment: &MachineDeployment,
        summary: &DeploymentSummary<'_>,
    ) -> Vec<String> {
        if summary.is_complete {
            return Vec::new();
        } else if summary.validation_error.is_some() && !deployment.is_deleting() {
            return vec!["An operator must correct what is invalid.".to_owned()];
        } else if !summary.is_observed {
            return vec!["machineset-controller has yet to act on the latest change.".to_owned()];
        }
        let of_set = |it: &SetSummary<'_>| {
            Some(format!("MachineSet {}: {}", it.set.name(), it.problem.as_ref()?))
        };
        let mut waits = Vec::from_iter(summary.sets.iter().filter_map(of_set));
        waits.extend(self.describe_unavailable(summary));
        waits.extend(self.describe_count(deployment, summary));
        let old = Vec::from_iter(summary.old_machines().filter(|it| is_available(it)));
        if !old.is_empty() {
            let line = format!("Still old: {}.", names(&old));
            waits.push(match why_old_ones_stay(deployment, summary) {
                Some(why) => format!("{line} {why}."),
                None => line,
            });
        }
        if summary.pacing.gate.soak.is_some() || summary.pacing.gate.halted_by.is_some() {
            waits.extend(numbers::canary(summary));
        }
        if waits.is_empty() {
            waits.push("machineset-controller has yet to resize the sets.".to_owned());
        }
        waits
    }

    /// The machines that are being created, joined, repaired, drained or deleted; problems first.
    fn describe_unavailable(&self, summary: &DeploymentSummary<'_>) -> Vec<String> {
        let machines = summary.sets.iter().flat_map(|set| &set.machines);
        let unavailable = machines.filter(|machine| !is_available(machine));
        let all = same_error::group(unavailable.map(|it| (*it, self.explain_state(it))));
        let lines =
            all.iter().take(MAX_LISTED_MACHINES).map(|(machines, it)| match it.waits_for.first() {
                Some(what) => format!("{}: {} Waits for: {what}", names(machines), it.state),
                None => format!("{}: {}", names(machines), it.state),
            });
        let more = unlisted(&all);
        lines.chain(more.map(|more| format!("And {more} more that are not available."))).collect()
    }

    /// Says how many machines the current template lacks, or has too many.
    fn describe_count(
        &self,
        deployment: &MachineDeployment,
        summary: &DeploymentSummary<'_>,
    ) -> Option<String> {
        let new = summary.sets.iter().find(|set| set.is_new);
        let replicas = replicas_among(new.map_or(&[][..], |set| &set.machines), &self.store);
        let live = replicas.iter().filter(|machine| is_live(machine)).count();
        let wanted = usize::try_from(deployment.spec.replicas).unwrap_or(0);
        if live > wanted {
            let why = summary.pacing.gate.suspension.map(|it| format!(", but {it}"));
            let surplus = live - wanted;
            return Some(format!("Yet to be scaled down: {surplus}{}.", why.unwrap_or_default()));
        }
        let (method, old) = (summary.limits.method, summary.old_machines().count());
        // An update in place turns the old machines into new ones.
        let coming = if method.is_in_place() { old } else { 0 };
        let missing = wanted.checked_sub(live + coming).filter(|missing| *missing > 0)?;
        let creating =
            new.filter(|it| usize::try_from(it.set.spec.replicas).is_ok_and(|n| n > live));
        let why = match creating {
            Some(it) => format!("MachineSet {} is to create more now", it.set.name()),
            _ if deployment.spec.paused => PAUSED.to_owned(),
            _ if waits_at_gate(summary) => return Some(format!("Yet to be created: {missing}.")),
            _ if old == 0 => "machineset-controller has yet to scale the set up".to_owned(),
            _ if method == UpdateMethod::Recreate => "All old machines must go first".to_owned(),
            _ => format!("maxSurge allows {} machines at a time", summary.limits.maximum()),
        };
        Some(format!("Yet to be created: {missing}. {why}."))
    }
}

/// The line above the list gives the reason for such a wait, so the list does not repeat it.
fn waits_at_gate(summary: &DeploymentSummary<'_>) -> bool {
    summary.pacing.rollout_wait.is_some()
}

fn why_old_ones_stay(
    deployment: &MachineDeployment,
    summary: &DeploymentSummary<'_>,
) -> Option<String> {
    Some(match summary.limits.method {
        _ if deployment.spec.paused => PAUSED.to_owned(),
        _ if waits_at_gate(summary) => return None,
        UpdateMethod::Recreate => "All of them are to be deleted now".to_owned(),
        UpdateMethod::InPlaceManual => {
            format!("Each is updated when you label its Node {SELECTED_FOR_UPDATE}=true")
        }
        UpdateMethod::Rolling | UpdateMethod::InPlaceAuto => {
            format!("maxUnavailable keeps {} machines available", summary.limits.minimum())
        }
    })
}

pub(super) fn names(machines: &[&Machine]) -> String {
    let listed = Vec::from_iter(machines.iter().take(MAX_LISTED_MACHINES).map(|it| it.name()));
    match machines.len() - listed.len() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

/// How many machines the groups have that a list leaves out, if any.
pub(super) fn unlisted<T>(groups: &[(Vec<&Machine>, T)]) -> Option<usize> {
    let counts = groups.iter().skip(MAX_LISTED_MACHINES).map(|(machines, _)| machines.len());
    Some(counts.sum()).filter(|more| *more > 0)
}
