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

/// Tells whether the owner has our finalizer, and plans it if not.
///
/// A live list comes first, so that children that were made before their owner are adopted
/// rather than made again, however late their watch is.
pub(super) fn ensure_finalizer<O: Typed>(
    owner: &O,
    children: Scope,
    view: View<'_>,
    plan: &mut Plan,
) -> Flow {
    if owner.has_finalizer(finalizer::MANAGER) {
        return CONTINUE;
    }
    view.refresh_all(children, plan)?;
    plan.push(Step::edit(owner, |owner| owner.add_finalizer(finalizer::MANAGER)));
    STOP
}

/// Whether a deleted owner is to delete its children. If not, this plans what it does instead.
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
        // The watch's event will be older than the cache, and so wake nobody.
        None => {
            plan.requeue_at(after(view.now, seconds(1)));
            STOP
        }
    }
}

/// Whether an object that the owner would have adopted has no owner, as after an orphaning.
///
/// Gardener labels every Machine `force-deletion` before a teardown, which must not stop halfway.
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

/// Releases the children of a deleted owner, and lets the owner go after the last.
///
/// The garbage collector releases only the children that its own cache shows, and deletes the
/// others once the owner is gone. So this cannot be left to it.
fn orphan<O: Typed, C: Typed>(owner: &O, view: View<'_>, plan: &mut Plan) -> Flow {
    // The mark outlasts the garbage collector's finalizer, for a restart.
    plan.stop_for(Step::edit(owner, |it| it.set_annotation(annotation::ORPHANING, owner.id())))?;
    let children = children::<C, O>(owner, view.store);
    plan.stop_for(children.filter_map(|child| ownership::release(child, owner)))?;
    view.refresh_all(Scope::All(C::KIND), plan)?;
    plan.push(remove_finalizer(owner));
    STOP
}

/// Deletes the children of a deleted owner, and lets the owner go after the last.
///
/// `delete` must be conditional on the child's version: the garbage collector may have orphaned
/// the child a moment ago. A child for which it gives no step holds the owner until it has left.
pub(super) fn delete_children<O: Typed, C: Typed>(
    owner: &O,
    selector: Option<&ValidSelector<'_>>,
    children: &[&C],
    delete: impl Fn(&C) -> Option<Step>,
    view: View<'_>,
    plan: &mut Plan,
) {
    if children.is_empty() {
        if view.refresh_all(scope(selector, C::KIND), plan).is_continue() {
            plan.push(remove_finalizer(owner));
        }
    } else {
        let mut remaining = children.iter().filter(|child| !child.is_deleting()).peekable();
        if remaining.peek().is_some() && view.refresh(ObjectRef::of(owner), plan).is_continue() {
            plan.push(remaining.filter_map(|child| delete(child)));
        }
    }
}

fn remove_finalizer<O: Typed>(owner: &O) -> Option<Step> {
    Step::edit(owner, |owner| owner.remove_finalizer(finalizer::MANAGER))
}

fn scope(selector: Option<&ValidSelector<'_>>, kind: Kind) -> Scope {
    selector.map_or(Scope::All(kind), |selector| selector.scope(kind))
}
