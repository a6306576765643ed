//! The finalizer of a set or deployment, and the deletion of its children.

use mcm_api::keys::finalizer;

use super::ownership::Selection;
use crate::engine::View;
use crate::meta::Meta;
use crate::object::{Kind, ObjectRef, Typed};
use crate::plan::{Plan, Step};
use crate::request::Scope;

/// Tells whether the owner has our finalizer, and plans it if not.
///
/// A live list comes first, so that children that were made before their owner are adopted
/// rather than made again, however late their watch is.
pub(super) fn ensure_finalizer<O: Typed>(
    owner: &O,
    children: Scope,
    view: View<'_>,
    plan: &mut Plan,
) -> bool {
    let held = owner.has_finalizer(finalizer::MANAGER);
    if !held && view.list(children, plan).is_some() {
        plan.push(Step::edit(owner, |owner| owner.add_finalizer(finalizer::MANAGER)));
    }
    held
}

/// Deletes the children of a deleted owner, and lets the owner go after the last.
///
/// `delete` must be conditional on the child's version: the garbage collector may have orphaned
/// the child a moment ago. A child for which it gives no step holds the owner until it has left.
pub(super) fn plan<O: Typed, C: Typed>(
    owner: &O,
    selection: Option<&Selection<'_>>,
    children: &[&C],
    delete: impl Fn(&C) -> Option<Step>,
    view: View<'_>,
    plan: &mut Plan,
) {
    let let_go = || Step::edit(owner, |owner| owner.remove_finalizer(finalizer::MANAGER));
    if owner.has_finalizer(finalizer::ORPHAN) {
        plan.push(let_go());
    } else if children.is_empty() {
        if view.list(scope(selection, C::KIND), plan).is_some() {
            plan.push(let_go());
        }
    } else {
        let mut remaining = children.iter().filter(|child| !child.is_deleting()).peekable();
        if remaining.peek().is_some() && view.confirm(ObjectRef::of(owner), plan) {
            plan.push(remaining.filter_map(|child| delete(child)));
        }
    }
}

fn scope(selection: Option<&Selection<'_>>, kind: Kind) -> Scope {
    selection.map_or(Scope::All(kind), |selection| selection.scope(kind))
}
