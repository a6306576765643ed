//! The mistakes in an object's annotations and labels, which the controllers report as Warnings.

use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::Snapshot;
use crate::domain::near_miss;
use crate::set_controller::policy::invalid_values;
use crate::store::deployment_name;

impl Snapshot {
    pub(super) fn deployment_warnings(&self, deployment: &MachineDeployment) -> Vec<String> {
        let invalid = invalid_values(deployment, &self.set_settings);
        [invalid, near_miss::of(deployment, &self.store)].concat()
    }

    /// A deployment's set has copies of its keys, which would only repeat its warnings.
    pub(super) fn set_warnings(&self, set: &MachineSet) -> Vec<String> {
        if deployment_name(set).is_some() {
            return Vec::new();
        }
        [invalid_values(set, &self.set_settings), near_miss::of(set, &self.store)].concat()
    }

    /// Includes those of the machine's Node.
    pub(super) fn machine_warnings(&self, machine: &Machine) -> Vec<String> {
        near_miss::of(machine, &self.store)
    }
}
