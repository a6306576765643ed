//! Finds the labels and annotations that are nearly ours, and so do not do what their writer meant.
//!
//! This file knows where keys are, and `spelling` knows which key was meant. A slip in a template
//! is reported for the deployment or set, and not again for each Machine and Node that inherits it.

mod spelling;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use kube::ResourceExt;
use mcm_api::keys::annotation::{
    DO_NOT_DISRUPT, LAST_APPLIED_TEMPLATE, REPLACE, REVISION, ROLLOUT_CANARY,
};
use mcm_api::keys::{self, KeyForm, KeyInfo, KeyPlace, KeyWriter};
use mcm_api::{Machine, MachineDeployment, MachineSet, NodeTemplate, StrategyType, TemplateMeta};

use super::node_identity;
use super::planned_request::is_false;
use super::pool_settings::{HasTemplate, is_off};
use super::workload::full_name;
use crate::object::{Meta, Node, Pod, Typed};
use crate::plan::{Event, Plan};
use crate::store::{Store, deployment_name, owner_of};

/// Each finding is an Event, and an object can have thousands of keys.
pub(crate) const MAX_FINDINGS: usize = 16;

/// One message for each slip on a cached object. A deployment's include those of its templates, and
/// a Machine's those of its Node. A set of a deployment has only copies, and so has none.
pub(crate) fn of<K: Typed>(object: &K, store: &Store) -> Vec<String> {
    let Some(object) = store.object(K::KIND, object.name()) else { return Vec::new() };
    if let Some(deployment) = object.get::<MachineDeployment>() {
        of_deployment(deployment)
    } else if let Some(set) = object.get::<MachineSet>() {
        of_set(set)
    } else if let Some(machine) = object.get::<Machine>() {
        of_machine(machine, node_identity::node_of(store, machine), store)
    } else {
        Vec::new()
    }
}

pub(crate) fn report<K: Typed>(object: &K, findings: Vec<String>, plan: &mut Plan) {
    findings.into_iter().for_each(|it| plan.report(Event::warning(object, "DoubtfulKey", it)));
}

fn of_deployment(deployment: &MachineDeployment) -> Vec<String> {
    let mut findings = of_pool(deployment, &[KeyPlace::Deployment]);
    let has_canary = deployment
        .setting(ROLLOUT_CANARY)
        .is_some_and(|it| !is_off(it) && !matches!(it, "0" | "0%"));
    if has_canary && deployment.spec.strategy.type_ == StrategyType::Recreate {
        findings.push(format!(
            "{ROLLOUT_CANARY} has no effect under the strategy Recreate, which removes all old \
             machines first"
        ));
    }
    findings
}

fn of_set(set: &MachineSet) -> Vec<String> {
    match (deployment_name(set), set.annotation(REVISION)) {
        (Some(_), _) => Vec::new(),
        // It has had a deployment, as before a migration, and keeps the copies of its annotations.
        (None, Some(_)) => of_pool(set, &[KeyPlace::Set, KeyPlace::Deployment]),
        (None, None) => of_pool(set, &[KeyPlace::Set]),
    }
}

fn of_pool(owner: &impl HasTemplate, places: &'static [KeyPlace]) -> Vec<String> {
    let template = owner.template();
    let mut findings = Vec::new();
    // Manifests commonly repeat the template's labels, and a deployment does so for its sets.
    let own = entries(owner.labels(), owner.annotations())
        .filter(|it| it.form == KeyForm::Annotation || !it.is_in(&template.metadata));
    KeySite { name: "", places, is_template: false }.check(own, &mut findings);
    KeySite::TEMPLATE.check(entries_of(&template.metadata), &mut findings);
    KeySite::NODE_TEMPLATE.check(entries_of(&template.spec.node_template.metadata), &mut findings);
    findings
}

/// Like [`of`], for a caller that has looked the Node up.
pub(crate) fn of_machine(machine: &Machine, node: Option<&Node>, store: &Store) -> Vec<String> {
    let mut findings = Vec::new();
    let template = owner_of::<MachineSet, _>(machine, store).map(|it| &it.spec.template.metadata);
    let own = entries(machine.labels(), machine.annotations());
    KeySite::MACHINE.check(own.filter(|it| !template.is_some_and(|t| it.is_in(t))), &mut findings);

    let node_template = &machine.spec.node_template.metadata;
    if machine.controller().is_none() {
        KeySite::NODE_TEMPLATE.check(entries_of(node_template), &mut findings);
    }
    let Some(node) = node else { return findings };
    let own = || {
        entries_in(node.labels().iter(), node.annotations().iter())
            .filter(|it| !it.is_in(node_template))
    };
    if own().any(|entry| KeySite::NODE.finding(entry).is_some()) {
        // A key that has just left the template stays on the Node until the next sync.
        let record = node.annotation(LAST_APPLIED_TEMPLATE).unwrap_or_default();
        let applied: NodeTemplate = serde_json::from_str(record).unwrap_or_default();
        KeySite::NODE.check(own().filter(|it| !it.is_in(&applied.metadata)), &mut findings);
    }
    findings
}

/// The slips on a pod, which are looked for only when a drain meets it.
pub(crate) fn of_pod(pod: &Pod) -> Vec<String> {
    let (name, mut findings) = (format!(" on pod {}", full_name(pod)), Vec::new());
    let site = KeySite { name: &name, places: &[KeyPlace::Pod], is_template: false };
    site.check(entries(pod.labels(), pod.annotations()), &mut findings);
    findings
}

/// One label or annotation of an object.
#[derive(Clone, Copy)]
struct MetadataEntry<'a> {
    form: KeyForm,
    key: &'a str,
    value: &'a str,
}

impl MetadataEntry<'_> {
    fn is_in(self, template: &TemplateMeta) -> bool {
        let map = match self.form {
            KeyForm::Label => &template.labels,
            KeyForm::Annotation => &template.annotations,
        };
        map.get(self.key).is_some_and(|value| value == self.value)
    }
}

fn entries<'a>(
    labels: &'a BTreeMap<String, String>,
    annotations: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = MetadataEntry<'a>> {
    let pairs =
        |map: &'a BTreeMap<String, String>| map.iter().map(|(key, value)| (&**key, &**value));
    entries_in(pairs(labels), pairs(annotations))
}

fn entries_in<'a, Pairs: Iterator<Item = (&'a str, &'a str)>>(
    labels: Pairs,
    annotations: Pairs,
) -> impl Iterator<Item = MetadataEntry<'a>> {
    let maps = [(KeyForm::Label, labels), (KeyForm::Annotation, annotations)].into_iter();
    maps.flat_map(|(form, map)| map.map(move |(key, value)| MetadataEntry { form, key, value }))
}

fn entries_of(template: &TemplateMeta) -> impl Iterator<Item = MetadataEntry<'_>> {
    entries(&template.labels, &template.annotations)
}

/// One piece of metadata that holds keys.
#[derive(Clone, Copy)]
struct KeySite<'n> {
    /// Follows the key in a message.
    name: &'n str,
    /// The keys of these places work here.
    places: &'static [KeyPlace],
    is_template: bool,
}

impl KeySite<'_> {
    const MACHINE: Self = Self { name: "", places: &[KeyPlace::Machine], is_template: false };
    const NODE: Self = Self { name: " on the Node", places: &[KeyPlace::Node], is_template: false };
    const TEMPLATE: Self =
        Self { name: " in spec.template.metadata", is_template: true, ..Self::MACHINE };
    const NODE_TEMPLATE: Self = Self {
        name: " in the node template",
        places: &[KeyPlace::NodeTemplate, KeyPlace::Node],
        is_template: true,
    };

    fn check<'a>(self, entries: impl Iterator<Item = MetadataEntry<'a>>, found: &mut Vec<String>) {
        let room = MAX_FINDINGS.saturating_sub(found.len());
        found.extend(entries.filter_map(|entry| self.finding(entry)).take(room));
    }

    fn serves(self, info: &KeyInfo) -> bool {
        // Each successor would inherit the request, so it is ignored in a template.
        !(self.is_template && info.key == REPLACE)
            && info.places.iter().any(|place| self.places.contains(place))
    }

    fn finding(self, entry: MetadataEntry<'_>) -> Option<String> {
        let meant = match keys::all().find(|info| info.matches(entry.key)) {
            Some(info) if info.form == entry.form && self.serves(info) => {
                return self.doubtful_value(entry);
            }
            Some(info) if info.key == REPLACE && is_false(entry.value) => return None,
            Some(info) if info.writer == KeyWriter::Person => info,
            // Stored state does no harm elsewhere, but `replaces` on a Node was meant as `replace`.
            Some(info) if info.writer == KeyWriter::Controller => {
                spelling::meant_by(entry.key, entry.form).filter(|it| self.serves(it))?
            }
            Some(_) => return None,
            None => spelling::meant_by(entry.key, entry.form)?,
        };
        // Words such as `drain` on a Node, or `replace` on a pod, are likely someone else's.
        let is_of_pods = [self.places, meant.places].contains(&[KeyPlace::Pod].as_slice());
        if is_of_pods && !self.serves(meant) && !entry.key.contains(['/', '.']) {
            return None;
        }
        let place = if self.serves(meant) { String::new() } else { right_places(meant) };
        Some(format!(
            "The {} {}{} has no effect. Did you mean the {} {}{place}?",
            entry.form.noun(),
            entry.key,
            self.name,
            meant.form.noun(),
            meant.pattern(),
        ))
    }

    fn doubtful_value(self, MetadataEntry { key, value, .. }: MetadataEntry<'_>) -> Option<String> {
        if key != DO_NOT_DISRUPT || is_false(value) || value.trim().eq_ignore_ascii_case("true") {
            return None;
        }
        let (shown, site): (String, _) = (value.chars().take(64).collect(), self.name);
        Some(format!(
            "{key}{site} is {shown:?}, and is read as true. Valid values are true and false"
        ))
    }
}

/// Such as " on a deployment or in its node template".
fn right_places(info: &KeyInfo) -> String {
    // A set is left out: nearly all have a deployment, which overwrites their settings.
    let places = info.places.iter().filter_map(|place| match place {
        KeyPlace::Set => None,
        KeyPlace::NodeTemplate => Some(" in its node template".to_owned()),
        _ => Some(format!(" on a {}", place.noun())),
    });
    places.collect::<Vec<_>>().join(" or")
}
