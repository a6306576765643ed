//! The autoscaler's bounds and options, as a deployment's annotations set them.

use jiff::SignedDuration;
use mcm_api::keys::annotation::{GROUP_MAX_SIZE, GROUP_MIN_SIZE, GROUP_OPTION_PREFIX};
use mcm_api::{MachineDeployment, duration};

use crate::object::Meta;

/// A node group's own options. For `None`, the autoscaler's flag of the same name applies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodeGroupOptions {
    /// Below this share of requested resources, a Node may be removed.
    pub scale_down_utilization_threshold: Option<f64>,
    /// The utilization threshold for a Node with GPUs.
    pub scale_down_gpu_utilization_threshold: Option<f64>,
    /// How long a Node is unneeded before it is removed.
    pub scale_down_unneeded_time: Option<SignedDuration>,
    /// How long a Node that is not ready is unneeded before it is removed.
    pub scale_down_unready_time: Option<SignedDuration>,
    /// How long a new machine may take to become a Node.
    pub max_node_provision_time: Option<SignedDuration>,
}

impl NodeGroupOptions {
    /// Reads the options, and returns a message for each annotation that is invalid and so ignored.
    pub(crate) fn of(deployment: &MachineDeployment) -> (Self, Vec<String>) {
        let mut reader = OptionReader { deployment, problems: Vec::new() };
        let options = Self {
            scale_down_utilization_threshold: reader.share("scale-down-utilization-threshold"),
            scale_down_gpu_utilization_threshold: reader
                .share("scale-down-gpu-utilization-threshold"),
            scale_down_unneeded_time: reader.time("scale-down-unneeded-time"),
            scale_down_unready_time: reader.time("scale-down-unready-time"),
            max_node_provision_time: reader.time("max-node-provision-time"),
        };
        (options, reader.problems)
    }
}

struct OptionReader<'a> {
    deployment: &'a MachineDeployment,
    problems: Vec<String>,
}

impl OptionReader<'_> {
    fn share(&mut self, name: &str) -> Option<f64> {
        let parse = |text: &str| text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        self.read(name, "a number from 0 to 1", parse)
    }

    fn time(&mut self, name: &str) -> Option<SignedDuration> {
        let parse = |text: &str| duration::parse(text).ok().filter(|time| !time.is_negative());
        self.read(name, "a duration such as 10m", parse)
    }

    fn read<T>(&mut self, name: &str, what: &str, parse: fn(&str) -> Option<T>) -> Option<T> {
        let key = format!("{GROUP_OPTION_PREFIX}{name}");
        let text = self.deployment.annotation(&key)?;
        let value = parse(text);
        if value.is_none() {
            self.problems.push(format!("{key} is {text:?}, which is not {what}"));
        }
        value
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NodeGroupBounds {
    pub(crate) min: i32,
    pub(crate) max: i32,
}

impl NodeGroupBounds {
    /// Reads the minimum and maximum size. `None` if the deployment has neither annotation.
    pub(crate) fn of(deployment: &MachineDeployment) -> Option<Result<Self, String>> {
        let size = |key| {
            let text = deployment.annotation(key).ok_or_else(|| format!("{key} is missing"))?;
            let size = text.parse::<i32>().ok().filter(|size| *size >= 0);
            size.ok_or_else(|| format!("{key} is {text:?}, which is not a number of machines"))
        };
        deployment.annotation(GROUP_MIN_SIZE).or(deployment.annotation(GROUP_MAX_SIZE))?;
        Some(match (size(GROUP_MIN_SIZE), size(GROUP_MAX_SIZE)) {
            (Ok(min), Ok(max)) if min <= max => Ok(Self { min, max }),
            (Ok(min), Ok(max)) => Err(format!("its minimum {min} is above its maximum {max}")),
            (Err(problem), _) | (_, Err(problem)) => Err(problem),
        })
    }
}
