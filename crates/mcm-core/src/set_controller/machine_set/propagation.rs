//! Copies the settings that change without a rollout from a set's template to its machines.

use mcm_api::keys::annotation;
use mcm_api::{Machine, MachineSet, MachineSpec, duration};

use crate::domain::readiness::{is_failed, is_live};
use crate::object::Meta;
use crate::plan::Step;
use crate::store::Store;

pub(super) fn writes(set: &MachineSet, machines: &[&Machine], store: &Store) -> Vec<Step> {
    let readable = machines.iter().filter(|machine| store.decode_error(**machine).is_none());
    readable.filter_map(|machine| write(&set.spec.template.spec, machine)).collect()
}

fn write(template: &MachineSpec, machine: &Machine) -> Option<Step> {
    let own = &machine.spec;
    let source = if is_live(machine) && !is_failed(machine) { template } else { own };
    let mut configuration = source.configuration.clone();
    let timeout = machine.annotation(annotation::EFFECTIVE_CREATION_TIMEOUT);
    if timeout.is_some_and(|timeout| duration::parse(timeout).is_ok()) {
        configuration.creation_timeout.clone_from(&own.configuration.creation_timeout);
    }
    if own.class.kind == template.class.kind
        && own.node_template == source.node_template
        && own.configuration == configuration
    {
        return None;
    }
    Step::edit(machine, |machine| {
        machine.spec.class.kind.clone_from(&template.class.kind);
        machine.spec.node_template.clone_from(&source.node_template);
        if machine.spec.configuration != configuration {
            machine.spec.configuration = configuration;
        }
    })
}
