//! The reason that a deletion is given, and its entry in the history.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::ByteString;
use mcm_api::keys::{annotation, label};
use mcm_core::{ApiError, Cause, HISTORY_SECRET, Kind, Request};
use serde_json::Value;

use super::{Invariant, Oracle, OracleContext, Violation, planned};
use crate::clock::{Clock, MINUTE, Millis, SECOND};
use crate::history::ProgramId;
use crate::store::Moment;
use crate::stored::{Stored, items, parse_time, text};

const MAX_PER_POOL: usize = 50;
/// Longer than a Machine waits for its entry.
const SETTLING: Millis = 10 * SECOND;

/// What excuses a missing reason or entry, and the entries that are still owed.
#[derive(Default)]
pub(crate) struct RecordKeeping {
    /// By Machine, since its last mark was written. Marks share their back-off with these.
    failed_patches: BTreeMap<String, u32>,
    /// The Machines whose last mark was refused or lost, as the third such patch at least.
    unmarkable: BTreeSet<String>,
    /// The UIDs of the Machines that the set controller has deleted with their set, without a mark.
    pub(super) deleted_with_set: BTreeSet<String>,
    /// The last write of the history has failed.
    is_failing: bool,
    /// Until when a Machine may go before its entry is stored.
    excused_until: Millis,
    clock_offset: Millis,
    /// The UIDs and pools of the Machines that did, and that the machine controller still remembers.
    owed: BTreeSet<(String, String)>,
}

impl RecordKeeping {
    /// `is_unwell` says that the control cluster is slow or away, or just has been.
    pub(crate) fn request_arrived(&mut self, clock: &Clock, is_unwell: bool) {
        let offset = clock.wall() - clock.elapsed;
        if std::mem::replace(&mut self.clock_offset, offset) != offset
            || is_unwell
            || self.is_failing
        {
            self.excused_until = clock.elapsed + SETTLING;
        }
    }

    pub(crate) fn request_ended(&mut self, request: &Request, error: Option<&ApiError>) {
        let Some(object) = request.object().filter(|_| !request.is_read()) else { return };
        if object.kind == Kind::Machine && matches!(request, Request::Patch { status: false, .. }) {
            let failures = self.failed_patches.entry(object.name.clone()).or_default();
            match error {
                Some(_) => *failures += 1,
                None if is_mark(request) => *failures = 0,
                None => {}
            }
            let is_given_up = *failures >= 3 && error.is_some_and(|it| it.cause != Cause::Conflict);
            match (is_mark(request), is_given_up) {
                (true, true) => _ = self.unmarkable.insert(object.name.clone()),
                (true, false) => _ = self.unmarkable.remove(&object.name),
                (false, _) => {}
            }
        } else if object.kind == Kind::Secret && object.name == HISTORY_SECRET {
            self.is_failing = error.is_some();
            if error.is_some_and(|it| it.cause == Cause::Rejected) {
                self.forgive();
            }
        }
    }

    /// The machine controller has lost its memory, has been refused, or has had its writes undone.
    pub(crate) fn forgive(&mut self) {
        self.owed.clear();
    }

    pub(crate) fn check_nothing_is_owed(&self, now: Moment<'_>) -> Result<(), Violation> {
        let lacks =
            |(uid, pool): &&(String, String)| entry_of(now, uid).is_none() && !is_full(now, pool);
        self.owed.iter().find(lacks).map_or(Ok(()), |(uid, pool)| {
            Err(Invariant::History.broken(format!("Machine {uid} of {pool} never got its entry")))
        })
    }
}

fn mark_of(machine: &Stored) -> Option<Value> {
    let mark: Value = serde_json::from_str(machine.annotation(annotation::DISRUPTION)?).ok()?;
    (mark["uid"] == machine.uid()).then_some(mark)
}

/// Whether the request puts a reason on a Machine.
pub(crate) fn is_mark(request: &Request) -> bool {
    matches!(request, Request::Patch { body, .. }
        if body["metadata"]["annotations"][annotation::DISRUPTION].is_string())
}

fn stored_reason(machine: &Stored) -> Option<&str> {
    let mut conditions = items(&machine.json["status"]["conditions"]).iter();
    conditions.find(|it| it["type"] == "Disrupted").map(|it| text(&it["reason"]))
}

/// Each entry with the key under which it is stored.
fn entries(moment: Moment<'_>) -> Vec<(&str, Value)> {
    let secret = moment.get(Kind::Secret, HISTORY_SECRET);
    let pools = secret.and_then(|it| it.json["data"].as_object()).into_iter().flatten();
    let entries = pools.flat_map(|(pool, data)| {
        let ByteString(lines) = serde_json::from_value(data.clone()).unwrap_or_default();
        let all = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>();
        Vec::from_iter(all.map_while(Result::ok).map(|entry| (pool.as_str(), entry)))
    });
    entries.collect()
}

fn entry_of(moment: Moment<'_>, uid: &str) -> Option<Value> {
    entries(moment).into_iter().map(|(_, entry)| entry).find(|entry| entry["uid"] == uid)
}

/// A set that has lost its deployment is a pool of its own, whose name begins like the old one's.
fn is_full(moment: Moment<'_>, pool: &str) -> bool {
    let entries = entries(moment);
    let keys = entries.iter().map(|(key, _)| *key);
    keys.filter(|key| key.starts_with(pool) || key.starts_with('_')).count() >= MAX_PER_POOL
}

/// A write of the history keeps one entry for each machine, and drops one only from a full pool.
pub(super) fn judge_history(ctx: &OracleContext<'_>) -> Result<(), Violation> {
    let after = entries(ctx.store.now());
    let uids = BTreeSet::from_iter(after.iter().map(|(_, entry)| text(&entry["uid"])));
    let size_of = |pool: &str| after.iter().filter(|(key, _)| *key == pool).count();
    let is_lost = |(pool, entry): &(&str, Value)| {
        !uids.contains(text(&entry["uid"])) && size_of(pool) < MAX_PER_POOL
    };
    let fault = if uids.len() < after.len() {
        "has a machine twice"
    } else if after.iter().any(|(pool, _)| size_of(pool) > MAX_PER_POOL) {
        "has too many machines of one pool"
    } else if entries(ctx.before).iter().any(is_lost) {
        "has lost an entry"
    } else {
        return Ok(());
    };
    Err(Invariant::History.broken(format!("the history {fault}")))
}

fn wrong(machine: &Stored, fault: &str) -> Violation {
    Invariant::History.broken(format!("Machine {} {fault}", machine.name()))
}

fn is_failure_true(ctx: &OracleContext<'_>, machine: &Stored, reason: &str) -> bool {
    let in_creation = machine.json["status"]["lastOperation"]["type"] == "Create";
    let because = machine.annotation(annotation::RETAINED_BECAUSE).unwrap_or_default();
    match reason {
        // Its retention was judged when it began, and it may have recovered since.
        "Unhealthy" if machine.is_retained() => !because.contains("failed to join"),
        "CreationFailed" if machine.is_retained() && because.contains("failed to join") => true,
        "VmVanished" => ctx.seems_to_have_no_vm(machine),
        "CreationFailed" => machine.is_failed() && in_creation,
        "Unhealthy" => machine.is_failed() && !in_creation,
        _ => false,
    }
}

impl Oracle {
    /// A controller's deletion has a mark with a true reason, unless the mark could not be written,
    /// or the deletion of the set gives the reason.
    pub(super) fn judge_reason(
        &mut self,
        ctx: &OracleContext<'_>,
        program: ProgramId,
        machine: &Stored,
    ) -> Result<(), Violation> {
        let has_deleted_set = |at: Moment<'_>| {
            at.owner_of(Kind::MachineSet, machine).is_some_and(|set| set.is_deleting())
        };
        if program == ProgramId::Sets
            && mark_of(machine).is_none()
            && ctx.watched().any(has_deleted_set)
        {
            self.records.deleted_with_set.insert(machine.uid().to_owned());
            return Ok(());
        } else if self.records.unmarkable.contains(machine.name()) {
            return Ok(());
        }
        let mark =
            mark_of(machine).ok_or_else(|| wrong(machine, "was deleted without a reason"))?;
        let reason = text(&mark["reason"]);
        let origin = machine.label(label::RETAINED_FROM);
        let holds = |at: Moment<'_>| {
            let set = at.owner_of(Kind::MachineSet, machine);
            let pool = match origin {
                Some(origin) => at.get(Kind::MachineDeployment, origin),
                None => set.and_then(|set| at.owner_of(Kind::MachineDeployment, set)),
            };
            let is_rolling = set.zip(pool).is_some_and(|(set, pool)| {
                set.template_version() != pool.template_version()
                    && !pool.is_paused()
                    && pool.replicas() > 0
            });
            let is_stand_in = machine.annotation(annotation::REPLACES).is_some();
            let replicas = set.map(|it| at.children(Kind::Machine, it).filter(|m| m.is_live()));
            let has_surplus =
                replicas.zip(set).is_some_and(|(all, set)| all.count() as i64 > set.replicas());
            match reason {
                // Both controllers may mark a machine at once, and either deletion may come first.
                "NodeDeleted" => {
                    program == ProgramId::Machines || mark["by"] == "machine-controller"
                }
                "Rollout" => is_rolling,
                "ScaleDown" if origin.is_some() => pool.is_none_or(|it| it.replicas() == 0),
                "ScaleDown" => is_stand_in || (has_surplus && !is_rolling),
                "OwnerDeleted" if origin.is_some() => pool.is_none_or(|it| it.is_deleting()),
                "OwnerDeleted" => set.is_some_and(|it| it.is_deleting()),
                "Autoscaler" => self.chosen_by_autoscaler.contains(machine.name()),
                "Requested" => planned::is_signalled(machine, at),
                "MaxAge" => planned::is_too_old(ctx, machine, at),
                _ if origin.is_some() => {
                    pool.is_none_or(|it| it.replicas() == 0 || it.is_deleting())
                        && is_failure_true(ctx, machine, reason)
                }
                _ => is_failure_true(ctx, machine, reason),
            }
        };
        match ctx.watched().any(holds) {
            true => Ok(()),
            false => Err(wrong(machine, &format!("was deleted with the false reason {reason}"))),
        }
    }

    /// The stored reason never changes. It is the mark's, or else one that the state supports.
    pub(super) fn judge_stored_reason(
        &self,
        ctx: &OracleContext<'_>,
        old: &Stored,
        new: &Stored,
    ) -> Result<(), Violation> {
        let reason = match (stored_reason(old), stored_reason(new)) {
            (before, after) if before == after => return Ok(()),
            (None, Some(reason)) if new.is_deleting() => reason,
            _ => return Err(wrong(new, "has a reason that has changed, or is not being deleted")),
        };
        let deleted = parse_time(text(&old.json["metadata"]["deletionTimestamp"]));
        let is_recent =
            |mark: &Value| deleted <= parse_time(text(&mark["time"])).map(|at| at + 5 * MINUTE);
        let set = ctx.before.owner_of(Kind::MachineSet, old);
        let follows_its_set = self.records.deleted_with_set.contains(old.uid());
        let is_true = match (mark_of(old).filter(is_recent), reason) {
            (Some(mark), _) => mark["reason"] == reason,
            (None, "Deleted")
                if follows_its_set && ctx.clock.elapsed >= self.records.excused_until =>
            {
                false
            }
            (None, "Deleted") => {
                !old.is_retained() || old.annotation(annotation::RETAINED_BECAUSE).is_none()
            }
            (None, "Autoscaler") => self.chosen_by_autoscaler.contains(old.name()),
            (None, "OwnerDeleted") => {
                set.is_none_or(|it| it.is_deleting())
                    || ctx.clock.elapsed < self.records.excused_until
            }
            // A restore of the control cluster can leave only the Node's word for it.
            (None, "Unhealthy") if ctx.before.node_of(old).is_some_and(Stored::is_cordoned) => true,
            (None, _) => is_failure_true(ctx, old, reason),
        };
        if is_true { Ok(()) } else { Err(wrong(new, &format!("got the false reason {reason}"))) }
    }

    /// A Machine has its entry before it goes, so that a kill can lose none.
    pub(super) fn judge_entry(
        &mut self,
        ctx: &OracleContext<'_>,
        machine: &Stored,
    ) -> Result<(), Violation> {
        let is_excused = ctx.clock.elapsed < self.records.excused_until;
        let Some(entry) = entry_of(ctx.before, machine.uid()) else {
            if !is_excused && !is_full(ctx.before, machine.pool()) {
                return Err(wrong(machine, "went without an entry in the history"));
            }
            self.records.owed.insert((machine.uid().to_owned(), machine.pool().to_owned()));
            return Ok(());
        };
        let id = text(&machine.json["spec"]["providerID"]);
        let agrees = entry["machine"] == machine.name()
            && stored_reason(machine).is_none_or(|it| entry["reason"] == it)
            && (id.is_empty() || entry["providerID"] == id);
        if agrees || is_excused {
            Ok(())
        } else {
            Err(wrong(machine, &format!("has the entry {entry}")))
        }
    }
}
