//! Creates the new set: the one that has the deployment's current template.

use kube::ResourceExt;
use mcm_api::keys::{finalizer, label};
use mcm_api::{MachineSet, MachineSetSpec};

use super::status::DeploymentStatusInput;
use super::tree::DeploymentTree;
use super::{DeploymentContext, hash_label, in_place, sizes, sync_sets};
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, Event, Flow, Plan, Step, Verb, stop_if, together};
use crate::set_controller::ownership::set_controller_reference;
use crate::set_controller::rollout_record::RolloutRecord;
use crate::set_controller::strategy::UpdateMethod;
use crate::set_controller::template::{self, TemplateIdentity};
use crate::store::Index;

/// With this many ownerless sets of its template, a deployment creates no more.
const MAX_STRAYS: usize = 3;

/// Creates the new set if there is none, unless the deployment is paused.
pub(super) fn ensure(
    ctx: DeploymentContext<'_>,
    input: &mut DeploymentStatusInput,
    plan: &mut Plan,
) -> Flow {
    let tree = ctx.tree;
    let wants_machines = tree.limits.replicas > 0;
    if tree.is_paused() {
        return CONTINUE;
    }
    if tree.new_set().is_some() {
        let is_stuck = ctx.lacks_target() && tree.has_old_machines() && wants_machines;
        return if is_stuck { ctx.stop_as_invalid(in_place::NEEDS_TARGET, plan) } else { CONTINUE };
    }
    let hash = tree.identity.hash(collisions(tree));
    let set = build(ctx, &hash);
    let blocker = creation_blocker(ctx, &set);
    let has_machines = tree.sets.iter().any(|old| old.is_active() || old.counts.footprint > 0);
    // Under `Recreate`, a later stage has to empty the old sets first. Only a rollout that has a
    // record to store gets its set, still empty, before that.
    let awaits_old_sets = tree.limits.method == UpdateMethod::Recreate && has_machines;
    if blocker.is_none() && awaits_old_sets && ctx.pacing.record.is_none() {
        return CONTINUE;
    }
    if let Some(problem) = blocker.or_else(|| create(ctx, &set, &hash, plan)) {
        let message = format!("Failed to create new machine set \"{}\": {problem}", set.name());
        plan.report(Event::warning(tree.deployment, "MachineSetCreateError", &message));
        input.create_error = Some(message);
    }
    // Scaling to zero does not wait for the new set.
    stop_if(wants_machines)
}

fn collisions(tree: &DeploymentTree<'_>) -> i32 {
    tree.deployment.status_or_empty().collision_count.unwrap_or(0)
}

/// Plans the creation or, if the name or hash is taken, a higher collision count for another hash.
/// Returns the error of an earlier attempt.
fn create(
    ctx: DeploymentContext<'_>,
    set: &MachineSet,
    hash: &str,
    plan: &mut Plan,
) -> Option<String> {
    let DeploymentContext { tree, view, .. } = ctx;
    let mut hashes = tree.sets.iter().filter_map(|child| hash_label::of(child.set));
    if view.store.get::<MachineSet>(set.name()).is_some() || hashes.any(|h| h == hash) {
        let count = Some(collisions(tree).wrapping_add(1));
        plan.push(Step::edit_status(tree.deployment, |deployment| {
            deployment.status.get_or_insert_default().collision_count = count;
        }));
        return None;
    }
    if ctx.has_fresh_reads || refresh_sets(ctx, plan).is_continue() {
        let step = Step::create(set);
        plan.push([sync_sets::with_scaling_event(step, tree, set, 0, set.spec.replicas)]);
    }
    let error = view.failure(Verb::Create, Kind::MachineSet).map(ToString::to_string);
    error.filter(|error| !error.contains("because it is being terminated"))
}

/// Live reads first: a set with this template may exist under another name, and not be cached yet.
fn refresh_sets(ctx: DeploymentContext<'_>, plan: &mut Plan) -> Flow {
    let sets = ctx.selector.scope(Kind::MachineSet);
    together([ctx.view.refresh_all(sets, plan), ctx.refresh_deployment(plan)])
}

/// Why the set must not be created. One that the deployment does not select would be released and
/// created again, without end.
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

fn build(ctx: DeploymentContext<'_>, hash: &str) -> MachineSet {
    let DeploymentContext { tree, pacing, .. } = ctx;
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
    let size = sizes::initial(&tree.set_counts(), &tree.limits, pacing.bounds);
    sync_sets::resize(&mut set, size, &tree.limits);
    RolloutRecord::put_on(pacing.record.as_ref(), &mut set);
    set
}
