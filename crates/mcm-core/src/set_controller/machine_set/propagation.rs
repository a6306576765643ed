//! Copies the settings that change without a rollout from a set's template to its machines.

use mcm_api::keys::annotation;
use mcm_api::{Machine, MachineSet, duration};

use crate::domain::conditions::{self, update_reason};
use crate::domain::node_identity::node_of;
use crate::domain::readiness::{is_failed, is_live};
use crate::object::Meta;
use crate::plan::Step;
use crate::store::{Store, deployment_name};

pub(super) fn writes(set: &MachineSet, machines: &[&Machine], store: &Store) -> Vec<Step> {
    let readable = machines.iter().filter(|machine| store.decode_error(**machine).is_none());
    readable.filter_map(|machine| write(set, machine, store)).collect()
}

/// Whether an in-place update has moved the machine to this set. Earlier releases, and Gardener's
/// implementation before v0.63.1, left it with the old set's class. Any other machine keeps its
/// class, which may hold the only credentials that reach its VM.
fn was_moved_in_place(machine: &Machine, set: &MachineSet, store: &Store) -> bool {
    let Some(deployment) = deployment_name(set) else { return false };
    let on_node = node_of(store, machine).and_then(|node| update_reason(conditions::of(node)));
    // The conditions may be lost, but a machine is named after the set that created it.
    let creator = machine.name().rsplit_once('-').map(|(set, _)| set);
    let is_from_sibling = creator.is_some_and(|creator| {
        creator != set.name() && creator.rsplit_once('-').is_some_and(|it| it.0 == deployment)
    });
    is_from_sibling || on_node.or(update_reason(&machine.status_or_empty().conditions)).is_some()
}

fn write(set: &MachineSet, machine: &Machine, store: &Store) -> Option<Step> {
    let (template, own) = (&set.spec.template.spec, &machine.spec);
    let has_old_class =
        own.class.name != template.class.name && was_moved_in_place(machine, set, store);
    let source = if is_live(machine) && !is_failed(machine) { template } else { own };
    let mut configuration = source.configuration.clone();
    let timeout = machine.annotation(annotation::EFFECTIVE_CREATION_TIMEOUT);
    if timeout.is_some_and(|timeout| duration::parse(timeout).is_ok()) {
        configuration.creation_timeout.clone_from(&own.configuration.creation_timeout);
    }
    if !has_old_class
        && own.class.kind == template.class.kind
        && own.node_template == source.node_template
        && own.configuration == configuration
    {
        return None;
    }
    Step::edit(machine, |machine| {
        if has_old_class {
            machine.spec.class.clone_from(&template.class);
        }
        machine.spec.class.kind.clone_from(&template.class.kind);
        machine.spec.node_template.clone_from(&source.node_template);
        if machine.spec.configuration != configuration {
            machine.spec.configuration = configuration;
        }
    })
}
