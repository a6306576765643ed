//! Which deployment or set a retained machine has left, and so whose cap it counts against.

use std::sync::Arc;

use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineSet};
use sha2::{Digest, Sha256};

use crate::object::Meta;
use crate::store::{Index, Store, deployment_name};

const MAX_LABEL_VALUE: usize = 63;

/// The label value that stands for a deployment or set, whose name may be too long for one.
pub(crate) fn origin_named(name: &str) -> String {
    if name.len() <= MAX_LABEL_VALUE {
        return name.to_owned();
    }
    let digest = Sha256::digest(name);
    let suffix: String = digest.iter().take(5).map(|byte| format!("{byte:02x}")).collect();
    let prefix: String = name.chars().take(MAX_LABEL_VALUE - suffix.len() - 1).collect();
    format!("{prefix}-{suffix}")
}

pub(crate) fn origin_of_set(set: &MachineSet) -> String {
    origin_named(deployment_name(set).unwrap_or(set.name()))
}

/// The origin of a machine that is retained or about to be.
pub(crate) fn origin_of(machine: &Machine) -> Option<&str> {
    machine.label(label::RETAINED_FROM).or(machine.annotation(annotation::LEAVING_FOR_RETENTION))
}

pub(crate) fn retained_from<'a>(
    origin: &str,
    store: &'a Store,
) -> impl Iterator<Item = &'a Machine> + use<'a> {
    store.find::<Machine>(Index::RetainedFrom, origin).map(Arc::as_ref)
}

pub(crate) fn all_retained(store: &Store) -> impl Iterator<Item = &Machine> {
    store.find::<Machine>(Index::Retained, "").map(Arc::as_ref)
}
