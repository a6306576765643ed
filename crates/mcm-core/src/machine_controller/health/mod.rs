//! Moves a machine between `Pending`, `Running`, `Unknown` and `Failed` as its Node fares.

pub(crate) mod deleted_node;
mod group;
pub(crate) mod outage;
pub(crate) mod replacement;
mod timeout;
pub(super) mod vanish;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::{annotation, taint};
use mcm_api::{OperationState, OperationType, Phase, duration};

use self::outage::Outage;
use self::replacement::Replacements;
use self::vanish::Inquiry;
use super::context::Pass;
use super::operation::Operation;
use super::token::Token;
use super::{in_place, metrics, preserved};
use crate::domain::hold::Reason;
use crate::domain::{conditions, description, hold};
use crate::object::{Kind, Meta};
use crate::plan::Verb;

/// What judging a machine's health needs beyond the machine itself.
pub(crate) struct Watch<'a> {
    pub(super) outage: &'a Outage,
    pub(super) replacements: &'a mut Replacements,
    pub(super) inquiry: &'a mut Option<Box<Inquiry>>,
}

/// `node_is_deleted` suspends the health timeout, since that deletion decides when the machine goes.
pub(super) fn judge(
    pass: &mut Pass<'_>,
    token: &Token,
    mut watch: Watch<'_>,
    node_is_deleted: bool,
) {
    let inquiry = watch.inquiry.take_if(|_| !node_is_deleted);
    let braked = watch.outage.brakes(pass.machine);
    let healthy = is_healthy(pass);
    let never_joined = pass.operation().type_ == OperationType::Create
        && pass.operation().state != OperationState::Successful;
    let mut wants_turn = false;
    match pass.phase() {
        Phase::Pending if can_join(pass) => join(pass, token),
        Phase::Pending => await_join(pass, token),
        // Recovering would end what keeps the machine, and the deleted Node would then take it.
        Phase::Failed | Phase::Unknown if healthy && outlives_deleted_node(pass) => {}
        Phase::Failed if description::says_failed_to_join(pass.operation()) && can_join(pass) => {
            join(pass, token)
        }
        // Any other failed creation has left a VM that may not be fully set up.
        Phase::Failed if never_joined => {}
        // Its Node was never the trouble, and stays drained. `Running` would pass it off as capacity.
        Phase::Failed if in_place::is_unfinished(pass) => {}
        Phase::Running | Phase::InPlaceUpdateSuccessful if !healthy => become_unknown(pass),
        Phase::Unknown if !healthy && node_is_deleted => {}
        Phase::InPlaceUpdateFailed if node_is_deleted => {}
        Phase::Unknown if !healthy => wants_turn = timeout::await_health(pass, &mut watch, inquiry),
        Phase::InPlaceUpdateFailed => wants_turn = timeout::await_health(pass, &mut watch, inquiry),
        Phase::Unknown
        | Phase::Failed
        | Phase::Available
        | Phase::InPlaceUpdateSuccessful
        | Phase::Terminating
        | Phase::Other(_)
            if healthy =>
        {
            let text =
                format!("Machine {} successfully re-joined the cluster", pass.machine.name());
            pass.enter(Phase::Running, &health_check(OperationState::Successful, text));
        }
        _ => {}
    }
    if !wants_turn {
        watch.replacements.give_up_turn(pass.machine);
    }
    // The autoscaler removes Nodes that stay unready, and would finish what the brake prevents.
    let machine = pass.machine;
    if braked || pass.node.is_some_and(|node| hold::is_held_for(node, machine, Reason::Outage)) {
        pass.edit_node(|node| hold::keep(node, machine, Reason::Outage, braked));
    }
}

fn outlives_deleted_node(pass: &Pass<'_>) -> bool {
    pass.node.is_some_and(Meta::is_deleting) && preserved::outlives_its_node(pass)
}

/// Time during which we could not see the cluster must not count against a machine.
pub(super) fn restart_timeout(pass: &mut Pass<'_>) {
    let text = "Machine Health Timeout was reset due to APIServer being unreachable";
    if is_healthy(pass) && !outlives_deleted_node(pass) {
        pass.enter(Phase::Running, &health_check(OperationState::Successful, text));
    } else {
        pass.enter(Phase::Unknown, &health_check(OperationState::Processing, text));
    }
}

fn health_check(state: OperationState, text: impl Into<String>) -> Operation {
    Operation::new(OperationType::HealthCheck, state, text)
}

pub(crate) fn is_healthy(pass: &Pass<'_>) -> bool {
    let bad = pass.limits.bad_conditions;
    pass.node.is_some_and(|node| conditions::are_healthy(conditions::of(node), bad))
}

pub(crate) fn complaints(pass: &Pass<'_>) -> String {
    let complain = |node| conditions::complaints(conditions::of(node), pass.limits.bad_conditions);
    pass.node.map_or("the Node does not exist".to_owned(), complain)
}

pub(crate) fn awaits_critical_components(node: &Node) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.any(|t| t.key == taint::CRITICAL_COMPONENTS_NOT_READY && t.effect == "NoSchedule")
}

pub(super) fn can_join(pass: &Pass<'_>) -> bool {
    is_healthy(pass) && !pass.node.is_some_and(awaits_critical_components)
}

/// `Running` is written last, so that a restart repeats the rest. Their failure holds nothing up.
fn join(pass: &mut Pass<'_>, token: &Token) {
    let took = pass.now.duration_since(pass.machine.created()).max(SignedDuration::ZERO);
    let took_text = duration::format(SignedDuration::from_secs(took.as_secs()));
    let revoked = token.revoke(pass);
    let annotating = pass.machine.annotation(annotation::JOIN_DURATION).is_none()
        && pass.view.failure(Verb::Patch, Kind::Machine).is_none()
        && pass.edit(|machine| machine.set_annotation(annotation::JOIN_DURATION, &took_text));
    if !revoked || annotating {
        return;
    }
    let name = pass.machine.name();
    let text = format!("Machine {name} successfully joined the cluster in {took_text}");
    let operation = Operation::new(OperationType::Create, OperationState::Successful, text);
    let sample = metrics::lifecycle(pass, &metrics::JOIN_DURATION, metrics::whole_seconds(took));
    let step = pass.entering(Phase::Running, &operation, |_| {});
    pass.plan.push(step.map(|step| step.then_all(sample)));
}

fn await_join(pass: &mut Pass<'_>, token: &Token) {
    let Some(limit) = pass.limits.creation.filter(|limit| pass.is_due(limit.deadline)) else {
        return;
    };
    // A restored machine holds data, so it fails as a member does: in turn.
    if pass.has_served() {
        if token.revoke(pass) {
            become_unknown(pass);
        }
        return;
    }
    // A Node that exists may have been kept from joining by the outage that we have just left.
    if (pass.node.is_some() && !pass.is_due_as_watched(limit.deadline, limit.timeout))
        || !pass.confirm_any_node()
    {
        return;
    }
    let text = description::failed_to_join(pass.machine.name(), limit.timeout);
    let operation = Operation::new(OperationType::Create, OperationState::Failed, text);
    let sample = metrics::lifecycle(pass, &metrics::FAILED_JOINS, 1.0);
    let step = pass.entering(Phase::Failed, &operation, |_| {});
    pass.plan.push(step.map(|step| step.then_all(sample)));
}

fn become_unknown(pass: &mut Pass<'_>) {
    let change =
        format!("Machine {} is unhealthy - changing MachinePhase to Unknown", pass.machine.name());
    let text = match pass.node {
        Some(_) => format!("{change}. Node conditions: {}", complaints(pass)),
        None => format!("Node object went missing. {change}"),
    };
    pass.enter(Phase::Unknown, &health_check(OperationState::Processing, text));
}
