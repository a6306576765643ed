//! Explains a machine that has yet to get its VM or its Node.

use mcm_api::duration;
use mcm_api::keys::taint;
use mcm_provider::Code;

use super::{check_class, failing};
use crate::domain::description;
use crate::inspect::{Explanation, class};
use crate::machine_controller::context::{ReconcileContext, awaits_critical_components};
use crate::machine_controller::{creation, retry};

pub(super) fn explain_vm(ctx: &ReconcileContext<'_>, answer: &mut Explanation) {
    if let Some(limit) = creation::effective_limit(ctx) {
        answer.timeout("creation deadline", limit.deadline, "the machine fails");
    }
    let operation = ctx.operation();
    if check_class(ctx, "create the VM", answer).is_break()
        || super::turn::check_wait(operation, answer).is_break()
    {
        return;
    }
    if description::says_cannot_start(operation) {
        answer.problem("CreateBlocked", &operation.description);
        answer.next("The controller continues once that is fixed.");
        class::advise_check(&ctx.machine.spec.class.name, ctx.view.store, answer);
        answer.events("See what else has blocked the creation");
    } else if operation.error_code.is_empty() {
        answer.state("Creating", "The VM is being created.").waits_for("The cloud's response.");
    } else {
        explain_cloud_error(ctx, answer);
    }
}

fn explain_cloud_error(ctx: &ReconcileContext<'_>, answer: &mut Explanation) {
    let operation = ctx.operation();
    let code = operation.error_code.parse().unwrap_or(Code::Unknown);
    if code == Code::ResourceExhausted {
        let state = format!("The cloud has no quota or capacity. {}", operation.description);
        answer.problem("ResourceExhausted", state).waits_for("Quota or capacity in the cloud.");
        answer.advice(format!(
            "Raise the quota, or choose another instance type or zone than MachineClass {} has",
            ctx.machine.spec.class.name
        ));
    } else {
        let state = format!("The VM cannot be created. {}", operation.description);
        answer.problem("CreateFailed", state).waits_for("An attempt that succeeds.");
        class::advise_check(&ctx.machine.spec.class.name, ctx.view.store, answer);
    }
    let backoff = match description::says_initialization_failed(operation) {
        true => retry::TRANSIENT,
        false => retry::after_failed_creation(code, ctx.settings),
    };
    let (first, limit) = (duration::format(backoff.first), duration::format(backoff.limit));
    let interval = match backoff.first == backoff.limit {
        true => format!("about every {first}"),
        false => format!("after {first}, doubling up to {limit}"),
    };
    answer.next(format!(
        "The controller retries {interval}, and at once if the class or its Secrets change."
    ));
}

pub(super) fn explain_node(ctx: &ReconcileContext<'_>, answer: &mut Explanation) {
    answer.state("Joining", "The VM exists, and its Node has not joined yet.");
    answer.waits_for(match ctx.node {
        None => format!("Node {} to register.", ctx.machine.node_name().unwrap_or("(unnamed)")),
        Some(node) if ctx.is_healthy() && awaits_critical_components(node) => {
            format!("The removal of the Node's taint {}.", taint::CRITICAL_COMPONENTS_NOT_READY)
        }
        Some(_) if ctx.is_healthy() => "machine-controller to see the Node.".to_owned(),
        Some(_) => format!("The Node to become healthy: {}.", ctx.health_problems()),
    });
    if ctx.node.is_none() {
        advise_on_registration(ctx, answer);
    }
    if let Some(limit) = ctx.limits.creation {
        let then = match ctx.has_joined_before() {
            true => "the health timeout starts",
            false => &failing(ctx, "the machine fails"),
        };
        answer.timeout("creation deadline", limit.deadline, then);
    }
}

/// The steps of a kubelet's TLS bootstrap, in their order. The controller sees none of them.
fn advise_on_registration(ctx: &ReconcileContext<'_>, answer: &mut Explanation) {
    answer.advice(
        "If the Node does not register, read the VM's console: its user data must start a kubelet \
         with <<BOOTSTRAP_TOKEN>>, and the VM must reach the target's API server",
    );
    answer.target_command(
        "In the target cluster, look for the machine's token. The API server must run with \
         --enable-bootstrap-token-auth",
        "kubectl get secrets -n kube-system --field-selector type=bootstrap.kubernetes.io/token"
            .to_owned(),
    );
    answer.target_command(
        "In the target cluster, look for the kubelet's certificate request. If there is none, bind \
         system:node-bootstrapper to the token's group (system:bootstrappers, or one of \
         --bootstrap-token-auth-extra-groups). If it is Pending, also bind \
         system:certificates.k8s.io:certificatesigningrequests:nodeclient",
        "kubectl get csr".to_owned(),
    );
    if !ctx.machine.spec.provider_id.is_empty() {
        answer.advice(format!(
            "If a Node has registered under another name, its kubelet must give the provider ID {}",
            ctx.machine.spec.provider_id
        ));
    }
}
