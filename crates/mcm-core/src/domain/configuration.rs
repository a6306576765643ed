//! Validates the durations in the spec of a Machine or a template.

use jiff::SignedDuration;
use mcm_api::{Machine, MachineSpec};

use crate::object::time::minutes;
use crate::store::Store;

/// The default of `--machine-creation-timeout`. The machineset controller cannot see that flag.
pub(crate) const DEFAULT_CREATION_TIMEOUT: SignedDuration = minutes(20);

/// Names the first duration that cannot be read, relative to the spec.
pub(crate) fn invalid_duration(spec: &MachineSpec) -> Option<String> {
    let own = &spec.configuration;
    let durations = [
        ("creationTimeout", &own.creation_timeout),
        ("healthTimeout", &own.health_timeout),
        ("drainTimeout", &own.drain_timeout),
        ("inPlaceUpdateTimeout", &own.in_place_update_timeout),
        ("machinePreserveTimeout", &own.machine_preserve_timeout),
    ];
    durations
        .into_iter()
        .find_map(|(name, field)| Some(format!("{name}: {}", field.as_ref()?.value().err()?)))
}

/// Removes unreadable durations before a driver call. A driver in Go cannot decode a Machine that
/// has one, and so could never delete its VM.
pub(crate) fn remove_invalid_durations(spec: &mut MachineSpec) {
    let own = &mut spec.configuration;
    for field in [
        &mut own.creation_timeout,
        &mut own.health_timeout,
        &mut own.drain_timeout,
        &mut own.in_place_update_timeout,
        &mut own.machine_preserve_timeout,
    ] {
        field.take_if(|duration| duration.value().is_err());
    }
}

/// Names the first field of the spec whose value cannot be used.
pub(crate) fn invalid_field(machine: &Machine) -> Option<String> {
    invalid_duration(&machine.spec).map(|problem| format!("spec.{problem}"))
}

pub(crate) fn is_valid(machine: &Machine, store: &Store) -> bool {
    store.decode_error(machine).is_none() && invalid_field(machine).is_none()
}
