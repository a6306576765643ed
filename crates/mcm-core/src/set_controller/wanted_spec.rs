//! The settings that a machine takes from its set's template without a rollout.

use mcm_api::keys::annotation;
use mcm_api::{ClassRef, Machine, MachineConfiguration, MachineSet, MachineSpec, duration};

use crate::domain::conditions::{self, update_reason};
use crate::domain::node_identity::node_of;
use crate::domain::readiness::{is_failed, is_live};
use crate::object::Meta;
use crate::store::{Store, deployment_name};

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

/// What a machine's spec should have of its set's template.
pub(super) struct WantedSpec<'a> {
    /// `None` leaves the class as it is, but for its kind.
    class: Option<&'a ClassRef>,
    class_kind: &'a str,
    source: &'a MachineSpec,
    configuration: MachineConfiguration,
}

impl<'a> WantedSpec<'a> {
    /// `None` if the machine has all of it, or cannot be read.
    pub(super) fn of(set: &'a MachineSet, machine: &'a Machine, store: &Store) -> Option<Self> {
        let (template, own) = (&set.spec.template.spec, &machine.spec);
        let has_old_class =
            own.class.name != template.class.name && was_moved_in_place(machine, set, store);
        let source = if is_live(machine) && !is_failed(machine) { template } else { own };
        let mut configuration = source.configuration.clone();
        let timeout = machine.annotation(annotation::EFFECTIVE_CREATION_TIMEOUT);
        if timeout.is_some_and(|timeout| duration::parse(timeout).is_ok()) {
            configuration.creation_timeout.clone_from(&own.configuration.creation_timeout);
        }
        let is_current = !has_old_class
            && own.class.kind == template.class.kind
            && own.node_template == source.node_template
            && own.configuration == configuration;
        let class = has_old_class.then_some(&template.class);
        (!is_current && store.decode_error(machine).is_none()).then_some(Self {
            class,
            class_kind: &template.class.kind,
            source,
            configuration,
        })
    }

    pub(super) fn put_on(self, machine: &mut Machine) {
        self.class.into_iter().for_each(|class| machine.spec.class.clone_from(class));
        self.class_kind.clone_into(&mut machine.spec.class.kind);
        machine.spec.node_template.clone_from(&self.source.node_template);
        if machine.spec.configuration != self.configuration {
            machine.spec.configuration = self.configuration;
        }
    }
}
