//! Every label, annotation, finalizer, taint and Node condition that the controllers read or write.
//!
//! Labels and annotations are declared with who writes them and where they count. [`all`] lists
//! them, for the manual and for the warnings about keys that are nearly right.

#[macro_use]
mod table;

pub use self::table::{KeyForm, KeyInfo, KeyPlace, KeyWriter};

/// Every label, and then every annotation.
pub fn all() -> impl Iterator<Item = &'static KeyInfo> + Clone {
    label::ALL.iter().chain(annotation::ALL)
}

/// Label keys.
pub mod label {
    declare_keys! {
        Label:
        /// The name of the machine's Node.
        NODE = "node", by Controller, on [Machine];
        /// Gardener sets it to the deployment's name, and its autoscaler finds a pool's Machines by
        /// it. Machines with the same value also share the replacement limit.
        GROUP = "name", by Neighbour, on [Machine];
        /// A hash of the template, which tells the sets of a deployment apart.
        TEMPLATE_HASH = "machine-template-hash", by Controller, on [Set, Machine];
        /// With `True`, the set is frozen: it has far too many machines, and creates no more.
        FREEZE = "freeze",
            by Controller, on [Deployment, Set], see "rollouts.md#the-overshoot-freeze";
        /// The set is an old one in an in-place update, and creates no machines.
        SCALE_UP_DISABLED = "node.machine.sapcloud.io/scale-up-disabled", by Controller, on [Set];
        /// With `True`, a deletion of the Machine ignores disruption budgets, hooks and a
        /// suspension, and the machine is not retained.
        FORCE_DELETION = "force-deletion",
            by Person, on [Machine], see "retention.md#what-ends-a-retention";
        /// With `True`, the drain for an in-place update or of a kept machine is forced. For a
        /// deletion, use `force-deletion`.
        FORCE_DRAIN = "force-drain", by Person, on [Machine];
        /// The name of the Node's Machine.
        MACHINE_NAME = "node.gardener.cloud/machine-name", by Controller, on [Node];
        /// The Node needs an in-place update.
        CANDIDATE_FOR_UPDATE = "node.machine.sapcloud.io/candidate-for-update",
            by Controller, on [Node];
        /// Starts the Node's in-place update. You set it under `Manual`, and the controller does
        /// under `Auto`.
        SELECTED_FOR_UPDATE = "node.machine.sapcloud.io/selected-for-update", by Person, on [Node];
        /// `successful` or `failed`, from the agent that updates the Node in place. The Machine
        /// briefly has a copy.
        UPDATE_RESULT = "node.machine.sapcloud.io/update-result", by Neighbour, on [Machine, Node];
        /// The machine is retained. The value is the pool that it has left.
        RETAINED_FROM = "machine.sapcloud.io/retained-from", by Controller, on [Machine];
        /// The zone that metrics report.
        ZONE = "topology.kubernetes.io/zone", by Neighbour, on [NodeTemplate];
        /// Cluster API's spelling of the annotation `machine.sapcloud.io/drain`.
        CLUSTER_API_DRAIN = "cluster.x-k8s.io/drain",
            by Person, on [Pod], see "drain.md#rules-for-pods";
        /// Load balancers stop sending traffic to the Node. A deletion sets it if the pool has
        /// `load-balancer-drain`.
        EXCLUDE_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers",
            by Neighbour, on [Node], see "drain.md#load-balancers";
        /// With any value, the Node is in one of Gardener's worker pools.
        NODE_AGENT_SECRET = "worker.gardener.cloud/gardener-node-agent-secret-name",
            by Neighbour, on [NodeTemplate, Node];
    }
}

/// Annotation keys.
pub mod annotation {
    declare_keys! {
        Annotation:
        /// A scale-down takes machines with lower numbers first. The default is 3.
        PRIORITY = "machinepriority.machine.sapcloud.io", by Person, on [Machine];
        /// When the autoscaler chose the machine for deletion.
        MARKED_FOR_DELETION_TIME = "machine.sapcloud.io/marked-for-deletion-time",
            by Controller, on [Machine];
        /// When the autoscaler last changed the replicas.
        SCALER_TIME = "machine.sapcloud.io/last-deployment-replica-change-by-scaler-time",
            by Neighbour, on [Deployment, Set];
        /// The machines to delete, separated by commas. The autoscaler writes it too.
        TRIGGER_DELETION = "node.machine.sapcloud.io/trigger-deletion-by-mcm",
            by Person, on [Deployment], see "rollouts.md#deleting-a-chosen-machine";
        /// Overrides the creation timeout without a rollout.
        EFFECTIVE_CREATION_TIMEOUT = "node.machine.sapcloud.io/effective-creation-timeout",
            by Person, on [Deployment, Set, Machine], see "creation-timeout.md";
        /// How long the creation has waited for its turn at the driver. The creation deadline is
        /// that much later.
        CREATION_DELAY = "machine.sapcloud.io/creation-delay",
            by Controller, on [Machine], see "driver-calls.md";
        /// Each new value has a failing creation or deletion tried again now, without waiting for
        /// its back-off.
        RETRY = "machine.sapcloud.io/retry", by Person, on [Machine], see "kubectl.md#commands";
        /// How long the machine took to join.
        JOIN_DURATION = "node.machine.sapcloud.io/machine-join-duration",
            by Controller, on [Machine];
        /// The name of the machine's Node, if that is too long for the label `node`.
        NODE_NAME = "machine.sapcloud.io/node-name", by Controller, on [Machine];
        /// The provider ID of a VM that a failed creation has left, until `spec.providerID` is set.
        /// Deleting the Machine deletes that VM.
        FAILED_PROVIDER_ID = "machine.sapcloud.io/failed-provider-id", by Controller, on [Machine];
        /// The machine's Node was deleted. With `waiting`, the machine goes when the replacement
        /// limit allows. With `held`, the brake is on, and it stays until a person deletes it.
        DELETED_NODE = "machine.sapcloud.io/deleted-node", by Controller, on [Machine];
        /// Why the Machine is about to be deleted, as JSON. Setting it deletes nothing.
        DISRUPTION = "machine.sapcloud.io/disruption", by Controller, on [Machine], see "history.md";
        /// The node template that was applied last.
        LAST_APPLIED_TEMPLATE = "node.machine.sapcloud.io/last-applied-anno-labels-taints",
            by Controller, on [Node];
        /// The virtual capacity that was applied last.
        LAST_APPLIED_VIRTUAL_CAPACITY = "node.machine.sapcloud.io/last-applied-virtual-capacity",
            by Controller, on [Node];
        /// `1` if no Machine names the Node, or its machine is retained.
        NOT_MANAGED = "node.machine.sapcloud.io/not-managed-by-mcm", by Controller, on [Node];
        /// Why the Node's agent could not update it in place.
        UPDATE_FAILED_REASON = "node.machine.sapcloud.io/update-failed-reason",
            by Neighbour, on [Node];
        /// Preserves the machine, either `now` or `when-failed`. `false` releases it. The
        /// controller writes `auto-preserved`.
        PRESERVE = "node.machine.sapcloud.io/preserve",
            by Person, on [Machine, Node], see "preservation.md";
        /// How long `when-failed` preserves the machine, such as `7d`, in place of the preserve
        /// timeout.
        PRESERVE_WHEN_FAILED_FOR = "machine.sapcloud.io/preserve-when-failed-for",
            by Person, on [Machine], see "preservation.md";
        /// `when-failed`, kept here while `now` has taken its place in `preserve`. It applies again
        /// once `now` is gone.
        PRESERVE_AFTERWARDS = "machine.sapcloud.io/preserve-afterwards",
            by Person, on [Machine], see "preservation.md";
        /// The last value of `preserve` that was seen on the machine's Node.
        LAST_APPLIED_NODE_PRESERVE = "node.machine.sapcloud.io/last-applied-node-preserve-value",
            by Controller, on [Machine];
        /// The `preserve` request for which the present expiry was set, or `none`.
        PRESERVED_FOR = "machine.sapcloud.io/preserved-for", by Controller, on [Machine];
        /// With `true`, the autoscaler does not remove the Node. This is how we hold a Node.
        SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled",
            by Controller, on [Node];
        /// Says that `scale-down-disabled` is ours to remove.
        SCALE_DOWN_DISABLED_BY_MCM = "cluster-autoscaler.kubernetes.io/scale-down-disabled-by-mcm",
            by Controller, on [Node];
        /// The reasons for which the Node is held, separated by commas.
        HELD_FOR = "machine.sapcloud.io/held-for", by Controller, on [Node];
        /// The value of `scale-down-disabled` that is put back when the hold ends.
        HOLD_OVERRIDES = "machine.sapcloud.io/hold-overrides", by Controller, on [Node];
        /// When a `--cascade=foreground` deletion of its owner reached the Machine. While this
        /// annotation stays, the VM is not deleted.
        KEPT_FROM_CASCADE = "machine.sapcloud.io/kept-from-cascade",
            by Controller, on [Machine], see "retention.md#before-it-has-failed";
        /// `Retain` if that is the set's policy, whether by annotation or by flag.
        EFFECTIVE_RECLAIM_POLICY = "machine.sapcloud.io/effective-reclaim-policy",
            by Controller, on [Set];
        /// The object's own UID, while it detaches its children after a deletion with
        /// `--cascade=orphan`.
        ORPHANING = "machine.sapcloud.io/orphaning", by Controller, on [Deployment, Set];
        /// The machine has failed and waits to be retained, because its pool is at the cap.
        AWAITING_RETENTION = "machine.sapcloud.io/awaiting-retention", by Controller, on [Machine];
        /// The machine has failed, and has a place under the cap of the named deployment. It is
        /// retained as soon as its replacement exists.
        LEAVING_FOR_RETENTION = "machine.sapcloud.io/leaving-for-retention",
            by Controller, on [Machine];
        /// The time and the description of the failure for which the machine is retained.
        RETAINED_BECAUSE = "machine.sapcloud.io/retained-because", by Controller, on [Machine];
        /// A lower cap has ended the machine's automatic preservation. It is not preserved again
        /// for this failure.
        AUTO_PRESERVATION_WITHDRAWN = "machine.sapcloud.io/auto-preservation-withdrawn",
            by Controller, on [Machine];
        /// What becomes of a failed machine that had joined: `Delete` or `Retain`. Any other value
        /// is read as `Retain`.
        RECLAIM_POLICY = "machine.sapcloud.io/reclaim-policy",
            by Person, on [Deployment, Set], see "retention.md";
        /// How many failed machines may be retained. With a value that is no number, the flag
        /// applies.
        MAX_RETAINED_MACHINES = "machine.sapcloud.io/max-retained-machines",
            by Person, on [Deployment, Set], see "retention.md";
        /// With `true`, no Node of the pool is held for a rollout or a replacement.
        DISABLE_HOLDS = "machine.sapcloud.io/disable-autoscaler-annotation-management",
            by Person, on [Deployment, Set, NodeTemplate], see "autoscaler.md";
        /// How many unhealthy machines are replaced at a time: a number or a percentage. Any other
        /// value is read as at most 1.
        MAX_CONCURRENT_REPLACEMENTS = "machine.sapcloud.io/max-concurrent-replacements",
            by Person, on [Deployment, Set, NodeTemplate];
        /// The health timeout by Node condition, as in `Ready=5m,KernelDeadlock=30s`.
        HEALTH_TIMEOUTS = "machine.sapcloud.io/health-timeouts",
            by Person, on [Deployment, Set, NodeTemplate], see "machines.md#health-timeouts-by-condition";
        /// How long a deleted machine's VM runs on after its Node was taken out of the load
        /// balancers.
        LOAD_BALANCER_DRAIN = "machine.sapcloud.io/load-balancer-drain",
            by Person, on [Deployment, Set, NodeTemplate], see "drain.md#load-balancers";
        /// The age at which a machine is replaced, such as `30d`.
        MAX_AGE = "machine.sapcloud.io/max-age",
            by Person, on [Deployment, Set, NodeTemplate], see "replacing.md#an-age-limit";
        /// The taints and conditions that ask for a replacement, as in `taint:KEY,condition:TYPE`.
        REPLACE_ON = "machine.sapcloud.io/replace-on",
            by Person, on [Deployment, Set, NodeTemplate], see "replacing.md#on-a-taint-or-condition";
        /// When planned disruption may begin, as in `0 22 * * mon-fri 6h Europe/Berlin`.
        MAINTENANCE_WINDOW = "machine.sapcloud.io/maintenance-window",
            by Person, on [Deployment, Set, NodeTemplate], see "gate.md#maintenance-windows";
        /// Which of `age`, `rollout` and `request` wait for the window.
        MAINTENANCE_APPLIES_TO = "machine.sapcloud.io/maintenance-applies-to",
            by Person, on [Deployment, Set, NodeTemplate], see "gate.md#maintenance-windows";
        /// The emergency stop, until an RFC 3339 time or `forever`.
        SUSPEND_UNTIL = "machine.sapcloud.io/suspend-until",
            by Person, on [Deployment, Set, NodeTemplate], see "emergency-stop.md";
        /// Deployments with the same value take turns with their planned disruption.
        DISRUPTION_GROUP = "machine.sapcloud.io/disruption-group",
            by Person, on [Deployment, NodeTemplate], see "gate.md#one-zone-after-another";
        /// How many new machines a rollout tries first: a number or a percentage.
        ROLLOUT_CANARY = "machine.sapcloud.io/rollout-canary",
            by Person, on [Deployment, NodeTemplate], see "gate.md#canaries";
        /// How long the canaries must run without a break.
        ROLLOUT_SOAK = "machine.sapcloud.io/rollout-soak",
            by Person, on [Deployment, NodeTemplate], see "gate.md#canaries";
        /// How many new machines must fail or turn unhealthy to halt a rollout.
        ROLLOUT_MAX_FAILURES = "machine.sapcloud.io/rollout-max-failures",
            by Person, on [Deployment, NodeTemplate], see "gate.md#canaries";
        /// Asks for the machine's replacement. The value is shown as the reason. In a template the
        /// annotation is ignored.
        REPLACE = "machine.sapcloud.io/replace",
            by Person, on [Machine, Node], see "replacing.md#one-machine";
        /// `true` exempts the machine from planned disruption. On a pod, it exempts the pod's Node
        /// from the age limit.
        DO_NOT_DISRUPT = "machine.sapcloud.io/do-not-disrupt",
            by Person, on [Machine, Node, Pod], see "gate.md#exempting-a-machine";
        /// Karpenter's spelling of `do-not-disrupt`.
        KARPENTER_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt", by Neighbour, on [Pod];
        /// With `false`, neither the autoscaler nor the age limit drains the pod's Node.
        SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict", by Neighbour, on [Pod];
        /// The machine is a stand-in for the Machine of this name.
        REPLACES = "machine.sapcloud.io/replaces", by Controller, on [Machine];
        /// Since when the machine has needed a stand-in, because it is unreachable past its health
        /// timeout.
        AWAITING_STAND_IN = "machine.sapcloud.io/awaiting-stand-in", by Controller, on [Machine];
        /// The machine's planned replacement has begun, for the cause `age`, `request` or `notice`.
        PLANNED_REPLACEMENT = "machine.sapcloud.io/planned-replacement",
            by Controller, on [Machine];
        /// The present try to make the machine's stand-in: its name, its number and its earliest
        /// time.
        STAND_IN_TRY = "machine.sapcloud.io/stand-in-try", by Controller, on [Machine];
        /// The pod or disruption budget because of which the age limit passes over the machine.
        PASSED_OVER = "machine.sapcloud.io/passed-over", by Controller, on [Machine];
        /// The machine's deletion is suspended. It goes on only after a live read of the set shows
        /// that the suspension is over.
        SUSPENSION_SEEN = "machine.sapcloud.io/suspension-seen", by Controller, on [Machine];
        /// A write that means nothing. A controller whose watch shows it knows that its cache is
        /// current.
        WATCH_MARKER = "machine.sapcloud.io/watch-marker", by Controller, on [Machine, Node];
        /// A rollout to this set is under way, so the machine controller holds each new Node.
        HOLD_NEW_NODES = "machine.sapcloud.io/hold-new-nodes", by Controller, on [Set];
        /// When the outage brake came on for the machine, and how many machines it counted then.
        OUTAGE_RECORD = "machine.sapcloud.io/outage-record", by Controller, on [Machine];
        /// The state of the rollout to this set, as JSON: its turn in the disruption group, its
        /// soak and its failures.
        ROLLOUT_RECORD = "machine.sapcloud.io/rollout-record", by Controller, on [Set];
        /// A machine of the set was replaced without a stand-in. The pool keeps its turn in the
        /// disruption group until the successor has joined.
        SUCCESSOR_AWAITED = "machine.sapcloud.io/successor-awaited", by Controller, on [Set];
        /// The set's latest machines that failed soon after they had joined.
        RECENT_FAILURES = "machine.sapcloud.io/recent-failures", by Controller, on [Set];
        /// The revision of the template, which a rollback can name.
        REVISION = "deployment.kubernetes.io/revision", by Controller, on [Deployment, Set];
        /// The revisions that the set had before.
        REVISION_HISTORY = "deployment.kubernetes.io/revision-history", by Controller, on [Set];
        /// The deployment's replicas when the set was last resized.
        DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas", by Controller, on [Set];
        /// The deployment's replicas plus its surge, when the set was last resized.
        MAX_REPLICAS = "deployment.kubernetes.io/max-replicas", by Controller, on [Set];
        /// The set's Nodes have the taint with the same key, because a rollout will replace them.
        PREFER_NO_SCHEDULE = "deployment.machine.sapcloud.io/prefer-no-schedule",
            by Controller, on [Set];
        /// Lets a frozen set create machines once more.
        UNFREEZE = "safety.machine.sapcloud.io/unfreeze",
            by Person, on [Deployment, Set], see "rollouts.md#the-overshoot-freeze";
        /// A hook. The Machine's deletion waits before the drain, until this is removed.
        PRE_DRAIN_HOOK_PREFIX = "pre-drain.hook.machine.sapcloud.io/",
            by Person, on [Machine], see "drain.md#hooks";
        /// A hook. The Machine's deletion waits before it deletes the VM, until this is removed.
        PRE_TERMINATE_HOOK_PREFIX = "pre-terminate.hook.machine.sapcloud.io/",
            by Person, on [Machine], see "drain.md#hooks";
        /// Upstream's hook. The Machine's deletion waits before it deletes the VM, until this is
        /// removed. It waits even with `force-deletion`.
        SUSPEND_INSTANCE_DELETION_PREFIX = "suspend-instance-deletion.node.machine.sapcloud.io/",
            by Person, on [Machine], see "drain.md#hooks";
        /// The fewest replicas that the stock autoscaler may give the deployment.
        GROUP_MIN_SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size",
            by Person, on [Deployment], see "autoscaler.md";
        /// The most replicas that the stock autoscaler may give the deployment. The autoscaler sees
        /// only deployments that have both bounds.
        GROUP_MAX_SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size",
            by Person, on [Deployment], see "autoscaler.md";
        /// Overrides one of the autoscaler's flags for this deployment.
        GROUP_OPTION_PREFIX = "autoscaler.gardener.cloud/",
            by Neighbour, on [Deployment], see "autoscaler.md";
        /// The settings of the controller's leader, as JSON, for `kubectl mcm`.
        SETTINGS = "machine.sapcloud.io/settings", by Controller, on [Lease], see "kubectl.md";
        /// Written by `kubectl apply`, and never copied to a set.
        KUBECTL_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration",
            by Neighbour, on [Deployment];
        /// The pods that were on the Node when its drain began. Written only if others come back in
        /// spite of the cordon.
        DRAIN_RESIDENTS = "machine.sapcloud.io/drain-residents",
            by Controller, on [Node], see "drain.md#pods-that-come-back";
        /// When the deletion of its Machine took the Node out of the load balancers.
        EXCLUDED_SINCE = "machine.sapcloud.io/excluded-since",
            by Controller, on [Node], see "drain.md#load-balancers";
        /// With `skip`, a drain leaves the pod alone. With `wait-completed`, a drain waits for the
        /// pod to end.
        DRAIN = "machine.sapcloud.io/drain", by Person, on [Pod], see "drain.md#rules-for-pods";
        /// The pod's wave in a drain. Lower numbers go first, and the default is 0.
        DRAIN_ORDER = "machine.sapcloud.io/drain-order", by Person, on [Pod], see "drain.md#waves";
        /// The pod mirrors a static pod, so a drain leaves it alone.
        MIRROR_POD = "kubernetes.io/config.mirror", by Neighbour, on [Pod];
    }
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
    /// A cluster autoscaler does not count the Node as one of its pool's.
    pub const AUTOSCALER_DELETING: &str = "ToBeDeletedByClusterAutoscaler";
    /// A cluster autoscaler takes the Node for not ready, and so not as the model for new ones.
    pub const AUTOSCALER_UNREADY: &str = "startup-taint.cluster-autoscaler.kubernetes.io/retained";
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
    /// The Machine is being deleted, and the reason and the message say why.
    pub const DISRUPTED: &str = "Disrupted";
    /// The drain timeout runs from its transition time.
    pub const DRAIN_STARTED: &str = "DrainStarted";
    /// Since its transition time, the controller has seen the Node not ready or read-only.
    pub const NODE_DEAD: &str = "NodeDead";
    /// Followed by the type of a Node condition, whose health timeout runs from the transition time.
    pub const HEALTH_TIMEOUT_PREFIX: &str = "HealthTimeout.";
    /// The Node is drained, and only hooks keep the VM. The owners of upstream's hook wait for this.
    pub const INSTANCE_DELETION_SUSPENDED: &str = "InstanceDeletionSuspended";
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
