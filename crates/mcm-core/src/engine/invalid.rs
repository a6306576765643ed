//! Counts the objects that a reconcile has found invalid.
//!
//! The count follows the Warning Events whose reason begins with `Invalid`. A reconcile reports
//! those for as long as the fault lasts, so no check has to be repeated for a scrape.

use std::collections::{BTreeMap, BTreeSet};

use mcm_api::keys::label;
use mcm_api::{Machine, MachineSet};

use super::Key;
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{Metric, Notice, Plan, Sample};
use crate::store::{Store, deployment_name};

pub(crate) static INVALID_OBJECTS: Metric = Metric::gauge(
    "mcm_invalid_objects",
    "Objects of a pool that have an invalid spec or annotation, by the reason of their Warning Event.",
    &["machine_deployment", "kind", "reason"],
);

#[derive(Default)]
pub(super) struct InvalidObjects(BTreeMap<Key, BTreeSet<(ObjectRef, &'static str)>>);

impl InvalidObjects {
    /// Must see the plan before repeated Events are taken out of it.
    pub(super) fn record(&mut self, key: &Key, plan: &Plan) {
        let found = plan.notices.iter().filter_map(|notice| match notice {
            Notice::Event(event) if event.warning && event.reason.starts_with("Invalid") => {
                Some((event.object.clone(), event.reason))
            }
            _ => None,
        });
        let found: BTreeSet<_> = found.collect();
        if !found.is_empty() {
            self.0.insert(key.clone(), found);
        } else if plan.steps.is_empty() {
            // A plan with steps may have stopped before the stage that warns.
            self.0.remove(key);
        }
    }

    pub(super) fn samples(&self, store: &Store) -> Vec<Sample> {
        let mut counts = BTreeMap::<_, u32>::new();
        for (object, reason) in self.0.values().flatten() {
            if let Some(pool) = pool_of(object, store) {
                *counts.entry((pool, object.kind, *reason)).or_default() += 1;
            }
        }
        let sample = |((pool, kind, reason), count): ((&str, Kind, &str), u32)| {
            INVALID_OBJECTS.sample(&[pool, &kind.resource().kind, reason], count)
        };
        counts.into_iter().map(sample).collect()
    }
}

/// `None` if the object is gone.
fn pool_of<'a>(object: &ObjectRef, store: &'a Store) -> Option<&'a str> {
    let name = &object.name;
    match object.kind {
        Kind::Machine => Some(store.get::<Machine>(name)?.label(label::GROUP).unwrap_or_default()),
        Kind::MachineSet => {
            store.get::<MachineSet>(name).map(|set| deployment_name(set).unwrap_or(set.name()))
        }
        kind => store.object(kind, name).map(|object| object.name()),
    }
}
