//! Deletes the orphans whose grace period is over, one at a time and through the guard.

use std::collections::BTreeMap;
use std::sync::Arc;

use mcm_provider::{Code, DriverError, VmList};

use crate::domain::description::quote;
use crate::engine::View;
use crate::machine_controller::class::Class;
use crate::machine_controller::guard::{DeletionAttempt, DeletionReason, GuardDecision, Refusal};
use crate::machine_controller::orphan_rules::{placeholder_machine, twin_of};
use crate::machine_controller::{MachineSettings, guard};
use crate::object::time::minutes;
use crate::object::{Kind, Node};
use crate::plan::{CONTINUE, Call, CallPurpose, CallReply, Event, Flow, Plan, Step, Verb};

#[derive(Default)]
pub(super) struct OrphanQueue {
    /// The orphans still to handle: Machine names by provider ID.
    due: VmList,
    /// The listing that showed them as orphans.
    listing: VmList,
    /// By provider ID: whether `GetMachineStatus` for that ID returned the same ID.
    recognised: BTreeMap<String, bool>,
    attempt: DeletionAttempt,
}

impl OrphanQueue {
    pub(super) fn new(due: VmList, listing: VmList) -> Self {
        if due.is_empty() { Self::default() } else { Self { due, listing, ..Self::default() } }
    }

    pub(super) fn is_done(&self) -> bool {
        self.due.is_empty()
    }

    pub(super) fn handle_status(&mut self, asked: &str, result: Result<CallReply, DriverError>) {
        let answered = match result {
            Ok(CallReply::Vm(vm)) => vm.provider_id,
            Err(error) if error.code == Code::Uninitialized => error.provider_id,
            _ => String::new(),
        };
        self.recognised.insert(asked.to_owned(), answered == asked);
    }

    /// Queues a VM again, because its permit expired before the driver was called.
    pub(super) fn repeat(&mut self, id: &str) {
        if let Some(name) = self.listing.get(id) {
            self.due.insert(id.to_owned(), name.clone());
        }
    }

    pub(super) fn note_deleted(&mut self, id: &str) {
        self.listing.remove(id);
    }

    /// Plans the next deletion, and returns the IDs that have turned out to be no orphans.
    pub(super) fn run(
        &mut self,
        view: View<'_>,
        settings: &MachineSettings,
        class: &Class<'_>,
        plan: &mut Plan,
    ) -> Vec<String> {
        let mut claimed = Vec::new();
        while let Some((id, name)) = self.due.first_key_value() {
            // A driver that goes by name alone would delete both twins. It is detected by giving
            // one answer for both IDs. Ask for the twin that stays first: in the other order, an
            // orphan that disappears between the two calls would make both answers right.
            let pair = twin_of(id, name, &self.listing).map(|twin| [twin, id.as_str()]);
            let mut answers = pair.iter().flatten().map(|id| (*id, self.recognised.get(*id)));
            let doubt = answers.find(|(_, recognised)| *recognised != Some(&true));
            if let Some((unasked, None)) = doubt {
                let machine = placeholder_machine(view.store, unasked, name);
                let request = class.request(machine, settings.call_timeout(minutes(1)));
                plan.call_driver(CallPurpose::OrphanCollection, Call::GetMachineStatus(request));
                break;
            }
            let is_told_apart = doubt.is_none();
            let reason = DeletionReason::Orphan { id, name, listing: &self.listing, is_told_apart };
            let kept = |why: &Refusal| {
                let message = format!("No Machine accounts for VM {}, but {why}", quote(id));
                Event::warning(class.object.as_ref(), "OrphanVMKept", message)
            };
            match guard::authorize(view, settings, class, reason, &mut self.attempt, plan) {
                GuardDecision::Allowed(permit) => {
                    // A dry run never answers this call, and must still get to the next VM.
                    self.due.pop_first();
                    plan.call_driver(CallPurpose::OrphanCollection, Call::DeleteMachine(*permit));
                    break;
                }
                GuardDecision::AwaitingReads => break,
                GuardDecision::Refused(Refusal::NoLongerWanted) => claimed.push(id.clone()),
                GuardDecision::Refused(why @ Refusal::Unreadable(_)) => {
                    plan.report(kept(&why));
                    break;
                }
                GuardDecision::Refused(Refusal::NotCordoned(node))
                    if cordon(view, &node, plan).is_break() =>
                {
                    break;
                }
                GuardDecision::Refused(why) => plan.report(kept(&why)),
            }
            self.due.pop_first();
        }
        claimed
    }
}

/// Cordons an orphan's empty Node, so that it stays empty. Stops for that unless the patch fails.
fn cordon(view: View<'_>, node: &str, plan: &mut Plan) -> Flow {
    let node = view.store.get::<Node>(node).map(Arc::as_ref);
    let cordon = |node: &mut Node| node.spec.unschedulable = Some(true);
    if view.failure(Verb::Patch, Kind::Node).is_some() {
        return CONTINUE;
    }
    plan.stop_for(node.and_then(|node| Step::edit(node, cordon)))
}
