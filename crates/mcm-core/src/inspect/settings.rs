//! A deployment's settings that are in force, each with its source.

use jiff::SignedDuration;
use mcm_api::MachineDeployment;
use mcm_api::keys::annotation::{
    DISABLE_HOLDS, MAINTENANCE_APPLIES_TO, MAINTENANCE_WINDOW, MAX_CONCURRENT_REPLACEMENTS,
    MAX_RETAINED_MACHINES, RECLAIM_POLICY, ROLLOUT_MAX_FAILURES, ROLLOUT_SOAK,
};
use serde::Serialize;

use super::Snapshot;
use crate::domain::pool_settings::{
    DisruptionSettings, SettingOrigin, TEMPLATE_KEYS, is_off, values,
};
use crate::machine_controller::MachineSettings;
use crate::object::Meta;
use crate::set_controller::{SetSettings, policy};

/// No valid value is longer, and an annotation can fill many screens.
const MAX_VALUE_CHARACTERS: usize = 1024;

/// One setting of a deployment.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SettingInForce {
    /// The key of its annotation.
    pub key: &'static str,
    /// The value as it was written, even if it is invalid.
    pub value: String,
    pub source: SettingOrigin,
}

impl Snapshot {
    /// Leaves out the settings that are not given and have no effect.
    pub(super) fn settings_of(&self, deployment: &MachineDeployment) -> Vec<SettingInForce> {
        let parsed = DisruptionSettings::of(deployment, &self.set_settings.disruption);
        let in_force = |key: &'static str| {
            let (value, source) = match self.given(deployment, key) {
                Some((value, source)) => {
                    (value.chars().take(MAX_VALUE_CHARACTERS).collect(), source)
                }
                None => self.fallback(deployment, &parsed, key)?,
            };
            Some(SettingInForce { key, value, source })
        };
        policy::keys().filter_map(in_force).collect()
    }

    fn given<'a>(
        &'a self,
        deployment: &'a MachineDeployment,
        key: &str,
    ) -> Option<(&'a str, SettingOrigin)> {
        if !TEMPLATE_KEYS.contains(&key) {
            return Some((deployment.annotation(key)?, SettingOrigin::Annotation));
        }
        self.set_settings.disruption.find(deployment, key)
    }

    /// A Lease does not say which flags were given, so one with the default value counts as absent.
    fn fallback(
        &self,
        deployment: &MachineDeployment,
        parsed: &DisruptionSettings,
        key: &str,
    ) -> Option<(String, SettingOrigin)> {
        let of_flags = |machine: &MachineSettings, set: &SetSettings| match key {
            MAX_CONCURRENT_REPLACEMENTS => Some(machine.max_concurrent_replacements.to_string()),
            RECLAIM_POLICY => Some(format!("{:?}", set.reclaim_policy)),
            MAX_RETAINED_MACHINES => Some(set.max_retained_machines.to_string()),
            _ => None,
        };
        if let Some(value) = of_flags(&self.machine_settings, &self.set_settings) {
            let default = of_flags(&MachineSettings::default(), &SetSettings::default());
            let is_default = default.as_ref() == Some(&value);
            return Some((
                value,
                if is_default { SettingOrigin::Default } else { SettingOrigin::Flag },
            ));
        }
        if let Some(value) = self.machine_settings.pool_default(key).filter(|it| !is_off(it)) {
            return Some((value.to_owned(), SettingOrigin::Flag));
        }
        let window = self.given(deployment, MAINTENANCE_WINDOW).filter(|(it, _)| !is_off(it));
        let value = match key {
            DISABLE_HOLDS => "false".to_owned(),
            MAINTENANCE_APPLIES_TO if window.is_some() => "age".to_owned(),
            ROLLOUT_SOAK if parsed.canary.is_some() => {
                humantime::format_duration(parsed.soak.unsigned_abs()).to_string()
            }
            ROLLOUT_MAX_FAILURES => parsed.max_failures?.to_string(),
            _ => return None,
        };
        Some((value, SettingOrigin::Default))
    }
}

/// Reads a duration as those of the settings are read.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    values::duration(text)
}
