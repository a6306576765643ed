//! Finds out whether an unreachable machine's VM is gone, so that the health timeout can be
//! skipped. That takes two `NotFound` answers in a row, and then a listing without the VM.

use jiff::{SignedDuration, Timestamp};
use mcm_api::Machine;
use mcm_provider::Code;

use super::outage::refresh_counts;
use crate::domain::node_identity::may_be_listed;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::retry::DriverAnswer;
use crate::object::Meta;
use crate::object::provider_id::same_vm;
use crate::object::time::{Backoff, after, jitter, minutes, seconds};
use crate::plan::{CONTINUE, Call, CallPurpose, CallReply, Flow, STOP};

const BACKOFF: Backoff = Backoff { first: seconds(30), limit: minutes(5) };
/// Short, because a machine has one driver call at a time and its deletion would have to wait.
const CALL_TIMEOUT: SignedDuration = minutes(1);

/// The state of the check for one period of being unreachable.
#[derive(Default)]
pub(crate) struct VmExistenceCheck {
    next: Option<Timestamp>,
    rounds: u32,
    /// `NotFound` answers in a row.
    not_found: u32,
    needs_list: bool,
    is_urgent: bool,
    /// Set once a listing has lacked the VM: whether it had the VM of another Machine.
    list_showed_others: Option<bool>,
}

impl VmExistenceCheck {
    /// Skips the usual delays, for a machine whose Node has been deleted.
    pub(super) fn expedite(&mut self, now: Timestamp) {
        (self.next, self.is_urgent) = (Some(now), true);
    }

    /// Stops until the VM is proven gone, and plans the next call once it is due. With
    /// `needs_more_proof`, the listing must show another Machine's VM, because a changed account or
    /// tag makes every VM look gone.
    pub(super) fn await_proof(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        needs_more_proof: bool,
    ) -> Flow {
        match self.list_showed_others {
            Some(true) => return CONTINUE,
            Some(false) if !needs_more_proof => return refresh_counts(ctx),
            // Discard a listing that proved too little: the brake may lift while the account is
            // wrong.
            _ => self.list_showed_others = None,
        }
        let next = self.next.unwrap_or_else(|| self.schedule(ctx));
        let may_call = !ctx.view.has_call_in_flight() && ctx.plan.call.is_none();
        if may_call
            && (self.needs_list || ctx.is_due(next))
            && let Ok(class) = ctx.class()
        {
            let call = if std::mem::take(&mut self.needs_list) {
                class.list_call(ctx.settings.call_timeout(CALL_TIMEOUT))
            } else {
                Call::GetMachineStatus(ctx.request(&class, CALL_TIMEOUT))
            };
            ctx.plan.call_driver(CallPurpose::VmExistenceCheck, call);
        }
        STOP
    }

    fn schedule(&mut self, ctx: &ReconcileContext<'_>) -> Timestamp {
        self.rounds = self.rounds.saturating_add(1);
        // A first `NotFound` is checked again soon.
        let wait = match self.not_found {
            1 if self.is_urgent => seconds(1),
            1 => BACKOFF.first,
            _ => BACKOFF.after_failures(self.rounds),
        };
        *self.next.insert(after(ctx.now, jitter(wait, ctx.machine.id())))
    }

    pub(crate) fn handle_answer(&mut self, ctx: &ReconcileContext<'_>, answer: DriverAnswer) {
        match (answer.call, answer.result) {
            (Call::GetMachineStatus(_), result) => {
                let not_found = result.is_err_and(|error| error.code == Code::NotFound);
                self.not_found = if not_found { self.not_found.saturating_add(1) } else { 0 };
                self.needs_list = self.not_found >= 2;
                self.schedule(ctx);
            }
            (_, Ok(CallReply::Listed(vms)))
                if self.not_found >= 2 && !may_be_listed(ctx.view.store, ctx.machine, &vms) =>
            {
                let known = |(id, name): (&String, &String)| {
                    let machine = ctx.view.store.get::<Machine>(name);
                    machine.is_some_and(|m| same_vm(id, &m.spec.provider_id) == Some(true))
                };
                self.list_showed_others = Some(vms.iter().any(known));
            }
            _ => {}
        }
    }
}
