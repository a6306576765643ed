//! Warning Events for settings that keep the autoscaler from working with a deployment.

use jiff::SignedDuration;
use mcm_api::keys::annotation::EFFECTIVE_CREATION_TIMEOUT;
use mcm_api::{MachineDeployment, duration};

use crate::domain::configuration::DEFAULT_CREATION_TIMEOUT;
use crate::domain::node_group::{NodeGroupBounds, NodeGroupOptions};
use crate::object::Meta;
use crate::plan::{Event, Plan};

/// `provision_time` is the autoscaler's `--max-node-provision-time`, if it is known yet.
pub(crate) fn warn(
    deployment: &MachineDeployment,
    provision_time: Option<SignedDuration>,
    plan: &mut Plan,
) {
    let mut warn = |reason, message| plan.report(Event::warning(deployment, reason, message));
    match NodeGroupBounds::of(deployment) {
        None => {}
        Some(Err(problem)) => {
            warn("InvalidNodeGroup", format!("The autoscaler ignores this deployment: {problem}"));
        }
        Some(Ok(_)) => {
            let (options, problems) = NodeGroupOptions::of(deployment);
            for problem in problems {
                warn("InvalidNodeGroupOption", format!("The autoscaler's flag applies: {problem}"));
            }
            let provision_time = options.max_node_provision_time.or(provision_time);
            if let Some(message) = provision_time.and_then(|time| short_timeout(deployment, time)) {
                warn("ShortCreationTimeout", message);
            }
        }
    }
}

/// Warns of a creation timeout below the autoscaler's provision time. A replacement has a new ID,
/// for which the autoscaler starts to wait afresh, so it would never see the failure.
fn short_timeout(deployment: &MachineDeployment, provision_time: SignedDuration) -> Option<String> {
    let annotated = deployment.annotation(EFFECTIVE_CREATION_TIMEOUT);
    let field = deployment.spec.template.spec.configuration.creation_timeout.as_ref();
    let own = (annotated.map(|text| duration::parse(text).unwrap_or_default()))
        .or_else(|| field?.value().ok());
    let timeout = own.unwrap_or(DEFAULT_CREATION_TIMEOUT);
    let source = if own.is_some() { "" } else { ", unless --machine-creation-timeout is set" };
    (timeout.is_positive() && timeout <= provision_time).then(|| {
        format!(
            "The creation timeout ({}{source}) should be above the autoscaler's provision time \
             ({}): a machine that is replaced sooner hides its failure",
            duration::format(timeout),
            duration::format(provision_time),
        )
    })
}
