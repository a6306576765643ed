//! The autoscaler's options that a deployment's annotations set.

use jiff::SignedDuration;
use mcm_api::keys::annotation::GROUP_OPTION_PREFIX;
use mcm_api::{MachineDeployment, duration};

use crate::object::meta::Meta;

/// A group's own options. `None` leaves one to the autoscaler's flag of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// Below this share of requested resources, a Node may be removed.
    pub scale_down_utilization_threshold: Option<f64>,
    /// The same for a Node with GPUs.
    pub scale_down_gpu_utilization_threshold: Option<f64>,
    /// How long a Node is unneeded before it is removed.
    pub scale_down_unneeded_time: Option<SignedDuration>,
    /// The same for a Node that is not ready.
    pub scale_down_unready_time: Option<SignedDuration>,
    /// How long a new machine may take to become a Node.
    pub max_node_provision_time: Option<SignedDuration>,
}

impl Options {
    /// Also tells what is wrong with the annotations that it passes over.
    pub(crate) fn of(deployment: &MachineDeployment) -> (Self, Vec<String>) {
        let mut reader = Reader { deployment, problems: Vec::new() };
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

struct Reader<'a> {
    deployment: &'a MachineDeployment,
    problems: Vec<String>,
}

impl Reader<'_> {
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
