//! A history: the settings, and what users and faults do at which times.

mod generate;
mod hazards;
mod setup;

use mcm_core::{Kind, Side};
use mcm_provider::Code;

pub(crate) use self::setup::{
    CloudStyle, Lookup, NodeNames, Pool, Setup, Strategy, pool_name, template,
};
use crate::clock::Millis;

#[derive(Clone, Debug)]
pub(crate) struct History {
    /// Seeds the latencies until the first entry.
    pub(crate) noise: u64,
    pub(crate) setup: Setup,
    pub(crate) entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) at: Millis,
    /// Seeds the latencies from here on, so that dropping an earlier entry disturbs little.
    pub(crate) noise: u64,
    pub(crate) input: Input,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Input {
    /// Something done to a deployment, by its number.
    Pool(usize, PoolAction),
    /// Something done to the n-th oldest Machine, counting round.
    Machine(usize, MachineAction),
    NewestMachine(MachineAction),
    /// A fault that lasts for a time.
    Spell(Spell, Millis),
    Fault(Fault),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum PoolAction {
    Scale(i64),
    /// To this version of the template.
    Roll(i64),
    Pause(bool),
    RollBack,
    Reclaim {
        retain: bool,
        cap: i64,
    },
    AutoPreserve(i64),
    AutoscalerUp,
    /// As applying a manifest without a count does.
    DropReplicas,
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
    LabelForced,
    Delete,
    DeleteNode,
    AutoscalerDown,
    BindPod(PodKind),
    MistypeNodeLabel {
        as_anothers: bool,
    },
    /// A hook that is there for this long.
    Hook {
        before_drain: bool,
        span: Millis,
    },
    RestoreFromManifest,
    /// Its kubelet is not heard for this long.
    Silence(Millis),
    /// Its kubelet reports trouble for this long, or for good.
    Break(Option<Millis>),
    VanishVm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodKind {
    Plain,
    WithVolume,
    /// It tolerates every taint, and its successor comes back to the same Node.
    Tolerating,
    /// Its containers have ended, and a finalizer keeps it.
    Finished,
    OfDaemonSet,
}

impl PodKind {
    pub(crate) const ALL: [Self; 5] =
        [Self::Plain, Self::WithVolume, Self::Tolerating, Self::Finished, Self::OfDaemonSet];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Program {
    Machines,
    Sets,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Spell {
    WatchHeld(Program, Kind),
    /// Conflicts, refusals and lost replies.
    FlakyApi,
    SlowApi,
    ApiOutage(Side),
    Driver(DriverFault),
    LateListings,
    BlindCloud,
    /// The kubelets of one deployment, or all, are not heard.
    Partition(Option<usize>),
    NodesNeverJoin,
    /// The kubelets of VMs without a Machine are not heard.
    SilentOrphans,
    /// A creation makes no VM, and answers with the ID of a running one.
    DuplicateIds,
    /// The machine controller runs with the kubeconfig of an empty cluster.
    WrongTarget,
    Down(Program),
    ClosedBudget {
        misconfigured: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DriverFault {
    /// `None` is a hang.
    pub(crate) code: Option<Code>,
    /// The share of calls that it hits.
    pub(crate) percent: u64,
    /// It spares the calls that change nothing.
    pub(crate) only_changes: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Relist(Program, Kind),
    /// The process is killed just after that many more writes, or at once.
    Crash {
        program: Program,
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
    /// Up to this many, in one command.
    DeleteNodes(usize),
}
