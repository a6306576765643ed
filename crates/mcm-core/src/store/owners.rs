//! Follows controller references through the caches, in both directions.

use std::sync::Arc;

use mcm_api::MachineSet;

use super::{Index, Store};
use crate::object::{Meta, Typed};

pub(crate) fn children<'a, C: Typed + 'a, O: Typed>(
    owner: &O,
    store: &'a Store,
) -> impl Iterator<Item = &'a C> + use<'a, C, O> {
    store.find::<C>(Index::Controller, owner.id()).map(Arc::as_ref)
}

pub(crate) fn owner_of<'a, O: Typed, C: Typed>(child: &C, store: &'a Store) -> Option<&'a O> {
    let reference = child.controller()?;
    store.get::<O>(&reference.name).map(Arc::as_ref).filter(|owner| owner.id() == reference.uid)
}

/// The name of the set's deployment, whether or not the cache has that.
pub(crate) fn deployment_name(set: &MachineSet) -> Option<&str> {
    set.controller().filter(|owner| owner.kind == "MachineDeployment").map(|owner| &*owner.name)
}
