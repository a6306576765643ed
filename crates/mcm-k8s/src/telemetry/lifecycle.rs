//! The line for each stage in the life of a VM, whose fields join it to the cloud's audit log.

use mcm_core::{LifecycleLine, VmStage};

use super::span;

pub(crate) fn log(line: &LifecycleLine) {
    let LifecycleLine { object, machine, node, provider_id, reason, .. } = line;
    let (stage, message) = match line.stage {
        VmStage::Created => ("created", "VM created"),
        VmStage::Adopted => ("adopted", "VM adopted"),
        VmStage::Joined => ("joined", "Node joined"),
        VmStage::Drained { .. } => ("drained", "Node drained"),
        VmStage::Deleted => ("deleted", "VM deleted"),
        VmStage::Gone => ("gone", "VM already gone"),
        VmStage::DeletionFailed => ("deletionFailed", "VM deletion failed"),
    };
    let forced = if let VmStage::Drained { forced } = line.stage { Some(forced) } else { None };
    let error = line.error.as_deref();
    // The level of a line must be a constant.
    macro_rules! log_as {
        ($level:ident) => {
            tracing::$level!(
                stage,
                machine,
                node,
                providerID = provider_id,
                reason,
                forced,
                error,
                "{message}"
            )
        };
    }
    let span = span::of_object(&object.kind.resource().kind, &object.namespace, &object.name);
    span.in_scope(|| if error.is_some() { log_as!(warn) } else { log_as!(info) });
}
