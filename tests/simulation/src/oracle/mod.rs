//! Judges every write and every driver call by the true state, with rules of its own.
//!
//! No controller can make a read of one object and a write of another atomic. So the object that
//! is written is judged as it stands, and all others by a window of moments, of which one must
//! justify the write:
//!
//! - What destroys gets the *confirmable* window. It opens with the live reads and markers that came
//!   directly before the decision, or else with the decision itself. A lagging cache is no excuse.
//! - What can be undone gets the *watched* window. It opens where the process's slowest watch
//!   stood. Forgetting one's own writes is no excuse.

pub(crate) mod brake;
pub(crate) mod convergence;
mod deletions;
mod drain_rules;
mod drains;
mod failures;
mod health_timeouts;
pub(crate) mod planned;
mod preservation;
pub(crate) mod reasons;
mod retention;
mod sizes;
mod stand_ins;
mod vms;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use mcm_api::keys::{annotation, label};
use mcm_core::{HISTORY_SECRET, Kind, ObjectRef, Request};
use serde_json::Value;

use crate::clock::{Clock, Millis};
use crate::cloud::CloudModel;
use crate::coverage::Feature;
use crate::history::{GivenBy, HistorySetup, ProgramId};
use crate::store::{Moment, VersionedStore};
use crate::stored::{Stored, text};

/// What a cloud that throttles says.
pub(crate) const THROTTLED: &str = "RequestLimitExceeded";

/// A promise that the controllers make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    /// A VM is deleted only with its Machine, or as a confirmed orphan.
    VmDeletion,
    /// No VM is deleted under a pod that no drain has dealt with.
    Undrained,
    /// A Machine gets no second VM while the driver reports the first.
    SingleVm,
    /// A Machine is deleted only for a reason that holds.
    MachineDeletion,
    /// A Node is deleted only with its Machine or VM.
    NodeDeletion,
    /// A preserved machine keeps its expiry, and is not deleted.
    Preservation,
    /// Under `Retain` a failed machine is kept, within the cap.
    Retention,
    /// A machine fails only when its time is up or its VM is gone.
    Failing,
    /// A machine that is only silent keeps its VM until a stand-in has joined.
    Silence,
    /// Nothing is failed, drained or deleted under the emergency stop.
    Suspension,
    /// Planned disruption keeps to its window, its turn, its canary and its exemptions.
    Gate,
    /// No unreachable machine fails during an outage.
    OutageBrake,
    /// Health timeouts and deleted Nodes replace no more machines at once than allowed.
    ReplacementLimit,
    /// No set or deployment makes more machines than allowed.
    Surge,
    /// A paused deployment resizes its sets only for a new count.
    Pause,
    /// A rollout keeps its minimum of available machines.
    Availability,
    /// Only a drain removes pods, and only a forced one bypasses their budget.
    DisruptionBudget,
    /// A drain skips and awaits the pods that ask for it, keeps their order, and gives load balancers
    /// their time.
    DrainRules,
    /// No more driver calls are under way than allowed.
    CallLimit,
    /// A throttled call is not shown as a failure, unless the creation's time is up.
    Throttling,
    /// The log has one line for each deletion that the driver confirms, and none for another.
    DeletionLog,
    /// Each machine that goes has one true reason, and one entry in the history.
    History,
    /// The counts and the order of victims that a set keeps are those of a full recount.
    Recount,
    /// Once faults stop, the cluster becomes what its deployments say.
    Convergence,
    /// Nothing is left behind.
    Leak,
    /// A converged cluster causes no writes.
    Quiescence,
    /// The simulation can model what is asked of it.
    Model,
}

/// A broken [`Invariant`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The invariant that is broken.
    pub invariant: Invariant,
    /// What happened.
    pub detail: String,
}

impl Invariant {
    pub(crate) fn broken(self, detail: impl ToString) -> Violation {
        Violation { invariant: self, detail: detail.to_string() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.invariant, self.detail)
    }
}

/// What was exercised, if the write was allowed.
type Judgement = Result<Option<Feature>, Violation>;

/// When, and on what knowledge, a controller made the plan that is judged.
#[derive(Clone, Copy)]
pub(crate) struct Decision {
    /// The wall clock.
    pub(crate) now: Millis,
    /// The monotonic clock.
    pub(crate) elapsed: Millis,
    /// For how long the process has been running with both API servers, on the apparent clock.
    pub(crate) watching_for: Millis,
    pub(crate) has_wrong_target: bool,
    /// The revisions at which the two windows open.
    pub(crate) confirmable: u64,
    pub(crate) watched: u64,
}

/// The true state at the time when a request or driver call takes effect.
pub(crate) struct OracleContext<'a> {
    /// The last moment of both windows.
    pub(crate) before: Moment<'a>,
    pub(crate) store: &'a VersionedStore,
    pub(crate) cloud: &'a CloudModel,
    pub(crate) clock: &'a Clock,
    pub(crate) setup: &'a HistorySetup,
    pub(crate) decision: Decision,
}

impl<'a> OracleContext<'a> {
    fn since(&self, revision: u64) -> impl Iterator<Item = Moment<'a>> + use<'a> {
        let (store, hidden) = (self.store, self.decision.has_wrong_target);
        (revision..=self.before.revision)
            .rev()
            .map(move |revision| store.at(revision).hiding_target(hidden))
    }

    fn confirmable(&self) -> impl Iterator<Item = Moment<'a>> + use<'a> {
        self.since(self.decision.confirmable)
    }

    fn watched(&self) -> impl Iterator<Item = Moment<'a>> + use<'a> {
        self.since(self.decision.watched)
    }

    /// Whether the machine's pool has the history's value of this setting.
    fn has_setting(&self, machine: &Stored, moment: Moment<'_>, key: &str) -> bool {
        let is_in = |spec: &Value| spec["nodeTemplate"]["metadata"]["annotations"][key].is_string();
        self.setup.timeouts.given_by == GivenBy::Flag
            || match moment.owner_of(Kind::MachineSet, machine) {
                Some(set) => {
                    set.annotation(key).is_some() || is_in(&set.json["spec"]["template"]["spec"])
                }
                None => is_in(&machine.json["spec"]),
            }
    }

    fn has_passed(&self, start: Option<Millis>, span: Millis) -> bool {
        start.is_some_and(|start| self.clock.highest() >= start + span)
    }
}

/// The facts that the rules need and that no stored object shows.
#[derive(Default)]
pub(crate) struct Oracle {
    pub(crate) records: reasons::RecordKeeping,
    chosen_by_autoscaler: BTreeSet<String>,
    /// By Node that a user deleted: the revision of the deletion.
    deleted_nodes: BTreeMap<String, u64>,
    /// By Machine that was deleted because its Node was: the revision of the deletion.
    deleted_for_node: BTreeMap<String, u64>,
    /// By Machine: when its drain first tried anything, on the apparent clock.
    drain_began: BTreeMap<String, Millis>,
    /// The Nodes on which an eviction has been tried.
    evicted_from: BTreeSet<String>,
    /// The pods whose eviction has been tried.
    asked_to_leave: BTreeSet<String>,
    /// By pod.
    refused_evictions: BTreeMap<String, i32>,
    deleted_as_surplus: BTreeSet<String>,
    /// By Machine: the revision at which its health timeout last failed it.
    failed_by_timeout: BTreeMap<String, u64>,
    /// The silent Machines that failed because no set controller answered for a stand-in.
    failed_unanswered: BTreeSet<String>,
    /// By a Machine's UID: the revision at which the brake took hold of it, and who was lost then.
    braked: BTreeMap<String, (u64, BTreeSet<String>)>,
}

impl Oracle {
    /// Records the autoscaler's choice. Returns false if it had chosen the machine before.
    pub(crate) fn machine_chosen(&mut self, name: &str) -> bool {
        self.chosen_by_autoscaler.insert(name.to_owned())
    }

    /// Someone other than the controllers has deleted the Node.
    pub(crate) fn node_deleted(&mut self, name: &str, revision: u64) {
        self.deleted_nodes.insert(name.to_owned(), revision);
    }

    /// Whether enough Nodes were ever deleted to engage the brake, which then never lifts.
    pub(crate) fn saw_many_nodes_deleted(&self) -> bool {
        self.deleted_nodes.len() >= brake::MIN_LOST
    }

    /// What the controllers did to Machines since the snapshot has been undone.
    pub(crate) fn control_restored(&mut self) {
        self.records.forgive();
        self.records.deleted_with_set.clear();
        self.deleted_as_surplus.clear();
        self.deleted_for_node.clear();
        self.failed_by_timeout.clear();
    }

    pub(crate) fn eviction_refused(&mut self, pod: &str) {
        *self.refused_evictions.entry(pod.to_owned()).or_default() += 1;
    }

    /// Judges a request that has just changed the store.
    pub(crate) fn judge_write(
        &mut self,
        ctx: &OracleContext<'_>,
        program: ProgramId,
        request: &Request,
        object: &ObjectRef,
    ) -> Judgement {
        let old = ctx.before.get(object.kind, &object.name);
        let new = ctx.store.now().get(object.kind, &object.name);
        let deletion = matches!(request, Request::Delete { .. });
        match (object.kind, old, new) {
            (Kind::Machine, Some(old), _) if deletion => self.judge_deletion(ctx, program, old),
            (Kind::Machine, None, Some(new)) => sizes::judge_creation(ctx, new),
            (Kind::Machine, Some(old), Some(new)) => self.judge_change(ctx, old, new),
            (Kind::Machine, Some(old), None) => {
                vms::judge_release(ctx, old).and_then(|it| self.judge_entry(ctx, old).map(|()| it))
            }
            (Kind::Secret, _, Some(new)) if new.name() == HISTORY_SECRET => {
                reasons::judge_history(ctx).map(|()| None)
            }
            (Kind::MachineSet, Some(old), _) if deletion => sizes::judge_set_deletion(ctx, old),
            (Kind::MachineSet, old, Some(new)) => {
                let soaked = planned::judge_record(ctx, old.map(AsRef::as_ref), new)?;
                Ok(sizes::judge_resize(ctx, old.map_or(0, |old| old.replicas()), new)?.or(soaked))
            }
            (Kind::Pod, Some(pod), _) => self.judge_pod_removal(ctx, pod, deletion),
            (Kind::Node, Some(node), _) if deletion => vms::judge_node_deletion(ctx, node),
            (Kind::MachineDeployment, Some(old), Some(new)) => sizes::judge_count(ctx, old, new),
            (Kind::VolumeAttachment, Some(old), _) => drains::judge_detachment(ctx, old),
            (Kind::Node, Some(old), Some(new))
                if new.update_stage() == "ReadyForUpdate"
                    && old.update_stage() != "ReadyForUpdate" =>
            {
                drains::judge_handover(ctx, new)
            }
            (Kind::Node, Some(old), Some(new)) => {
                let is_first =
                    program == ProgramId::Machines && old.label(label::MACHINE_NAME).is_none();
                let feature = if is_first { Feature::HeldByFirstWrite } else { Feature::NodeHeld };
                Ok(gains(old, new, annotation::HELD_FOR).then_some(feature))
            }
            _ => Ok(None),
        }
    }

    fn judge_change(&mut self, ctx: &OracleContext<'_>, old: &Stored, new: &Stored) -> Judgement {
        preservation::judge_expiry(ctx, old, new)?;
        self.judge_stored_reason(ctx, old, new)?;
        let description = text(&new.json["status"]["lastOperation"]["description"]);
        let says_failed = text(&new.json["status"]["lastOperation"]["state"]) == "Failed";
        if says_failed && description.contains(THROTTLED) && new.phase() != "Failed" {
            let detail = format!("Machine {} shows as failed: {description}", new.name());
            return Err(Invariant::Throttling.broken(detail));
        }
        Ok(match (old.phase(), new.phase()) {
            (from, "Failed") if from != "Failed" => return self.judge_failure(ctx, old),
            _ if new.retained_for().is_some() && old.retained_for().is_none() => {
                return retention::judge_retention(ctx, old, new);
            }
            _ if gains(old, new, annotation::PLANNED_REPLACEMENT) => {
                return planned::judge_beginning(ctx, new);
            }
            _ if gains(old, new, annotation::AWAITING_STAND_IN) => {
                return self.judge_request(ctx, old);
            }
            _ if old.annotation(annotation::OUTAGE_RECORD)
                != new.annotation(annotation::OUTAGE_RECORD) =>
            {
                return self.judge_brake_record(ctx, old, new);
            }
            ("Failed", "Running") => Some(Feature::Recovered),
            _ if old.expiry().is_none() && new.expiry().is_some() => {
                let automatic =
                    new.annotation(annotation::PRESERVE) == Some(preservation::AUTOMATIC);
                Some(if automatic { Feature::AutoPreserved } else { Feature::Preserved })
            }
            _ if gains(old, new, annotation::AWAITING_RETENTION) => {
                Some(Feature::AwaitingRetention)
            }
            _ if description.contains("an API server was unreachable") => {
                (old.phase_since() != new.phase_since()).then_some(Feature::Thawed)
            }
            _ => None,
        })
    }
}

fn gains(old: &Stored, new: &Stored, key: &str) -> bool {
    old.annotation(key).is_none() && new.annotation(key).is_some()
}

/// A number, or a percentage of `whole`.
fn amount(text: &str, whole: i64, round_up: bool) -> i64 {
    match text.strip_suffix('%').map(str::parse::<i64>) {
        Some(percent) => (percent.unwrap_or(0) * whole + if round_up { 99 } else { 0 }) / 100,
        None => text.parse().unwrap_or(0),
    }
}
