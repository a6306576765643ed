//! Every label, annotation, finalizer, taint and Node condition that the controllers read or write.

/// Label keys.
pub mod label {
    /// On a Machine: the name of its Node.
    pub const NODE: &str = "node";
    /// On a Machine: its group for the replacement limit, which Gardener sets to the deployment's name.
    pub const GROUP: &str = "name";
    /// On a set and its machines: tells the sets of a deployment apart.
    pub const TEMPLATE_HASH: &str = "machine-template-hash";
    /// On a set or deployment: `True` stops the set from creating machines.
    pub const FREEZE: &str = "freeze";
    /// On an old set during an in-place update: it creates no machines.
    pub const SCALE_UP_DISABLED: &str = "node.machine.sapcloud.io/scale-up-disabled";
    /// On a Machine: its deletion ignores disruption budgets and hooks.
    pub const FORCE_DELETION: &str = "force-deletion";
    /// On a Machine: `True` forces any drain other than that of a deletion.
    pub const FORCE_DRAIN: &str = "force-drain";
    /// On a Node: the name of its Machine.
    pub const MACHINE_NAME: &str = "node.gardener.cloud/machine-name";
    /// On a Node: it needs an in-place update.
    pub const CANDIDATE_FOR_UPDATE: &str = "node.machine.sapcloud.io/candidate-for-update";
    /// On a Node: it is its turn for an in-place update.
    pub const SELECTED_FOR_UPDATE: &str = "node.machine.sapcloud.io/selected-for-update";
    /// On a Node, and briefly on its Machine: `successful` or `failed`.
    pub const UPDATE_RESULT: &str = "node.machine.sapcloud.io/update-result";
    /// On a Machine: the deployment or set that it has left, to be kept until a person deletes it.
    pub const RETAINED_FROM: &str = "machine.sapcloud.io/retained-from";
    /// In a node template: the zone that metrics report.
    pub const ZONE: &str = "topology.kubernetes.io/zone";
}

/// Annotation keys.
pub mod annotation {
    /// On a Machine: a scale-down takes lower numbers first. The default is 3.
    pub const PRIORITY: &str = "machinepriority.machine.sapcloud.io";
    /// On a Machine: when the autoscaler chose it for deletion.
    pub const MARKED_FOR_DELETION_TIME: &str = "machine.sapcloud.io/marked-for-deletion-time";
    /// On a deployment and its sets: when the autoscaler last changed the replicas.
    pub const SCALER_TIME: &str =
        "machine.sapcloud.io/last-deployment-replica-change-by-scaler-time";
    /// On a deployment: the machines that the autoscaler wants deleted.
    pub const TRIGGER_DELETION: &str = "node.machine.sapcloud.io/trigger-deletion-by-mcm";
    /// On a deployment, set or Machine: overrides the creation timeout without a rollout.
    pub const EFFECTIVE_CREATION_TIMEOUT: &str =
        "node.machine.sapcloud.io/effective-creation-timeout";
    /// On a Machine: how long it took to join.
    pub const JOIN_DURATION: &str = "node.machine.sapcloud.io/machine-join-duration";
    /// On a Machine: the name of its Node, if that is too long for the label `node`.
    pub const NODE_NAME: &str = "machine.sapcloud.io/node-name";
    /// On a Machine whose Node was deleted: `waiting` for its turn to go, or `held` for a person.
    pub const DELETED_NODE: &str = "machine.sapcloud.io/deleted-node";
    /// On a Node: the node template that was applied last.
    pub const LAST_APPLIED_TEMPLATE: &str =
        "node.machine.sapcloud.io/last-applied-anno-labels-taints";
    /// On a Node: the virtual capacity that was applied last.
    pub const LAST_APPLIED_VIRTUAL_CAPACITY: &str =
        "node.machine.sapcloud.io/last-applied-virtual-capacity";
    /// On a Node: `1` if no Machine names it.
    pub const NOT_MANAGED: &str = "node.machine.sapcloud.io/not-managed-by-mcm";
    /// On a Node: why its agent could not update it.
    pub const UPDATE_FAILED_REASON: &str = "node.machine.sapcloud.io/update-failed-reason";
    /// On a Node or Machine: `now`, `when-failed`, `auto-preserved` or `false`.
    pub const PRESERVE: &str = "node.machine.sapcloud.io/preserve";
    /// On a Machine: the last preserve value seen on its Node.
    pub const LAST_APPLIED_NODE_PRESERVE: &str =
        "node.machine.sapcloud.io/last-applied-node-preserve-value";
    /// On a Machine: the request that its preservation expiry belongs to, or `none`.
    pub const PRESERVED_FOR: &str = "machine.sapcloud.io/preserved-for";
    /// On a Node: `true` keeps the autoscaler from removing it.
    pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    /// On a Node: says that [`SCALE_DOWN_DISABLED`] is ours to remove.
    pub const SCALE_DOWN_DISABLED_BY_MCM: &str =
        "cluster-autoscaler.kubernetes.io/scale-down-disabled-by-mcm";
    /// On a Node: the reasons, joined by commas, for which we set [`SCALE_DOWN_DISABLED`].
    pub const HELD_FOR: &str = "machine.sapcloud.io/held-for";
    /// On a held Node: the value of [`SCALE_DOWN_DISABLED`] that is put back when the hold ends.
    pub const HOLD_OVERRIDES: &str = "machine.sapcloud.io/hold-overrides";
    /// On a Machine: when a foreground deletion of its owner reached it. Its VM outlasts a deletion.
    pub const KEPT_FROM_CASCADE: &str = "machine.sapcloud.io/kept-from-cascade";
    /// On a set: `Retain` if that is its policy, whether by annotation or by flag.
    pub const EFFECTIVE_RECLAIM_POLICY: &str = "machine.sapcloud.io/effective-reclaim-policy";
    /// On a deleted set or deployment: its UID, while it releases its children to keep them.
    pub const ORPHANING: &str = "machine.sapcloud.io/orphaning";
    /// On a failed Machine: its set would retain it, but is at the cap.
    pub const AWAITING_RETENTION: &str = "machine.sapcloud.io/awaiting-retention";
    /// On a failed Machine: it has a place under this deployment's cap, and leaves its set as soon
    /// as its replacement exists.
    pub const LEAVING_FOR_RETENTION: &str = "machine.sapcloud.io/leaving-for-retention";
    /// On a failed Machine: a lower cap has ended its automatic preservation, for this failure.
    pub const AUTO_PRESERVATION_WITHDRAWN: &str = "machine.sapcloud.io/auto-preservation-withdrawn";
    /// On a deployment and its sets: `Delete` or `Retain`.
    pub const RECLAIM_POLICY: &str = "machine.sapcloud.io/reclaim-policy";
    /// On a deployment and its sets: how many failed machines may be retained.
    pub const MAX_RETAINED_MACHINES: &str = "machine.sapcloud.io/max-retained-machines";
    /// On a deployment and its sets: `true` holds no Node for a rollout or a replacement.
    pub const DISABLE_HOLDS: &str = "machine.sapcloud.io/disable-autoscaler-annotation-management";
    /// On a deployment and its sets: how many unhealthy machines are replaced at a time.
    pub const MAX_CONCURRENT_REPLACEMENTS: &str = "machine.sapcloud.io/max-concurrent-replacements";
    /// On a deployment or in its node template: the age at which a machine is replaced.
    pub const MAX_AGE: &str = "machine.sapcloud.io/max-age";
    /// On a deployment or in its node template: the taints and conditions that ask for a replacement.
    pub const REPLACE_ON: &str = "machine.sapcloud.io/replace-on";
    /// On a deployment or in its node template: when planned disruption may begin.
    pub const MAINTENANCE_WINDOW: &str = "machine.sapcloud.io/maintenance-window";
    /// On a deployment or in its node template: which of `age`, `rollout` and `request` wait for the window.
    pub const MAINTENANCE_APPLIES_TO: &str = "machine.sapcloud.io/maintenance-applies-to";
    /// On a deployment or in its node template: the emergency stop, until a time or `forever`.
    pub const SUSPEND_UNTIL: &str = "machine.sapcloud.io/suspend-until";
    /// On a deployment or in its node template: deployments with one value take turns.
    pub const DISRUPTION_GROUP: &str = "machine.sapcloud.io/disruption-group";
    /// On a deployment or in its node template: how many new machines a rollout tries first.
    pub const ROLLOUT_CANARY: &str = "machine.sapcloud.io/rollout-canary";
    /// On a deployment or in its node template: how long the canaries must run without a break.
    pub const ROLLOUT_SOAK: &str = "machine.sapcloud.io/rollout-soak";
    /// On a deployment or in its node template: how many bad new machines halt a rollout.
    pub const ROLLOUT_MAX_FAILURES: &str = "machine.sapcloud.io/rollout-max-failures";
    /// On a Node or Machine: asks for its replacement. The value is shown as the reason.
    pub const REPLACE: &str = "machine.sapcloud.io/replace";
    /// On a Node or Machine: `true` exempts it from planned disruption. On a pod: from the age limit.
    pub const DO_NOT_DISRUPT: &str = "machine.sapcloud.io/do-not-disrupt";
    /// On a pod: Karpenter's spelling of [`DO_NOT_DISRUPT`].
    pub const KARPENTER_DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
    /// On a pod: `false` keeps the autoscaler, and the age limit, from draining its Node.
    pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    /// On a stand-in: the Machine whose place it is to take.
    pub const REPLACES: &str = "machine.sapcloud.io/replaces";
    /// On an unreachable Machine: since when it needs a stand-in.
    pub const AWAITING_STAND_IN: &str = "machine.sapcloud.io/awaiting-stand-in";
    /// On a Machine whose planned replacement has begun: `age`, `request` or `notice`.
    pub const PLANNED_REPLACEMENT: &str = "machine.sapcloud.io/planned-replacement";
    /// On a Machine that needs a stand-in: the name, number and earliest time of the present try.
    pub const STAND_IN_TRY: &str = "machine.sapcloud.io/stand-in-try";
    /// On a Machine past its age limit: the pod or budget that keeps it.
    pub const PASSED_OVER: &str = "machine.sapcloud.io/passed-over";
    /// On an unreachable Machine: when the outage brake engaged, and over how many machines.
    pub const OUTAGE_RECORD: &str = "machine.sapcloud.io/outage-record";
    /// On a set: its rollout's turn, soak and failures, as JSON.
    pub const ROLLOUT_RECORD: &str = "machine.sapcloud.io/rollout-record";
    /// On a set: its latest machines that failed soon after they had joined.
    pub const RECENT_FAILURES: &str = "machine.sapcloud.io/recent-failures";
    /// On a set and its deployment: the number of the template.
    pub const REVISION: &str = "deployment.kubernetes.io/revision";
    /// On a set: the revisions that it had before.
    pub const REVISION_HISTORY: &str = "deployment.kubernetes.io/revision-history";
    /// On a set: the deployment's replicas when the set was last resized.
    pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
    /// On a set: those replicas plus the surge.
    pub const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
    /// On a set: its Nodes carry the taint of the same key.
    pub const PREFER_NO_SCHEDULE: &str = "deployment.machine.sapcloud.io/prefer-no-schedule";
    /// On a set or deployment: lifts the overshoot freeze once.
    pub const UNFREEZE: &str = "safety.machine.sapcloud.io/unfreeze";
    /// On a Machine, followed by a name: deletion waits before the drain.
    pub const PRE_DRAIN_HOOK_PREFIX: &str = "pre-drain.hook.machine.sapcloud.io/";
    /// On a Machine, followed by a name: deletion waits before the VM is deleted.
    pub const PRE_TERMINATE_HOOK_PREFIX: &str = "pre-terminate.hook.machine.sapcloud.io/";
    /// On a deployment: the fewest replicas that the stock autoscaler may give it.
    pub const GROUP_MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    /// On a deployment: the most. With both bounds it is a node group.
    pub const GROUP_MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    /// On a deployment, followed by a name: an option of its node group.
    pub const GROUP_OPTION_PREFIX: &str = "autoscaler.gardener.cloud/";
    /// On a controller's Lease: the settings of its leader, as JSON, for `kubectl mcm`.
    pub const SETTINGS: &str = "machine.sapcloud.io/settings";
    /// Written by `kubectl apply`, and never copied to a set.
    pub const KUBECTL_LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    /// On a Node: the pods that its drain removes, if others come back in spite of the cordon.
    pub const DRAIN_RESIDENTS: &str = "machine.sapcloud.io/drain-residents";
    /// On a pod: it mirrors a static pod, so a drain leaves it.
    pub const MIRROR_POD: &str = "kubernetes.io/config.mirror";
}

/// Finalizer names.
pub mod finalizer {
    /// On Machines, sets, deployments and classes.
    pub const MANAGER: &str = "machine.sapcloud.io/machine-controller-manager";
    /// On Secrets that a class names.
    pub const SECRET: &str = "machine.sapcloud.io/machine-controller";
    /// On the Nodes of Machines.
    pub const NODE: &str = "node.machine.sapcloud.io/machine-controller";
    /// Kubernetes sets it on an owner that is deleted without its children.
    pub const ORPHAN: &str = "orphan";
    /// Kubernetes sets it on an owner that is deleted after its children.
    pub const FOREGROUND_DELETION: &str = "foregroundDeletion";
}

/// Taint keys.
pub mod taint {
    /// With `NoSchedule`: the Node has not finished joining.
    pub const CRITICAL_COMPONENTS_NOT_READY: &str =
        "node.gardener.cloud/critical-components-not-ready";
    /// With `PreferNoSchedule`: a rollout will replace or update the Node.
    pub const PREFER_NO_SCHEDULE: &str = "deployment.machine.sapcloud.io/prefer-no-schedule";
    /// With `NoSchedule`: the Node's machine has failed and is kept.
    pub const PRESERVED: &str = "node.machine.sapcloud.io/preserved";
    /// With `NoSchedule`: what a pod must tolerate to be scheduled to a cordoned Node.
    pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
}

/// Types of the conditions that a Machine has beside the copies of its Node's.
pub mod machine_condition {
    /// The drain timeout runs from its transition time.
    pub const DRAIN_STARTED: &str = "DrainStarted";
    /// Since its transition time, the controller has seen the Node not ready or read-only.
    pub const NODE_DEAD: &str = "NodeDead";
}

/// Types of the conditions that the machine controller sets on Nodes.
pub mod node_condition {
    /// The Node's machine is being deleted.
    pub const TERMINATING: &str = "Terminating";
    /// The reason tells how far an in-place update has come.
    pub const IN_PLACE_UPDATE: &str = "InPlaceUpdate";
    /// The Node's machine is preserved.
    pub const PRESERVED: &str = "Preserved";
}

/// Words that one controller writes and the other reads.
pub mod value {
    /// The reason of the condition `Terminating` if the machine had failed.
    pub const UNHEALTHY: &str = "Unhealthy";
    /// The reason of the condition `InPlaceUpdate` once the update has succeeded.
    pub const UPDATE_SUCCESSFUL: &str = "UpdateSuccessful";
    /// The label `update-result` of a Node whose agent has updated it.
    pub const RESULT_SUCCESSFUL: &str = "successful";
}

/// The key of a class's Secret that holds the script a new VM starts with.
pub const USER_DATA: &str = "userData";
