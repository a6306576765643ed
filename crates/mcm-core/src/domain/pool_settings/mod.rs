//! The settings of one pool: where each is read from, and what those of planned disruption mean.
//!
//! A Gardener user cannot edit a deployment, but the annotations of their worker pool arrive in its
//! node template. So a setting is the deployment's annotation, or else its node template's, or else
//! the flag of the same name.

mod timeouts;
pub(crate) mod values;
pub(crate) mod window;

use std::collections::BTreeMap;

use jiff::SignedDuration;
use mcm_api::keys::annotation::{
    DISABLE_HOLDS, DISRUPTION_GROUP, HEALTH_TIMEOUTS, LOAD_BALANCER_DRAIN, MAINTENANCE_APPLIES_TO,
    MAINTENANCE_WINDOW, MAX_AGE, MAX_CONCURRENT_REPLACEMENTS, REPLACE_ON, ROLLOUT_CANARY,
    ROLLOUT_MAX_FAILURES, ROLLOUT_SOAK, SUSPEND_UNTIL,
};
use mcm_api::{MachineDeployment, MachineSet, MachineTemplate};
use serde::{Deserialize, Serialize};

pub(crate) use self::timeouts::{ConditionTimeouts, PoolTimeouts, of_machine};
pub(crate) use self::values::{CanarySize, NodeSignal, PlannedCause, suspension_end};
use self::window::MaintenanceWindows;
use crate::object::Meta;
use crate::object::time::minutes;

/// The settings that a node template can carry. Retention is not among them, because whoever can
/// reach only the node template could not delete a retained Machine.
pub(crate) const TEMPLATE_KEYS: [&str; 13] = [
    MAX_CONCURRENT_REPLACEMENTS,
    DISABLE_HOLDS,
    MAX_AGE,
    REPLACE_ON,
    MAINTENANCE_WINDOW,
    MAINTENANCE_APPLIES_TO,
    SUSPEND_UNTIL,
    DISRUPTION_GROUP,
    ROLLOUT_CANARY,
    ROLLOUT_SOAK,
    ROLLOUT_MAX_FAILURES,
    HEALTH_TIMEOUTS,
    LOAD_BALANCER_DRAIN,
];

const DEFAULT_SOAK: SignedDuration = minutes(10);
/// Switches a setting off, so that one deployment can opt out of a flag.
pub(crate) const OFF: &str = "none";

/// Where the value of a setting comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum SettingOrigin {
    Annotation,
    #[strum(serialize = "node template")]
    NodeTemplate,
    Flag,
    Default,
}

/// A deployment, or a set with its copy of the deployment's settings.
pub(crate) trait HasTemplate: Meta {
    fn template(&self) -> &MachineTemplate;

    fn node_annotation(&self, key: &str) -> Option<&str> {
        self.template().spec.node_template.metadata.annotations.get(key).map(String::as_str)
    }

    /// The value of one of [`TEMPLATE_KEYS`], unless it is left to the flag.
    fn setting(&self, key: &str) -> Option<&str> {
        self.annotation(key).or_else(|| self.node_annotation(key)).map(str::trim)
    }
}

impl HasTemplate for MachineDeployment {
    fn template(&self) -> &MachineTemplate {
        &self.spec.template
    }
}

impl HasTemplate for MachineSet {
    fn template(&self) -> &MachineTemplate {
        &self.spec.template
    }
}

/// What the flags say about planned disruption.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DisruptionDefaults {
    /// By annotation key: the value for deployments that have none of their own.
    pub values: BTreeMap<String, String>,
    /// A shorter `max-age` is invalid.
    pub shortest_max_age: SignedDuration,
}

impl Default for DisruptionDefaults {
    fn default() -> Self {
        Self { values: BTreeMap::new(), shortest_max_age: minutes(60) }
    }
}

impl DisruptionDefaults {
    /// The annotation key of each invalid value, with what is wrong with it.
    pub fn problems(&self) -> Vec<(&'static str, String)> {
        let settings = DisruptionSettings::of(&MachineDeployment::default(), self);
        settings.invalid.into_iter().map(|it| (it.key, it.problem)).collect()
    }

    /// The text of a setting that is in force for a deployment, and where it comes from.
    pub(crate) fn find<'a>(
        &'a self,
        owner: &'a impl HasTemplate,
        key: &str,
    ) -> Option<(&'a str, SettingOrigin)> {
        let source = match owner.annotation(key) {
            Some(_) => SettingOrigin::Annotation,
            None => SettingOrigin::NodeTemplate,
        };
        let own = owner.setting(key).map(|text| (text, source));
        own.or_else(|| Some((self.values.get(key)?.trim(), SettingOrigin::Flag)))
    }
}

/// A setting whose value cannot be used.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InvalidSetting {
    pub(crate) key: &'static str,
    value: String,
    pub(crate) problem: String,
    /// What applies instead: always the reading that deletes less.
    reading: &'static str,
}

impl InvalidSetting {
    pub(crate) fn message(&self) -> String {
        let Self { key, value, problem, reading } = self;
        format!("{key} is {value:?}: {problem}. Until that is fixed, {reading}")
    }
}

/// A deployment's settings for planned disruption.
#[derive(Clone, Debug, Default)]
pub(crate) struct DisruptionSettings {
    pub(crate) max_age: Option<SignedDuration>,
    pub(crate) replace_on: Vec<NodeSignal>,
    windows: Option<MaintenanceWindows>,
    /// The causes that wait for a window.
    windowed: Vec<PlannedCause>,
    pub(crate) group: Option<String>,
    pub(crate) canary: Option<CanarySize>,
    pub(crate) soak: SignedDuration,
    pub(crate) max_failures: Option<u32>,
    pub(crate) invalid: Vec<InvalidSetting>,
}

impl DisruptionSettings {
    pub(crate) fn of(owner: &impl HasTemplate, defaults: &DisruptionDefaults) -> Self {
        use PlannedCause::{Age, Request, Rollout};
        let find = |key: &str| defaults.find(owner, key).map(|(text, _)| text);
        let mut reader = SettingReader { find: &find, invalid: Vec::new() };
        let max_age = |text: &str| values::max_age(text, defaults.shortest_max_age).map(Some);
        let canary = reader
            .read(ROLLOUT_CANARY, values::canary, Some(CanarySize::ONE), "it is read as 1")
            .flatten();
        let max_failures =
            reader.read(ROLLOUT_MAX_FAILURES, values::max_failures, 1, "it is read as 1");
        let soak = reader.read(ROLLOUT_SOAK, values::duration, SignedDuration::MAX, "no soak ends");
        let all = vec![Age, Rollout, Request];
        let windowed =
            reader.read(MAINTENANCE_APPLIES_TO, values::causes, all, "it applies to all three");
        let group = |text: &str| Ok(text.to_lowercase());
        // Others use these values. They are read here for the report of an invalid one.
        reader.read(SUSPEND_UNTIL, |it| suspension_end(it).map(drop), (), "it is read as forever");
        reader.invalid.extend(PoolTimeouts::read(&find, SignedDuration::ZERO).invalid);
        Self {
            max_age: reader.read(MAX_AGE, max_age, None, "no age limit applies").flatten(),
            replace_on: reader
                .read(REPLACE_ON, values::signals, Vec::new(), "it replaces nothing")
                .unwrap_or_default(),
            windows: reader.read(
                MAINTENANCE_WINDOW,
                str::parse,
                MaintenanceWindows::default(),
                "the window is closed",
            ),
            windowed: windowed.unwrap_or(match find(MAINTENANCE_APPLIES_TO) {
                None => vec![Age],
                Some(_) => Vec::new(),
            }),
            group: reader.read(DISRUPTION_GROUP, group, String::new(), "it is one group"),
            canary,
            soak: soak.unwrap_or(find(ROLLOUT_SOAK).map_or(DEFAULT_SOAK, |_| SignedDuration::ZERO)),
            max_failures: max_failures
                .or(canary.filter(|_| find(ROLLOUT_MAX_FAILURES).is_none()).map(|_| 1)),
            invalid: reader.invalid,
        }
    }

    /// The windows that a disruption with this cause waits for.
    pub(crate) fn windows_for(&self, cause: PlannedCause) -> Option<&MaintenanceWindows> {
        self.windows.as_ref().filter(|_| self.windowed.contains(&cause))
    }

    /// Whether a rollout has a turn, a soak or failures to keep track of.
    pub(crate) fn tracks_rollouts(&self) -> bool {
        self.windows_for(PlannedCause::Rollout).is_some()
            || self.group.is_some()
            || self.canary.is_some()
            || self.max_failures.is_some()
    }
}

pub(crate) fn is_off(text: &str) -> bool {
    text.eq_ignore_ascii_case(OFF)
}

struct SettingReader<'a, 'f> {
    find: &'f dyn Fn(&str) -> Option<&'a str>,
    invalid: Vec<InvalidSetting>,
}

impl SettingReader<'_, '_> {
    /// `None` if the setting is absent or switched off, and `fallback` if it is invalid.
    fn read<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
        fallback: T,
        reading: &'static str,
    ) -> Option<T> {
        let text = (self.find)(key).filter(|text| !is_off(text))?;
        Some(values::within_limits(text).and_then(parse).unwrap_or_else(|problem| {
            let value = text.chars().take(64).collect();
            self.invalid.push(InvalidSetting { key, value, problem, reading });
            fallback
        }))
    }
}

#[cfg(test)]
mod tests;
