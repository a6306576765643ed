//! The mistakes in an object's annotations and labels, which the controllers report as Warnings.

use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::Snapshot;
use crate::domain::near_miss;
use crate::domain::node_identity::node_of;
use crate::domain::pool_settings::{HasTemplate, PoolTimeouts};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::warnings;
use crate::object::Meta;
use crate::set_controller::policy::invalid_values;
use crate::store::deployment_name;

impl Snapshot {
    pub(super) fn deployment_warnings(&self, deployment: &MachineDeployment) -> Vec<String> {
        let invalid = invalid_values(deployment, &self.set_settings);
        [invalid, self.idle_timeouts(deployment), near_miss::of(deployment, &self.store)].concat()
    }

    /// A deployment's set has copies of its keys, which would only repeat its warnings.
    pub(super) fn set_warnings(&self, set: &MachineSet) -> Vec<String> {
        if deployment_name(set).is_some() {
            return Vec::new();
        }
        [
            invalid_values(set, &self.set_settings),
            self.idle_timeouts(set),
            near_miss::of(set, &self.store),
        ]
        .concat()
    }

    fn idle_timeouts(&self, owner: &impl HasTemplate) -> Vec<String> {
        let flags = &self.machine_settings;
        let find = |key: &str| owner.setting(key).or_else(|| flags.pool_default(key));
        let own = owner.template().spec.configuration.node_conditions.as_deref();
        let named = PoolTimeouts::read(&find, flags.drain_timeout).health.unwrap_or_default();
        Vec::from_iter(named.idle_warning(own.unwrap_or(&flags.node_conditions)))
    }

    /// Includes those of the machine's Node.
    pub(super) fn machine_warnings(&self, machine: &Machine) -> Vec<String> {
        let node = node_of(&self.store, machine);
        let mut all = warnings::invalid_annotations(machine, node);
        // Those of a pool's settings are shown for the pool.
        if machine.controller().is_none() {
            let ctx = &ReconcileContext::new(self.view(), &self.machine_settings, machine);
            all.extend(warnings::invalid_settings(ctx));
            all.extend(ctx.limits.health_by_condition.idle_warning(ctx.limits.bad_conditions));
        }
        all.extend(near_miss::of(machine, &self.store));
        all
    }
}
