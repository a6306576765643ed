//! Creates the set for a template that has none.

use kube::ResourceExt;
use mcm_api::keys::{finalizer, label};
use mcm_api::{MachineSet, MachineSetSpec};

use super::status::Findings;
use super::tree::Fleet;
use super::{DeploymentContext, hash_label, in_place, sizes, sync_sets};
use crate::object::{Kind, Meta};
use crate::plan::{Event, Plan, Step, Verb};
use crate::set_controller::ownership::put_under;
use crate::set_controller::strategy::UpdateMethod;
use crate::set_controller::template;
use crate::set_controller::template::Identity;
use crate::store::Index;

/// With this many ownerless sets of its template about, a deployment makes no more.
const MAX_STRAYS: usize = 3;

/// Plans the creation. Returns true if the old sets have to be emptied first.
pub(super) fn plan(ctx: DeploymentContext<'_>, findings: &mut Findings, plan: &mut Plan) -> bool {
    let DeploymentContext { fleet, view, .. } = ctx;
    let collisions = fleet.deployment.status_or_empty().collision_count.unwrap_or(0);
    let hash = fleet.identity.hash(collisions);
    let set = draft(fleet, &hash);

    let mut problem = obstacle(ctx, &set);
    if problem.is_none() {
        let occupied = fleet.members.iter().any(|m| m.is_in_play() || m.standing.footprint > 0);
        if fleet.limits.method == UpdateMethod::Recreate && occupied {
            return true;
        }
        let mut hashes = fleet.members.iter().filter_map(|member| hash_label::of(member.set));
        if view.store.get::<MachineSet>(set.name()).is_some() || hashes.any(|h| h == hash) {
            plan.push(Step::edit_status(fleet.deployment, |deployment| {
                deployment.status.get_or_insert_default().collision_count =
                    Some(collisions.wrapping_add(1));
            }));
            return false;
        }
        if ctx.just_taken_in || confirm_need(ctx, plan) {
            plan.push([sync_sets::announce(Step::create(&set), fleet, &set, 0, set.spec.replicas)]);
        }
        let error = view.failure(Verb::Create, Kind::MachineSet).map(ToString::to_string);
        problem = error.filter(|error| !error.contains("because it is being terminated"));
    }
    if let Some(problem) = problem {
        let message = format!("Failed to create new machine set \"{}\": {problem}", set.name());
        plan.report(Event::warning(fleet.deployment, "MachineSetCreateError", &message));
        findings.refusal = Some(message);
    }
    false
}

/// A set with this template may exist under another name, and not be in the cache yet.
fn confirm_need(ctx: DeploymentContext<'_>, plan: &mut Plan) -> bool {
    let listed = ctx.view.live_list(ctx.selection.scope(Kind::MachineSet), plan).is_some();
    ctx.confirm_deployment(plan) && listed
}

/// A set that the deployment does not select would be released and made again, without end.
fn obstacle(ctx: DeploymentContext<'_>, set: &MachineSet) -> Option<String> {
    let ownerless = ctx.view.store.find::<MachineSet>(Index::Controller, "");
    let strays = ownerless.filter(|set| Identity::of(&set.spec.template) == ctx.fleet.identity);
    if ctx.lacks_target() {
        Some(in_place::NEEDS_TARGET.to_owned())
    } else if !ctx.selection.matches(set.labels()) {
        Some("spec.selector does not select the labels of spec.template".to_owned())
    } else if strays.count() >= MAX_STRAYS {
        Some("sets with this template keep leaving spec.selector".to_owned())
    } else {
        None
    }
}

fn draft(fleet: &Fleet<'_>, hash: &str) -> MachineSet {
    let deployment = fleet.deployment;
    let name = format!("{}-{}", deployment.name(), template::suffix(hash));
    let mut set = MachineSet::new(&name, MachineSetSpec::default());
    set.metadata.namespace = deployment.namespace();
    set.spec.selector.clone_from(&deployment.spec.selector);
    set.spec.template.clone_from(&deployment.spec.template);
    set.spec.template.metadata.labels.insert(label::TEMPLATE_HASH.to_owned(), hash.to_owned());
    set.metadata.labels = Some(set.spec.template.metadata.labels.clone());
    hash_label::select_by(&mut set, hash);
    put_under(&mut set, deployment);
    set.add_finalizer(finalizer::MANAGER);
    sync_sets::bring_up_to_date(&mut set, fleet);
    sync_sets::resize(&mut set, sizes::initial(&fleet.standings(), &fleet.limits), &fleet.limits);
    set
}
