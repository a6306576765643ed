//! A history: the settings, and what users and faults do at which times.

mod drain_rules;
mod drivers;
mod generate;
mod hazards;
mod impatience;
mod planned;
mod setup;
mod throttling;

use mcm_core::{Kind, Side};
use mcm_provider::Code;

pub(crate) use self::drain_rules::{GivenBy, TimeoutSettings};
pub(crate) use self::planned::{NOTICE_TAINT, PlannedSettings, WINDOW_LENGTH, WINDOW_PERIOD};
pub(crate) use self::setup::{
    CloudBehavior, HistorySetup, IdSpelling, Lookup, NAMESPACE, NodeNames, Pool, PoolStrategy,
    SecondCreation, pool_name, template,
};
use crate::clock::Millis;

#[derive(Clone, Debug)]
pub(crate) struct History {
    /// Seeds the latencies until the first entry.
    pub(crate) latency_seed: u64,
    pub(crate) setup: HistorySetup,
    pub(crate) entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) at: Millis,
    /// Reseeds the latencies, so that dropping an earlier entry changes the run little.
    pub(crate) latency_seed: u64,
    pub(crate) input: Input,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Input {
    /// An action on a deployment, by its number.
    Pool(usize, PoolAction),
    /// An action on the n-th oldest Machine, modulo their number.
    Machine(usize, MachineAction),
    NewestMachine(MachineAction),
    /// A fault that lasts for a time.
    Timed(TimedFault, Millis),
    Once(OneOffFault),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum PoolAction {
    Scale(i64),
    /// Rolls out this version of the template.
    Roll(i64),
    Pause(bool),
    RollBack,
    Reclaim {
        retain: bool,
        cap: i64,
    },
    AutoPreserve(i64),
    AutoscalerUp,
    /// Removes `spec.replicas`, as applying a manifest without it does.
    DropReplicas,
    /// The emergency stop, for this long or until a person lifts it.
    Suspend(Option<Millis>),
    /// Resumes a halted rollout.
    EndHalt,
    /// Asks for a retry of every machine, whether or not it fails.
    Retry,
    DeleteOldestSet,
    Delete,
    Create,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum MachineAction {
    /// `None` removes the annotation.
    Preserve {
        on_node: bool,
        value: Option<&'static str>,
    },
    /// Sets `when-failed` on the Machine, with a length of its own.
    PreserveWhenFailedFor(Millis),
    /// Sets or removes `replace`.
    Replace {
        on_node: bool,
        is_set: bool,
    },
    /// Sets or removes `do-not-disrupt`.
    Exempt {
        on_node: bool,
        is_set: bool,
    },
    /// The cloud taints the Node with a notice that `replace-on` names.
    Notice,
    LabelForced,
    Delete,
    DeleteNode,
    AutoscalerDown,
    BindPod(PodKind),
    MistypeNodeLabel {
        as_other_node: bool,
    },
    /// Adds a lifecycle hook, and removes it after `span`.
    Hook {
        before_drain: bool,
        span: Millis,
    },
    /// Adds upstream's hook, and removes it after this long.
    SuspendInstanceDeletion(Millis),
    /// The Node reports `KernelDeadlock` for this long.
    Deadlock(Millis),
    RestoreFromManifest,
    /// The kubelet sends no heartbeat for this long.
    Silence(Millis),
    /// The kubelet reports `NotReady` for this long, or for ever.
    Break(Option<Millis>),
    VanishVm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodKind {
    Plain,
    WithVolume,
    /// The pod tolerates every taint, and its successor comes back to the same Node.
    Tolerating,
    /// The pod's containers have ended, and a finalizer keeps it.
    Finished,
    OfDaemonSet,
    /// The pod has `do-not-disrupt`.
    Protected,
    /// The pod asks a drain to leave it alone.
    Skipped,
    /// The pod asks a drain to wait until it has completed, which it may never do.
    Job,
    /// The pod's drain rule is no valid one.
    InvalidRule,
    /// The pod has this `drain-order`.
    Ordered(i8),
    Critical,
    CriticalWithVolume,
}

impl PodKind {
    /// What a Node may run in a history with drain rules.
    pub(crate) const RULED: [Self; 9] = [
        Self::Plain,
        Self::WithVolume,
        Self::Skipped,
        Self::Job,
        Self::InvalidRule,
        Self::Ordered(-1),
        Self::Ordered(5),
        Self::Critical,
        Self::CriticalWithVolume,
    ];
    pub(crate) const ALL: [Self; 5] =
        [Self::Plain, Self::WithVolume, Self::Tolerating, Self::Finished, Self::OfDaemonSet];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProgramId {
    Machines,
    Sets,
}

impl ProgramId {
    pub(crate) const ALL: [Self; 2] = [Self::Machines, Self::Sets];
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum TimedFault {
    WatchHeld(ProgramId, Kind),
    /// Conflicts, refusals and lost replies.
    FlakyApi,
    SlowApi,
    ApiOutage(Side),
    Driver(DriverFault),
    LateListings,
    BlindCloud,
    /// The kubelets of one deployment, or of all, send no heartbeat.
    Partition(Option<usize>),
    /// Like a partition, and the VMs that are made meanwhile join only afterwards.
    NetworkOutage(Option<usize>),
    /// The cloud allows no more VMs than there are.
    Quota,
    /// The cloud lets one call through in each `interval`, and refuses the others as too many.
    Throttling {
        interval: Millis,
        only_changes: bool,
    },
    /// The VMs that are made meanwhile join, and soon report `NotReady` for good.
    BadImage,
    NodesNeverJoin,
    /// The kubelets of VMs without a Machine send no heartbeat.
    SilentOrphans,
    /// A creation makes no VM, and answers with the ID of a running one.
    DuplicateIds,
    /// The machine controller runs with the kubeconfig of an empty cluster.
    WrongTarget,
    Down(ProgramId),
    ClosedBudget {
        misconfigured: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DriverFault {
    /// `None` is a hang.
    pub(crate) code: Option<Code>,
    /// The share of calls that the fault hits.
    pub(crate) percent: u64,
    /// The fault spares read-only calls.
    pub(crate) only_changes: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum OneOffFault {
    Relist(ProgramId, Kind),
    /// The process is killed just after that many more writes, or at once.
    Crash {
        program: ProgramId,
        after_writes: u32,
    },
    /// A VM for which there never was a Machine.
    StrayVm,
    ClockStep(Millis),
    /// The machine controller is killed inside its next creation.
    CrashInCreation {
        downtime: Millis,
    },
    /// One cluster's etcd goes back to a snapshot of this age.
    Restore {
        side: Side,
        age: Millis,
    },
    Migration,
    /// A new version of the driver lists the IDs in another spelling.
    RespellIds,
    /// Deletes up to this many Nodes with one command.
    DeleteNodes(usize),
    /// Stops up to this many VMs of the first deployment for good. They still exist.
    StopVms(usize),
}
