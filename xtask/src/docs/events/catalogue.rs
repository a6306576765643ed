//! Every Event that the controllers send. A test compares this list with their source.

use EventSource::{Both, MachineController, SetController};
use EventSubject::{Class, Deployment, Lease, Machine, Secret, Set};

/// The kind of object that an Event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EventSubject {
    Machine,
    Set,
    Deployment,
    Class,
    Secret,
    Lease,
}

/// The program that sends an Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EventSource {
    MachineController,
    SetController,
    Both,
}

pub(super) struct EventInfo {
    pub(super) reason: &'static str,
    pub(super) is_warning: bool,
    pub(super) on: &'static [EventSubject],
    pub(super) source: EventSource,
    /// Markdown, with links from `docs/reference`.
    pub(super) meaning: &'static str,
}

const fn normal(
    reason: &'static str,
    on: &'static [EventSubject],
    source: EventSource,
    meaning: &'static str,
) -> EventInfo {
    EventInfo { reason, is_warning: false, on, source, meaning }
}

const fn warning(
    reason: &'static str,
    on: &'static [EventSubject],
    source: EventSource,
    meaning: &'static str,
) -> EventInfo {
    EventInfo { is_warning: true, ..normal(reason, on, source, meaning) }
}

/// A reason has two entries where it means different things on different kinds.
#[rustfmt::skip]
pub(super) const EVENTS: &[EventInfo] = &[
    // Creation
    warning("CreateBlocked", &[Machine], MachineController,
        "The creation waits, for example for its class, a Secret or a bootstrap token. It goes on \
         by itself when the cause is gone"),
    warning("CreateFailed", &[Machine], MachineController,
        "The driver could not create the VM, and the machine is now `CrashLoopBackOff`. The \
         message has the cloud's error. [The controller tries again](machines.md#creation)"),
    warning("CreateThrottled", &[Machine], MachineController,
        "The cloud refuses requests as too many, so [the creation \
         waits](driver-calls.md#throttling). This is no failure"),
    normal("Created", &[Machine], MachineController,
        "The VM exists, after earlier attempts had failed. A creation that succeeds at once has \
         no Event"),
    warning("CreateNotRepeated", &[Machine], MachineController,
        "An interrupted creation left a VM that has a Node already, and the Machine has adopted \
         it. The VM [may lack the driver's last steps](clouds.md#what-each-cloud-loses)"),
    warning("CannotStoreVM", &[Machine], MachineController,
        "The API server refuses to store the new VM's provider ID or Node name in the Machine"),
    warning("DuplicateProviderID", &[Machine], MachineController,
        "The provider ID belongs to another Machine. So a creation does not store it, and a \
         deletion leaves that VM alone"),
    warning("NodeNotJoined", &[Machine], MachineController,
        "The VM has had no Node for `--autoscaler-join-timeout`. Look at the VM's console and its \
         user data"),
    warning("ShortCreationTimeout", &[Machine], MachineController,
        "The [creation timeout](creation-timeout.md) is shorter than the autoscaler's provision \
         time, so the autoscaler never backs off from a broken pool"),

    // Health
    warning("Unhealthy", &[Machine], MachineController,
        "The Node is missing or [unhealthy](machines.md#health). The machine is now `Unknown`, \
         and its health timeout runs"),
    normal("Healthy", &[Machine], MachineController,
        "The machine is `Running` again"),
    warning("Failed", &[Machine], MachineController,
        "The machine is now `Failed`, and the message says why. Its set replaces it, unless it is \
         preserved"),
    normal("NodeDeleted", &[Machine], MachineController,
        "The Machine is being deleted, because [its Node was \
         deleted](reliability.md#deleted-nodes)"),
    warning("ReplacementWaiting", &[Machine], MachineController,
        "The machine is due to be replaced, but has to wait, usually for [the replacement \
         limit](reliability.md#the-replacement-limit). The message says for what"),
    normal("StandInRequested", &[Machine], MachineController,
        "The machine is [unreachable](reliability.md#silent-machines) past its health timeout. It \
         keeps its VM until a stand-in has joined"),
    warning("OutageSuspected", &[Machine], MachineController,
        "[The brake](reliability.md#the-outage-brake) is on, so the machine is not replaced: many \
         machines are unreachable, or many Nodes were deleted at once"),
    normal("OutageProbe", &[Machine], MachineController,
        "The brake has been on for `--outage-probe-after`. This machine gets a stand-in, to show \
         whether the network works"),
    normal("OutageRuledOut", &[Machine], MachineController,
        "That stand-in has run for a health timeout, so the network works. The brake lifts for \
         this pool"),
    normal("InPlaceUpdating", &[Machine], MachineController,
        "The Node is drained, and its agent may now [update it in \
         place](rollouts.md#inplaceupdate)"),
    normal("InPlaceUpdateSuccessful", &[Machine], MachineController,
        "The Node's agent has reported that the update succeeded"),
    warning("InPlaceUpdateFailed", &[Machine], MachineController,
        "The Node's agent has reported a failure, or has not answered within the timeout"),

    // The Node, and what is wrong with a Machine
    warning("Invalid", &[Machine], MachineController,
        "A field of the Machine is wrong or unreadable. The controller leaves the Machine alone \
         until you fix or delete it"),
    warning("ClassUnusable", &[Machine], MachineController,
        "The class or one of its Secrets is missing. The machine runs on, but its VM could not be \
         deleted"),
    warning("ProviderIDMissing", &[Machine], MachineController,
        "An edit has removed the provider ID, and neither the driver nor the Node tells it. No \
         other VM is made"),
    warning("ProviderIDCorrected", &[Machine], MachineController,
        "The Node runs on a twin of the machine's VM, so the Machine has taken the twin's \
         provider ID. The other VM is now an orphan"),
    warning("NodeUnknown", &[Machine], MachineController,
        "The label `node` is missing and no Node is known as the machine's, so its health is not \
         checked"),
    warning("NodeShared", &[Machine], MachineController,
        "Several Machines name one Node, so none of them updates it"),
    warning("NodeContested", &[Machine], MachineController,
        "[Another installation](machines.md#two-installations-with-one-target-cluster) keeps \
         marking the Node as not managed. Upgrade that installation"),
    warning("NodeSyncFailed", &[Machine], MachineController,
        "The API server refuses a change to the Node, such as an invalid label from the node \
         template"),

    // Drain and deletion
    normal("Deleting", &[Machine], MachineController,
        "A person or another program has deleted the Machine. The message gives [the \
         reason](history.md)"),
    warning("DrainBlocked", &[Machine], MachineController,
        "The drain waits for a pod, usually because of a disruption budget or [the rule \
         `wait-completed`](drain.md#rules-for-pods). The message names the pod and the cause"),
    warning("DrainForced", &[Machine], MachineController,
        "The drain has deleted pods regardless of their disruption budgets. The message says why"),
    warning("DeleteFailed", &[Machine], MachineController,
        "The driver has failed to delete the VM, and is asked again. The message has its error"),
    warning("DeleteBlocked", &[Machine], MachineController,
        "The deletion waits, for example for a hook, a missing class or Secret, or [the \
         guard](reliability.md#the-guard). The message says for what"),
    normal("Suspended", &[Machine], MachineController,
        "[The emergency stop](emergency-stop.md) keeps this machine from being failed, drained or \
         deleted"),

    // Preservation and retention
    normal("Preserved", &[Machine], MachineController,
        "The machine is [preserved](preservation.md). The message says until when"),
    normal("PreservationEnded", &[Machine], MachineController,
        "The preservation has expired, or the machine was released"),
    normal("AutoPreserved", &[Machine], SetController,
        "The machine has failed, and its set [preserves it \
         automatically](preservation.md#automatically)"),
    normal("AutoPreservationWithdrawn", &[Machine], SetController,
        "`autoPreserveFailedMachineMax` was lowered, so the machine is no longer preserved"),
    warning("FailedAutoPreserve", &[Set], SetController,
        "The set cannot annotate a failed machine for preservation. Until it can, it deletes no \
         failed machine that could be preserved"),
    normal("Retained", &[Machine], SetController,
        "The machine has left its pool, and is [retained](retention.md). Its VM stays until you \
         delete the Machine"),
    normal("RetainedMachine", &[Set], SetController,
        "The named machine has left this set, and is [retained](retention.md)"),
    warning("RetentionLimitReached", &[Machine], SetController,
        "The machine has failed, but its pool [may retain no more](retention.md#at-the-cap). It \
         is neither deleted nor replaced"),
    normal("RetainedNodeDeleted", &[Machine], MachineController,
        "`--delete-retained-nodes` has deleted the Node object of this retained machine. The VM \
         stays"),
    normal("RetentionEnded", &[Machine], SetController,
        "The retained machine is being deleted: it has the label `force-deletion=True`, and its \
         pool is gone, being deleted or scaled to zero"),

    // Planned replacements and stand-ins
    normal("ReplacementStarted", &[Machine], SetController,
        "A [planned replacement](replacing.md) has begun. The message gives the cause, and says \
         whether a stand-in comes first"),
    normal("ReplacementWithdrawn", &[Machine], SetController,
        "The planned replacement is called off or postponed, and the machine stays"),
    normal("Replaced", &[Machine], SetController,
        "The planned replacement now deletes the machine"),
    normal("StandInCreated", &[Machine], SetController,
        "The set has created a [stand-in](replacing.md#stand-ins) for this machine"),
    warning("StandInFailed", &[Machine], SetController,
        "This machine's stand-in could not be created, has failed or was deleted. The machine \
         stays, and the set tries again"),
    normal("StandInWithdrawn", &[Machine], SetController,
        "This machine no longer needs its stand-in, so the set deletes the stand-in"),

    // Sets
    normal("SuccessfulCreate", &[Set], SetController,
        "The set has created the named Machine"),
    normal("SuccessfulDelete", &[Set], SetController,
        "The set has deleted the named Machine. The message gives [the reason](history.md)"),
    warning("FailedCreate", &[Set], SetController,
        "The set cannot create a Machine object. The condition `ReplicaFailure` has the same \
         cause. A cloud's error is `CreateFailed` on the Machine"),
    warning("FailedDelete", &[Set], SetController,
        "The set cannot delete a Machine object. The condition `ReplicaFailure` has the same \
         cause"),
    normal("FrozeMachineSet", &[Set], SetController,
        "The set has far too many machines and is [frozen](rollouts.md#the-overshoot-freeze), so \
         it makes no more"),
    normal("UnfrozeMachineSet", &[Set], SetController,
        "The set is no longer frozen"),
    warning("MachinesKeepFailing", &[Set], SetController,
        "Machines of this set keep failing after they have joined. Check the image of its \
         template"),

    // Deployments
    normal("ScalingMachineSet", &[Deployment], SetController,
        "The deployment has changed the size of one of its sets"),
    warning("MachineSetCreateError", &[Deployment], SetController,
        "The set for the current template cannot be created, so the rollout cannot begin"),
    warning("MachineSetReleased", &[Deployment], SetController,
        "The deployment has detached a set whose labels no longer match the selector. The set \
         keeps its machines until you delete it"),
    warning("SelectingAll", &[Deployment], SetController,
        "The selector is empty. The controller leaves the deployment alone until you fix it"),
    normal("DeploymentRollback", &[Deployment], SetController,
        "A rollback has restored the template of an earlier revision"),
    warning("DeploymentRollbackRevisionNotFound", &[Deployment], SetController,
        "A rollback changed nothing, because no set has that revision"),
    warning("DeploymentRollbackTemplateUnchanged", &[Deployment], SetController,
        "A rollback changed nothing, because that revision has the current template"),
    normal("CanarySoaked", &[Deployment], SetController,
        "The [canaries](gate.md#canaries) have run for long enough, and the rollout goes on"),
    warning("RolloutHalted", &[Deployment], SetController,
        "Too many new machines have failed or turned unhealthy, so the rollout is \
         [halted](gate.md#canaries). Roll back, change the template, or resume it"),
    normal("DisruptionWaiting", &[Deployment], SetController,
        "[The gate](gate.md#why-does-it-wait) makes a rollout or a planned replacement wait. The \
         message says for what"),
    normal("Suspended", &[Deployment], SetController,
        "[The emergency stop](emergency-stop.md) applies, so no machine of this pool is failed, \
         drained or deleted"),

    // The autoscaler
    normal("Autoscaled", &[Deployment], SetController,
        "[The stock autoscaler](autoscaler.md) has changed the replicas"),
    warning("InvalidNodeGroup", &[Deployment], SetController,
        "One of the autoscaler's bounds is missing or no integer, or the minimum is above the \
         maximum. The autoscaler ignores this pool"),
    warning("InvalidNodeGroupOption", &[Deployment], SetController,
        "An `autoscaler.gardener.cloud/` option cannot be read, so the autoscaler's own flag \
         applies"),
    warning("ShortCreationTimeout", &[Deployment], SetController,
        "The [creation timeout](creation-timeout.md) is not above the provision time that the \
         stock autoscaler uses for this pool. A deployment without a timeout of its own is \
         assumed to have `20m`"),
    warning("ReplicasRestored", &[Deployment], SetController,
        "`spec.replicas` was removed from an autoscaled deployment. The controller has written \
         the present size back"),
    normal("ReplicaReturned", &[Deployment], SetController,
        "Gardener's autoscaler removed a stand-in together with a replica. A stand-in is no \
         replica, so the controller has put that one back"),
    warning("ForeignMachine", &[Deployment], SetController,
        "`trigger-deletion-by-mcm` names a Machine that this deployment does not own. That \
         Machine is not deleted"),

    // Mistakes in any object
    warning("InvalidSpec", &[Set, Deployment], SetController,
        "The named field is invalid or unreadable. The controller leaves the object alone until \
         you fix or delete it"),
    warning("RequestRefused", &[Set, Deployment], SetController,
        "The API server refuses one of the controller's requests, for example because of a \
         webhook or a missing permission"),
    warning("InvalidAnnotation", &[Machine], MachineController,
        "An annotation of the Machine, its Node, its pool or a pod in its drain has an invalid \
         value. The message says how it is read instead"),
    warning("InvalidAnnotation", &[Set, Deployment], SetController,
        "An annotation has an invalid value. The message says how it is read instead"),
    warning("DoubtfulKey", &[Machine], MachineController,
        "A label or annotation of the Machine, its Node or a pod in its drain is [probably a \
         mistake](keys.md#mistakes). The message says why"),
    warning("DoubtfulKey", &[Set, Deployment], SetController,
        "A label or annotation of the object or its template is [probably a \
         mistake](keys.md#mistakes). The message says why"),

    // Orphans
    normal("OrphanVMDeleted", &[Class], MachineController,
        "The controller has deleted [a VM that no Machine has](machines.md#orphaned-vms)"),
    warning("OrphanVMKept", &[Class], MachineController,
        "An orphan is not deleted, for example because it still runs pods or the driver fails. \
         The message says why"),
    warning("OrphanSweepFailed", &[Class], MachineController,
        "The class's VMs cannot be listed, or the class has gone before [its last \
         sweep](reliability.md#the-last-sweep) was done. Look for leftover VMs in the cloud"),

    // The process
    warning("HistoryNotWritten", &[Secret], MachineController,
        "The Secret `machine-history` cannot be written, so machines go without an entry in \
         [the history](history.md). The message says why"),
    normal("LeaderElection", &[Lease], Both,
        "A replica has become the leader, or has stopped leading"),
];
