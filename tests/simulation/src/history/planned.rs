//! A deployment's settings for planned disruption.

use mcm_api::keys::annotation;
use serde_json::{Value, json};

use crate::clock::{MINUTE, Millis, SECOND};
use crate::random::Random;

/// The taint that `replace-on` names.
pub(crate) const NOTICE_TAINT: &str = "cloud/retirement";
/// Each window opens at a multiple of this on the wall clock, and is open for `WINDOW_LENGTH`.
pub(crate) const WINDOW_PERIOD: Millis = 3 * MINUTE;
pub(crate) const WINDOW_LENGTH: Millis = MINUTE;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PlannedSettings {
    pub(crate) max_age: Option<Millis>,
    /// The causes that wait for the window, if there is one.
    pub(crate) windowed: Option<&'static str>,
    pub(crate) is_grouped: bool,
    /// The number of canaries, and their soak.
    pub(crate) canary: Option<(i64, Millis)>,
    /// Whether the settings are in the node template, as a Gardener user gives them.
    pub(crate) is_templated: bool,
}

impl PlannedSettings {
    /// Each setting is on with this chance.
    pub(super) fn draw(random: &mut Random, percent: u64) -> Self {
        let canary = (random.one_of(&[1, 1, 2]), random.one_of(&[10 * SECOND, 2 * MINUTE]));
        let windowed = random.one_of(&["age", "age,rollout,request"]);
        Self {
            max_age: random.percent(percent / 2).then(|| random.one_of(&[2 * MINUTE, 5 * MINUTE])),
            windowed: random.percent(percent).then_some(windowed),
            is_grouped: random.percent(percent * 2),
            canary: random.percent(percent).then_some(canary),
            is_templated: random.percent(30),
        }
    }

    /// The part of a deployment's manifest that holds the settings.
    pub(super) fn manifest(&self) -> Value {
        let seconds = |span: Millis| format!("{}s", span / SECOND);
        let window = format!("*/{} * * * * {}", WINDOW_PERIOD / MINUTE, seconds(WINDOW_LENGTH));
        let metadata = json!({"metadata": {"annotations": {
            annotation::REPLACE_ON: format!("taint:{NOTICE_TAINT}"),
            annotation::MAX_AGE: self.max_age.map(seconds),
            annotation::MAINTENANCE_WINDOW: self.windowed.map(|_| window),
            annotation::MAINTENANCE_APPLIES_TO: self.windowed,
            annotation::DISRUPTION_GROUP: self.is_grouped.then_some("zones"),
            annotation::ROLLOUT_CANARY: self.canary.map(|(count, _)| count.to_string()),
            annotation::ROLLOUT_SOAK: self.canary.map(|(_, soak)| seconds(soak)),
        }}});
        match self.is_templated {
            true => json!({"spec": {"template": {"spec": {"nodeTemplate": metadata}}}}),
            false => metadata,
        }
    }
}
