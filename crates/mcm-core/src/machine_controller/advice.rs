//! Warnings about settings and delays that change nothing that the controller does.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use mcm_api::duration;
use mcm_api::keys::{annotation, label};

use super::context::Pass;
use super::metrics;
use crate::domain::instance_state::{NODE_NOT_JOINED, join_overdue_at};
use crate::object::Meta;

/// Advice that is given once per group, not once per machine.
#[derive(Default)]
pub(super) struct Advice {
    short_timeouts: BTreeSet<(String, SignedDuration)>,
}

impl Advice {
    pub(super) fn on_short_timeout(&mut self, pass: &mut Pass<'_>) {
        let provision = pass.settings.autoscaler_provision_time;
        let Some(timeout) = pass.limits.creation.map(|l| l.timeout).filter(|t| *t < provision)
        else {
            return;
        };
        let group = pass.machine.label(label::GROUP).unwrap_or_default();
        if self.short_timeouts.insert((group.to_owned(), timeout)) {
            let message = format!(
                "The creation timeout of {} is shorter than the {} that the autoscaler waits for a \
                 Node. Machines that cannot join are replaced before it notices, so it will not \
                 back off from this pool. Without an autoscaler, set \
                 --autoscaler-max-node-provision-time=0",
                duration::format(timeout),
                duration::format(provision),
            );
            pass.warn("ShortCreationTimeout", message);
        }
    }
}

pub(super) fn on_late_node(pass: &mut Pass<'_>, told: &mut bool) {
    let timeout = pass.settings.autoscaler_join_timeout;
    let overdue_at = join_overdue_at(pass.machine, timeout).filter(|_| pass.node.is_none());
    if overdue_at.is_some_and(|at| pass.is_due(at)) {
        let message = format!("The VM has had no Node for {}", duration::format(timeout));
        pass.warn(NODE_NOT_JOINED, message);
        if !std::mem::replace(told, true) {
            metrics::report_create_error(pass, NODE_NOT_JOINED);
        }
    }
}

pub(super) fn on_invalid_annotation(pass: &mut Pass<'_>) {
    let key = annotation::EFFECTIVE_CREATION_TIMEOUT;
    if let Some(Err(error)) = pass.machine.annotation(key).map(duration::parse) {
        pass.warn("InvalidAnnotation", format!("{key} is read as no timeout: {error}"));
    }
}
