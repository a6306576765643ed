//! A deployment's strategy, resolved to numbers of machines.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use mcm_api::{MachineDeploymentSpec, Orchestration, StrategyType};

const ROLLING_EXAMPLE: &str =
    "{type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}";
const IN_PLACE_EXAMPLE: &str = "{type: InPlaceUpdate, inPlaceUpdate: {orchestrationType: Auto, \
                                maxSurge: 0, maxUnavailable: 1}}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum UpdateMethod {
    Rolling,
    Recreate,
    InPlaceAuto,
    InPlaceManual,
}

impl UpdateMethod {
    pub(crate) fn is_in_place(self) -> bool {
        matches!(self, Self::InPlaceAuto | Self::InPlaceManual)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RolloutLimits {
    pub(crate) method: UpdateMethod,
    pub(super) replicas: i64,
    pub(super) surge: i64,
    pub(super) unavailable: i64,
}

impl RolloutLimits {
    /// Resolves `spec.strategy`. Its fields have no defaults, so a missing one is an error. Each
    /// error shows a whole strategy, so that one correction is enough.
    pub(super) fn of(spec: &MachineDeploymentSpec) -> Result<Self, String> {
        let example = match spec.strategy.type_ {
            StrategyType::InPlaceUpdate => IN_PLACE_EXAMPLE,
            _ => ROLLING_EXAMPLE,
        };
        Self::read(spec).map_err(|problem| format!("{problem}; a valid strategy is {example}"))
    }

    fn read(spec: &MachineDeploymentSpec) -> Result<Self, String> {
        let strategy = &spec.strategy;
        let missing = |block| format!("spec.strategy.{block} is missing");
        let (method, block, surge, unavailable) = match &strategy.type_ {
            StrategyType::Recreate => return Ok(Self::recreate(spec)),
            StrategyType::RollingUpdate => {
                let block = "rollingUpdate";
                let given = strategy.rolling_update.as_ref().ok_or_else(|| missing(block))?;
                (UpdateMethod::Rolling, block, &given.max_surge, &given.max_unavailable)
            }
            StrategyType::InPlaceUpdate => {
                let block = "inPlaceUpdate";
                let given = strategy.in_place_update.as_ref().ok_or_else(|| missing(block))?;
                let method = match &given.orchestration_type {
                    Orchestration::Auto => UpdateMethod::InPlaceAuto,
                    Orchestration::Manual => UpdateMethod::InPlaceManual,
                    other => {
                        return Err(format!(
                            "spec.strategy.{block}.orchestrationType is \"{other}\", and must be Auto or Manual"
                        ));
                    }
                };
                (method, block, &given.max_surge, &given.max_unavailable)
            }
            other if other.as_str().is_empty() => return Err(missing("type")),
            other => {
                return Err(format!(
                    "spec.strategy.type is \"{other}\", and must be RollingUpdate, Recreate or InPlaceUpdate"
                ));
            }
        };
        let field = |name, value: &Option<IntOrString>, rounding| {
            resolve(value.as_ref(), spec.replicas, rounding)
                .map_err(|problem| format!("spec.strategy.{block}.{name} {problem}"))
        };
        let surge = field("maxSurge", surge, Rounding::Up)?;
        let surge = if method == UpdateMethod::InPlaceManual { 0 } else { surge };
        let unavailable = field("maxUnavailable", unavailable, Rounding::Down)?;
        let replicas = i64::from(spec.replicas);
        // With neither surge nor unavailability, a rollout could never begin.
        let unavailable = if surge == 0 { unavailable.max(1) } else { unavailable }.min(replicas);
        Ok(Self { method, replicas, surge, unavailable })
    }

    /// The limits of `Recreate`, which also serve where the strategy is invalid.
    pub(super) fn recreate(spec: &MachineDeploymentSpec) -> Self {
        let replicas = spec.replicas.into();
        Self { method: UpdateMethod::Recreate, replicas, surge: 0, unavailable: 0 }
    }

    /// How many machines must stay available.
    pub(crate) fn minimum(&self) -> i64 {
        self.replicas - self.unavailable
    }

    /// How many machines may exist.
    pub(crate) fn maximum(&self) -> i64 {
        self.replicas + self.surge
    }
}

/// The larger `maxSurge` of `rollingUpdate` and `inPlaceUpdate`, whatever the strategy's type, or
/// 0.
pub(super) fn any_surge(spec: &MachineDeploymentSpec) -> i64 {
    let rolling = spec.strategy.rolling_update.as_ref().map(|block| &block.max_surge);
    let in_place = spec.strategy.in_place_update.as_ref().map(|block| &block.max_surge);
    let machines = |surge: &Option<_>| resolve(surge.as_ref(), spec.replicas, Rounding::Up).ok();
    rolling.into_iter().chain(in_place).filter_map(machines).max().unwrap_or(0)
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    Up,
    Down,
}

fn resolve(value: Option<&IntOrString>, replicas: i32, rounding: Rounding) -> Result<i64, String> {
    let (given, machines) = match value.ok_or("is missing")? {
        IntOrString::Int(count) => (*count, i64::from(*count)),
        IntOrString::String(text) => {
            let percent = text.strip_suffix('%').and_then(|number| number.parse::<i32>().ok());
            let percent = percent.ok_or_else(|| {
                format!("is {text:?}, and must be a number or a percentage such as \"25%\"")
            })?;
            let hundredths = i64::from(percent) * i64::from(replicas);
            (percent, (hundredths + if rounding == Rounding::Up { 99 } else { 0 }) / 100)
        }
    };
    if given < 0 {
        Err("must not be negative".to_owned())
    } else if i32::try_from(machines).is_err() {
        Err("is too large".to_owned())
    } else {
        Ok(machines)
    }
}

#[cfg(test)]
mod properties;
