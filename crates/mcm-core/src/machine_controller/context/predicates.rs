//! Questions about a machine that several stages ask. None of them plans anything.

use mcm_api::keys::{annotation, label, taint};
use mcm_api::{Machine, Phase};

use super::ReconcileContext;
use crate::domain::node_identity::is_migrated;
use crate::domain::{conditions, node_identity};
use crate::object::{Meta, Node};

impl<'a> ReconcileContext<'a> {
    /// Whether a machine that looks new has in fact joined before, and lost its status. A Node that
    /// is older than its Machine shows that the Machine was restored from a backup.
    pub(crate) fn has_joined_before(&self) -> bool {
        self.machine.annotation(annotation::JOIN_DURATION).is_some()
            || self.node.is_some_and(|node| {
                is_migrated(self.machine, node)
                    && node_identity::runs_on(self.view.store, node, &self.machine.spec.provider_id)
                        != Some(false)
            })
    }

    /// Whether the Node exists, is ready, and has none of the configured bad conditions.
    pub(crate) fn is_healthy(&self) -> bool {
        let bad = self.limits.bad_conditions;
        self.node.is_some_and(|node| conditions::are_healthy(conditions::of(node), bad))
    }

    pub(crate) fn health_problems(&self) -> String {
        let complain =
            |node| conditions::complaints(conditions::of(node), self.limits.bad_conditions);
        self.node.map_or("the Node does not exist".to_owned(), complain)
    }

    pub(crate) fn can_join(&self) -> bool {
        self.is_healthy() && !self.node.is_some_and(awaits_critical_components)
    }

    /// Whether the label `force-deletion` is true, in any spelling that Go's `ParseBool` accepts.
    pub(crate) fn is_force_deleted(&self) -> bool {
        let value = self.machine.label(label::FORCE_DELETION);
        matches!(value, Some("1" | "t" | "T" | "true" | "True" | "TRUE"))
    }

    /// The hook annotations with this prefix, which block a deletion unless it is forced.
    pub(crate) fn hooks(&self, prefix: &str) -> Vec<&'a str> {
        let keys = self.machine.metadata.annotations.iter().flatten().map(|(key, _)| key.as_str());
        keys.filter(|key| key.starts_with(prefix) && !self.is_force_deleted()).collect()
    }

    /// The hook annotations that block the deletion of the VM.
    pub(crate) fn vm_hooks(&self) -> Vec<&'a str> {
        let mut hooks = self.hooks(annotation::PRE_TERMINATE_HOOK_PREFIX);
        hooks.extend(instance_hooks(self.machine).map(|(key, _)| key));
        hooks
    }
}

/// The keys and owners of upstream's hook annotations. `force-deletion` does not skip them.
pub(crate) fn instance_hooks(machine: &Machine) -> impl Iterator<Item = (&str, &str)> {
    let all = machine.metadata.annotations.iter().flatten();
    all.filter(|(key, _)| key.starts_with(annotation::SUSPEND_INSTANCE_DELETION_PREFIX))
        .map(|(key, owner)| (key.as_str(), owner.as_str()))
}

pub(crate) fn awaits_critical_components(node: &Node) -> bool {
    let mut taints = node.spec.taints.iter();
    taints.any(|t| t.key == taint::CRITICAL_COMPONENTS_NOT_READY && t.effect == "NoSchedule")
}

pub(crate) fn is_being_created(machine: &Machine) -> bool {
    matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff)
}
