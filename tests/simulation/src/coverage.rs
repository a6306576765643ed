//! Counts what really happened, so that a run cannot pass by doing nothing.

use std::fmt;

use mcm_provider::Code;

macro_rules! features {
    ($($group:literal: $($name:ident)+;)+) => {
        /// Something that is counted when it takes effect, not when it is generated.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Feature {
            $($($name,)+)+
        }

        const FEATURES: &[(&str, Feature)] = &[$($(($group, Feature::$name),)+)+];
    };
}

features! {
    "action": Scale Roll Pause Resume RollBack PreserveMachine PreserveNode SetReclaimPolicy
        SetAutoPreserveCap LabelForced DeleteMachine DeleteNode DeleteSet DeleteDeployment
        CreateDeployment AutoscalerUp AutoscalerDown BindPod CloseBudget Teardown
        DeleteManyNodes DropReplicas MistypeNodeLabel Hook RestoreFromManifest Migration
        SuspendInstanceDeletion AskForReplacement Notice Exempt Suspend EndHalt Retry PreserveWhenFailedFor;
    "fault": WatchHeld Relist Conflict LostReply RefusedRequest SlowRequest ApiOutage Crash
        DriverHang DriverReplyLost LateListing BlindCloud Partition SilentNode BrokenNode
        NodeNeverJoins VanishedVm StrayVm ClockForward ClockBack ControlRestore TargetRestore
        SilentWatch WrongTarget LongDowntime CrashInCreation SilentOrphan SkewedKubelet
        Deadlock NetworkOutage StoppedVm Quota BadImage Throttled;
    "odd driver": DuplicateId NoNodeName LongNodeName RespeltId NoLookupWithoutId LookupByNameAlone
        FalseNotFound SharedIdSegment FailedCreationWithId Leftover HiddenError VmLostToCreation;
    "real driver": Azure Gcp OpenStack Alicloud Stackit MetalStack Hetzner;
    "odd setting": NoHealthTimeout NoNameLabel;
    "machine deleted for": Surplus PreservedSurplus AutoscalersChoice Failure ExpiredPreservation
        SetDeletion NodeDeletion RetainedAtTeardown Request RequestWithoutSurge MaxAge SpentStandIn;
    "machine failed for": CreationTimeout HealthTimeout MissingVm SilenceAfterStandIn
        SilenceWithoutRoom DeadlockTimeout;
    "VM deleted for": ItsMachine BeingOrphaned;
    "budget bypassed for": ForceLabel DrainTimeout DeadNode EvictionLimit;
    "feature": SetGrownInRollout SetShrunkInRollout Eviction EvictionRefused Preserved
        AutoPreserved Recovered Retained AwaitingRetention NodeHeld OutageBrake
        ReplacementWaited Thawed TwinVm RetainedNodeDeleted RetainedWhileUnknown PodCameBack
        FinishedPod VolumeMoved VolumeDetachedByForce UpdatedInPlace UpdateFailed
        StandInCreated StandInFailed OutageProbed OutageRuledOut CanarySoaked RolloutHalted
        WaitedAtGate WaitedForTurn ReplicaReturned HeldByFirstWrite Marker;
    "drain rule": PodSkipped JobCompleted JobTimedOut LaterWave LastCall LoadBalancersWaited;
    "left to a person": BusyOrphanDrained WaitingMachineDeleted AmbiguousTwinDeleted;
    "work": Plan Write DriverCall;
}

/// How often each action, fault, reason and feature was exercised.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage {
    features: [u64; FEATURES.len()],
    codes: [u64; Code::ALL.len()],
}

impl Default for Coverage {
    fn default() -> Self {
        Self { features: [0; _], codes: [0; _] }
    }
}

impl Coverage {
    pub(crate) fn count(&mut self, feature: Feature) {
        self.features[feature as usize] += 1;
    }

    pub(crate) fn count_error(&mut self, code: Code) {
        let counts = self.codes.iter_mut().zip(Code::ALL);
        counts.filter(|(_, known)| **known == code).for_each(|(count, _)| *count += 1);
    }

    /// Adds another run's counts.
    pub fn add(&mut self, other: &Self) {
        let ours = self.features.iter_mut().chain(&mut self.codes);
        ours.zip(other.features.iter().chain(&other.codes)).for_each(|(sum, more)| *sum += more);
    }

    /// The actions, faults and features whose count is 0.
    pub fn gaps(&self) -> Vec<String> {
        let missing = self.rows().filter(|(.., count)| *count == 0);
        missing.map(|(group, name, _)| format!("{group}: {name}")).collect()
    }

    fn rows(&self) -> impl Iterator<Item = (&'static str, String, u64)> {
        let features = FEATURES.iter().zip(self.features);
        let codes = Code::ALL.iter().zip(self.codes);
        let codes = codes.map(|(code, count)| ("driver error", code.to_string(), count));
        codes.chain(features.map(|((group, name), count)| (*group, format!("{name:?}"), count)))
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows: Vec<_> = self.rows().collect();
        for group in rows.chunk_by(|a, b| a.0 == b.0) {
            writeln!(f, "{}", group.first().map_or("", |row| row.0))?;
            for line in group.chunks(3) {
                line.iter().try_for_each(|(_, name, count)| write!(f, "{name:>21} {count:<9}"))?;
                writeln!(f)?;
            }
        }
        Ok(())
    }
}
