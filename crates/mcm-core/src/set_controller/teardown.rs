//! The finalizer of a set or deployment, and the deletion or release of its children.

use std::sync::Arc;

use kube::ResourceExt;
use mcm_api::keys::{annotation, finalizer, label};

use super::ownership::{self, ValidSelector};
use crate::engine::View;
use crate::object::time::{after, seconds};
use crate::object::{Kind, Meta, ObjectRef, Scope, Typed};
use crate::plan::{CONTINUE, Flow, Plan, STOP, Step};
use crate::store::{Cascade, Index, children};

/// Adds our finalizer, and stops the reconcile until the owner has it.
///
/// A live list comes first, so that children that were created before their owner are adopted
/// rather than created again, however far their cache lags. `also` makes further changes in the same
/// write.
pub(super) fn ensure_finalizer<O: Typed>(
    owner: &O,
    children: Scope,
    also: impl FnOnce(&mut O),
    view: View<'_>,
    plan: &mut Plan,
) -> Flow {
    if owner.has_finalizer(finalizer::MANAGER) {
        return CONTINUE;
    }
    view.refresh_all(children, plan)?;
    plan.push(Step::edit(owner, |owner| {
        owner.add_finalizer(finalizer::MANAGER);
        also(owner);
    }));
    STOP
}

/// Continues only if the deletion of the owner cascades to its children. Otherwise it orphans them,
/// or waits until the propagation policy is known.
pub(super) fn check_cascade<O: Typed, C: Typed>(
    owner: &O,
    selector: Option<&ValidSelector<'_>>,
    view: View<'_>,
    plan: &mut Plan,
) -> Flow {
    if !owner.has_finalizer(finalizer::MANAGER) {
        return STOP;
    }
    match view.store.cascade(owner) {
        Some(Cascade::Delete) => CONTINUE,
        Some(Cascade::Orphan) => orphan::<O, C>(owner, view, plan),
        Some(Cascade::Unseen) if has_released_child::<O, C>(owner, selector, view) => {
            orphan::<O, C>(owner, view, plan)
        }
        Some(Cascade::Unseen) if children::<C, O>(owner, view.store).all(Meta::is_deleting) => {
            CONTINUE
        }
        Some(Cascade::Unseen) => view.refresh_all(scope(selector, C::KIND), plan),
        // Only the watch can show the policy. Its event will be older than the cache and enqueue
        // nothing, so poll.
        None => {
            plan.requeue_at(after(view.now, seconds(1)));
            STOP
        }
    }
}

/// Whether an object that the owner selects has no controller, which suggests an orphaning.
///
/// One labelled `force-deletion` does not count: Gardener labels every Machine so before it deletes
/// a cluster, and that must not stop halfway.
fn has_released_child<O: Typed, C: Typed>(
    owner: &O,
    selector: Option<&ValidSelector<'_>>,
    view: View<'_>,
) -> bool {
    let Some(selector) = selector else { return false };
    view.store.find::<C>(Index::Controller, "").map(Arc::as_ref).any(|child| {
        selector.matches(child.labels())
            && Some(child.created()) <= owner.deleted()
            && child.label(label::RETAINED_FROM).is_none()
            && child.label(label::FORCE_DELETION) != Some("True")
    })
}

/// Releases the children of a deleted owner, and then removes its finalizer.
///
/// This cannot be left to the garbage collector, which releases only the children that its own
/// cache shows, and deletes the others once the owner is gone.
fn orphan<O: Typed, C: Typed>(owner: &O, view: View<'_>, plan: &mut Plan) -> Flow {
    // The annotation outlasts the `orphan` finalizer, so a restart still knows the policy.
    plan.stop_for(Step::edit(owner, |it| it.set_annotation(annotation::ORPHANING, owner.id())))?;
    let children = children::<C, O>(owner, view.store);
    plan.stop_for(children.filter_map(|child| ownership::release(child, owner)))?;
    view.refresh_all(Scope::All(C::KIND), plan)?;
    plan.push(remove_finalizer(owner));
    STOP
}

/// Which children a deleted owner still has.
pub(super) struct ChildrenLeft {
    pub(super) any: bool,
    pub(super) any_undeleted: bool,
}

/// Deletes the children of a deleted owner, and removes its finalizer once they are gone.
///
/// Each deletion must have the child's resource version as a precondition: the garbage collector
/// may have orphaned the child a moment ago. A child that gets none blocks the owner's deletion
/// until it has been released.
pub(super) fn delete_children<O: Typed, C: Typed>(
    owner: &O,
    selector: Option<&ValidSelector<'_>>,
    left: ChildrenLeft,
    deletions: impl Iterator<Item = Step>,
    view: View<'_>,
    plan: &mut Plan,
) {
    if !left.any && view.refresh_all(scope(selector, C::KIND), plan).is_continue() {
        plan.push(remove_finalizer(owner));
    } else if left.any_undeleted && view.refresh(ObjectRef::of(owner), plan).is_continue() {
        plan.push(deletions);
    }
}

fn remove_finalizer<O: Typed>(owner: &O) -> Option<Step> {
    Step::edit(owner, |owner| owner.remove_finalizer(finalizer::MANAGER))
}

fn scope(selector: Option<&ValidSelector<'_>>, kind: Kind) -> Scope {
    selector.map_or(Scope::All(kind), |selector| selector.scope(kind))
}
