//! Creates the set for a template that has none.

use kube::ResourceExt;
use mcm_api::keys::{finalizer, label};
use mcm_api::{MachineSet, MachineSetSpec};

use super::status::DeploymentStatusInput;
use super::tree::DeploymentTree;
use super::{DeploymentContext, hash_label, in_place, sizes, sync_sets};
use crate::object::{Kind, Meta};
use crate::plan::{Event, Plan, Step, Verb};
use crate::set_controller::ownership::set_controller_reference;
use crate::set_controller::strategy::UpdateMethod;
use crate::set_controller::template;
use crate::set_controller::template::TemplateIdentity;
use crate::store::Index;

/// With this many ownerless sets of its template about, a deployment makes no more.
const MAX_STRAYS: usize = 3;

/// Plans the creation. Returns true if the old sets have to be emptied first.
pub(super) fn plan(
    ctx: DeploymentContext<'_>,
    input: &mut DeploymentStatusInput,
    plan: &mut Plan,
) -> bool {
    let DeploymentContext { tree, view, .. } = ctx;
    let collisions = tree.deployment.status_or_empty().collision_count.unwrap_or(0);
    let hash = tree.identity.hash(collisions);
    let set = build(tree, &hash);

    let mut problem = creation_blocker(ctx, &set);
    if problem.is_none() {
        let occupied =
            tree.sets.iter().any(|child| child.is_active() || child.counts.footprint > 0);
        if tree.limits.method == UpdateMethod::Recreate && occupied {
            return true;
        }
        let mut hashes = tree.sets.iter().filter_map(|child| hash_label::of(child.set));
        if view.store.get::<MachineSet>(set.name()).is_some() || hashes.any(|h| h == hash) {
            plan.push(Step::edit_status(tree.deployment, |deployment| {
                deployment.status.get_or_insert_default().collision_count =
                    Some(collisions.wrapping_add(1));
            }));
            return false;
        }
        if ctx.just_added_finalizer || confirm_need(ctx, plan) {
            plan.push([sync_sets::with_scaling_event(
                Step::create(&set),
                tree,
                &set,
                0,
                set.spec.replicas,
            )]);
        }
        let error = view.failure(Verb::Create, Kind::MachineSet).map(ToString::to_string);
        problem = error.filter(|error| !error.contains("because it is being terminated"));
    }
    if let Some(problem) = problem {
        let message = format!("Failed to create new machine set \"{}\": {problem}", set.name());
        plan.report(Event::warning(tree.deployment, "MachineSetCreateError", &message));
        input.create_error = Some(message);
    }
    false
}

/// A set with this template may exist under another name, and not be in the cache yet.
fn confirm_need(ctx: DeploymentContext<'_>, plan: &mut Plan) -> bool {
    let listed = ctx.view.live_list(ctx.selector.scope(Kind::MachineSet), plan).is_some();
    ctx.refresh_deployment(plan) && listed
}

/// A set that the deployment does not select would be released and made again, without end.
fn creation_blocker(ctx: DeploymentContext<'_>, set: &MachineSet) -> Option<String> {
    let ownerless = ctx.view.store.find::<MachineSet>(Index::Controller, "");
    let strays =
        ownerless.filter(|set| TemplateIdentity::of(&set.spec.template) == ctx.tree.identity);
    if ctx.lacks_target() {
        Some(in_place::NEEDS_TARGET.to_owned())
    } else if !ctx.selector.matches(set.labels()) {
        Some("spec.selector does not select the labels of spec.template".to_owned())
    } else if strays.count() >= MAX_STRAYS {
        Some("sets with this template keep leaving spec.selector".to_owned())
    } else {
        None
    }
}

fn build(tree: &DeploymentTree<'_>, hash: &str) -> MachineSet {
    let deployment = tree.deployment;
    let name = format!("{}-{}", deployment.name(), template::suffix(hash));
    let mut set = MachineSet::new(&name, MachineSetSpec::default());
    set.metadata.namespace = deployment.namespace();
    set.spec.selector.clone_from(&deployment.spec.selector);
    set.spec.template.clone_from(&deployment.spec.template);
    set.spec.template.metadata.labels.insert(label::TEMPLATE_HASH.to_owned(), hash.to_owned());
    set.metadata.labels = Some(set.spec.template.metadata.labels.clone());
    hash_label::select_by(&mut set, hash);
    set_controller_reference(&mut set, deployment);
    set.add_finalizer(finalizer::MANAGER);
    sync_sets::sync_from_deployment(&mut set, tree);
    sync_sets::resize(&mut set, sizes::initial(&tree.set_counts(), &tree.limits), &tree.limits);
    set
}
