//! Warning Events about doubtful settings and late Nodes. They change no decision.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, duration};

use super::context::ReconcileContext;
use crate::domain::description::quote;
use crate::domain::instance_error::{NODE_NOT_JOINED, join_overdue_at};
use crate::domain::pool_settings::InvalidSetting;
use crate::domain::preservation::{self, period};
use crate::domain::{near_miss, stand_in};
use crate::object::{Meta, Node};

/// Remembers the warnings that are given once per group instead of once per machine.
#[derive(Default)]
pub(super) struct GroupWarnings {
    short_timeouts: BTreeSet<(String, SignedDuration)>,
    idle_timeouts: BTreeSet<(String, String)>,
}

impl GroupWarnings {
    pub(super) fn warn_of_idle_timeouts(&mut self, ctx: &mut ReconcileContext<'_>) {
        let warning = ctx.limits.health_by_condition.idle_warning(ctx.limits.bad_conditions);
        let Some(message) = warning else { return };
        let owner = ctx.machine.controller().map_or(ctx.machine.name(), |set| &set.name);
        if self.idle_timeouts.insert((owner.to_owned(), message.clone())) {
            ctx.warn("DoubtfulKey", message);
        }
    }

    pub(super) fn warn_of_short_timeout(&mut self, ctx: &mut ReconcileContext<'_>) {
        let provision = ctx.settings.autoscaler_provision_time;
        let Some(timeout) = ctx.limits.creation.map(|l| l.timeout).filter(|t| *t < provision)
        else {
            return;
        };
        // A stand-in's timeout is shortened on purpose, and it is no scale-up.
        if stand_in::is_stand_in(ctx.machine, ctx.view.store) {
            return;
        }
        let group = ctx.machine.label(label::GROUP).unwrap_or_default();
        if self.short_timeouts.insert((group.to_owned(), timeout)) {
            let message = format!(
                "The creation timeout of {} is shorter than the {} that the autoscaler waits for a \
                 Node. Machines that cannot join are replaced before it notices, so it will not \
                 back off from this pool. Without an autoscaler, set \
                 --autoscaler-max-node-provision-time=0",
                duration::format(timeout),
                duration::format(provision),
            );
            ctx.warn("ShortCreationTimeout", message);
        }
    }
}

pub(super) fn warn_of_late_node(ctx: &mut ReconcileContext<'_>, is_counted: &mut bool) {
    let timeout = ctx.settings.autoscaler_join_timeout;
    let overdue_at = join_overdue_at(ctx.machine, timeout).filter(|_| ctx.node.is_none());
    if overdue_at.is_some_and(|at| ctx.is_due(at)) {
        let message = format!("The VM has had no Node for {}", duration::format(timeout));
        ctx.warn(NODE_NOT_JOINED, message);
        if !std::mem::replace(is_counted, true) {
            ctx.report_create_error(NODE_NOT_JOINED);
        }
    }
}

pub(super) fn warn_of_invalid_values(ctx: &mut ReconcileContext<'_>) {
    let mut messages = invalid_annotations(ctx.machine, ctx.node);
    messages.extend(invalid_settings(ctx));
    messages.into_iter().for_each(|message| ctx.warn("InvalidAnnotation", message));
}

/// One message for each invalid annotation of the Machine or its Node that still has an effect.
pub(crate) fn invalid_annotations(machine: &Machine, node: Option<&Node>) -> Vec<String> {
    let mut messages = Vec::new();
    if machine.is_deleting() {
        return messages;
    }
    let key = annotation::EFFECTIVE_CREATION_TIMEOUT;
    if let Some(Err(error)) = machine.annotation(key).map(duration::parse) {
        messages.push(format!("{key} is read as no timeout: {error}"));
    }
    let key = annotation::PRESERVE_WHEN_FAILED_FOR;
    if let Some(Err(problem)) = period::length_when_failed(machine) {
        messages.push(format!("{key} is invalid, and is read as until it is released: {problem}"));
    }
    let (key, on_node) = (annotation::PRESERVE, node.and_then(preservation::unknown_value));
    for (kind, value) in [("Machine", preservation::unknown_value(machine)), ("Node", on_node)] {
        let Some(value) = value else { continue };
        messages.push(format!(
            "{key} on the {kind} is {:?}, and is read as when-failed. Valid values are now, \
             when-failed and false",
            quote(&value)
        ));
    }
    messages
}

/// The settings of a machine with an owner are reported for that owner.
pub(crate) fn invalid_settings(ctx: &ReconcileContext<'_>) -> Vec<String> {
    let invalid = ctx.limits.invalid_settings.iter().filter(|_| ctx.machine.controller().is_none());
    invalid.map(InvalidSetting::message).collect()
}

pub(super) fn warn_of_near_misses(ctx: &mut ReconcileContext<'_>) {
    let findings = near_miss::of_machine(ctx.machine, ctx.node, ctx.view.store);
    near_miss::report(ctx.machine, findings, &mut ctx.plan);
}
