//! The flags for planned disruption. Each but the last is the default of the annotation of its name,
//! and takes the same values.

use mcm_api::keys::annotation;
use mcm_core::DisruptionDefaults;

use super::FlagErrors;
use super::syntax::DurationFlag;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Planned disruption")]
pub(super) struct DisruptionFlags {
    /// Replace each machine that is older than this, such as 30d
    #[arg(long, value_name = "AGE")]
    max_age: Option<String>,
    /// Replace each machine whose Node has one of these: taint:KEY or condition:TYPE, separated by commas
    #[arg(long, value_name = "LIST")]
    replace_on: Option<String>,
    /// When planned disruption may begin, such as "0 22 * * mon-fri 6h Europe/Berlin"
    #[arg(long, value_name = "WINDOWS")]
    maintenance_window: Option<String>,
    /// Which of age, rollout and request wait for the window, separated by commas [default: age]
    #[arg(long, value_name = "LIST")]
    maintenance_applies_to: Option<String>,
    /// Put all deployments into this disruption group, so that they take turns with their planned
    /// disruption
    #[arg(long, value_name = "NAME")]
    disruption_group: Option<String>,
    /// How many new machines a rollout tries first
    #[arg(long, value_name = "N|PERCENT")]
    rollout_canary: Option<String>,
    /// How long a rollout's canaries must run without a break [default: 10m]
    #[arg(long, value_name = "TIME")]
    rollout_soak: Option<String>,
    /// How many new machines must fail or turn unhealthy to halt a rollout [default: 1 with a
    /// canary, else no limit]
    #[arg(long, value_name = "N")]
    rollout_max_failures: Option<String>,
    /// The shortest max-age that is valid, so that a typo cannot keep a pool replacing itself
    #[arg(long, value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(DisruptionDefaults::default().shortest_max_age))]
    shortest_max_age: DurationFlag,
}

impl DisruptionFlags {
    pub(super) fn check(&self, errors: &mut FlagErrors) {
        errors.not_negative("shortest-max-age", self.shortest_max_age);
        for (key, problem) in self.defaults().problems() {
            let flag = key.rsplit('/').next().unwrap_or(key);
            errors.require(false, flag, &format!("is invalid: {problem}"));
        }
    }

    pub(super) fn defaults(&self) -> DisruptionDefaults {
        let values = [
            (annotation::MAX_AGE, &self.max_age),
            (annotation::REPLACE_ON, &self.replace_on),
            (annotation::MAINTENANCE_WINDOW, &self.maintenance_window),
            (annotation::MAINTENANCE_APPLIES_TO, &self.maintenance_applies_to),
            (annotation::DISRUPTION_GROUP, &self.disruption_group),
            (annotation::ROLLOUT_CANARY, &self.rollout_canary),
            (annotation::ROLLOUT_SOAK, &self.rollout_soak),
            (annotation::ROLLOUT_MAX_FAILURES, &self.rollout_max_failures),
        ];
        let given =
            values.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?)));
        DisruptionDefaults { values: given.collect(), shortest_max_age: self.shortest_max_age.0 }
    }
}
