//! Before a creation gives up, searches the cloud's listing and the Nodes for a VM that
//! `GetMachineStatus` did not find, and adopts it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcm_provider::{Code, DriverError, Vm, VmList};

use super::{Creation, CreationStep, LOOKUP_TIMEOUT};
use crate::domain::{conditions, node_identity};
use crate::machine_controller::adoption;
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::{after, minutes, seconds};
use crate::object::{Kind, Node};
use crate::plan::{CONTINUE, Call, CallPurpose, CallReply, Flow, STOP};

/// How long a listing is retried while it fails or lacks a Node that may be the machine's.
const MAX_RETRY_TIME: SignedDuration = minutes(5);
const LIST_AGAIN: SignedDuration = seconds(10);
/// An older search is repeated, since a VM may appear while the write of the failure is delayed.
const RESULT_LIFETIME: SignedDuration = seconds(30);

#[derive(Default)]
pub(super) struct VmSearch {
    stage: SearchStage,
    failing_since: Option<Timestamp>,
}

impl VmSearch {
    pub(super) fn is_calling(&self) -> bool {
        matches!(self.stage, SearchStage::Listing | SearchStage::Confirming(..))
    }
}

#[derive(Default)]
enum SearchStage {
    #[default]
    Due,
    DueAt(Timestamp),
    Listing,
    /// `None` if the VMs cannot be listed. Then only the Nodes are searched.
    Listed(Option<VmList>),
    /// The driver is asked for the status of this listed VM, which no Node runs on.
    Confirming(Vm, Option<VmList>),
    Confirmed(Vm),
    /// The driver lists the VM and does not find it. Some list a leftover disk or network card.
    Denied(Option<VmList>),
    Finished(Timestamp),
}

impl Creation {
    pub(super) fn handle_listing(
        &mut self,
        ctx: &ReconcileContext<'_>,
        result: Result<CallReply, DriverError>,
    ) {
        let since = *self.search.failing_since.get_or_insert(ctx.now);
        let is_unclaimed =
            |node: &Arc<Node>| node_identity::is_unclaimed_and_new(node, ctx.machine);
        // Credentials for the wrong account list nothing, and give no error.
        let lacks_a_node = |vms: &VmList| {
            self.choose(ctx, Some(vms)).is_none() && self.choose(ctx, None).is_some()
        };
        let may_retry = ctx.now < after(since, MAX_RETRY_TIME);
        self.search.stage = match result {
            Ok(CallReply::Listed(vms)) if may_retry && lacks_a_node(&vms) => {
                SearchStage::DueAt(after(ctx.now, LIST_AGAIN))
            }
            Ok(CallReply::Listed(vms)) => SearchStage::Listed(Some(vms)),
            Err(error)
                if error.code != Code::Unimplemented
                    && may_retry
                    && ctx.view.store.all::<Node>().any(is_unclaimed) =>
            {
                SearchStage::DueAt(after(ctx.now, LIST_AGAIN))
            }
            _ => SearchStage::Listed(None),
        };
    }

    pub(super) fn handle_confirmation(&mut self, result: Result<CallReply, DriverError>) {
        let is_denied = result.is_err_and(|error| error.code == Code::NotFound);
        self.search.stage = match std::mem::take(&mut self.search.stage) {
            SearchStage::Confirming(_, listing) if is_denied => SearchStage::Denied(listing),
            SearchStage::Confirming(vm, _) => SearchStage::Confirmed(vm),
            other => other,
        };
    }

    /// Stops while the search runs, and while a VM that it has found is being stored.
    pub(super) fn search_for_vm(&mut self, ctx: &mut ReconcileContext<'_>) -> Flow {
        if !ctx.machine.spec.provider_id.is_empty() {
            return CONTINUE;
        }
        if let SearchStage::Finished(at) = self.search.stage
            && !(at..=after(at, RESULT_LIFETIME)).contains(&ctx.now)
        {
            self.search.stage = SearchStage::Due;
        }
        let mut needs_node = false;
        let listing = match (&mut self.search.stage, ctx.class()) {
            (SearchStage::Finished(_), _) => return CONTINUE,
            (SearchStage::Listing | SearchStage::Confirming(..), _) => return STOP,
            (SearchStage::DueAt(at), _) if !ctx.is_due(*at) => return STOP,
            // A call that hangs past its timeout must not delay the failure: skip the listing then.
            (SearchStage::Due | SearchStage::DueAt(_), Ok(class))
                if !ctx.view.has_call_in_flight() =>
            {
                let timeout = ctx.settings.call_timeout(LOOKUP_TIMEOUT);
                ctx.plan.call_driver(CallPurpose::Creation, class.list_call(timeout));
                self.search.stage = SearchStage::Listing;
                return STOP;
            }
            (SearchStage::Due | SearchStage::DueAt(_), _) => None,
            (SearchStage::Listed(vms), _) => vms.take(),
            (SearchStage::Confirmed(vm), _) => {
                let vm = std::mem::take(vm);
                self.search.stage = SearchStage::Finished(ctx.now);
                return self.adopt(ctx, vm);
            }
            (SearchStage::Denied(vms), _) => {
                // Only a Node can still show that it is a VM, and the cache may lack that.
                if ctx.settings.has_target {
                    ctx.refresh_all(Kind::Node)?;
                }
                needs_node = true;
                vms.take()
            }
        };
        self.search.stage = SearchStage::Finished(ctx.now);
        let Some(vm) = self.choose(ctx, listing.as_ref()) else { return CONTINUE };
        match ctx.class() {
            _ if has_node(ctx, &vm) => self.adopt(ctx, vm),
            _ if needs_node => CONTINUE,
            Ok(class) if !ctx.view.has_call_in_flight() => {
                let mut machine = ctx.machine.clone();
                machine.spec.provider_id.clone_from(&vm.provider_id);
                let request = class.request(machine, ctx.settings.call_timeout(LOOKUP_TIMEOUT));
                ctx.plan.call_driver(CallPurpose::Creation, Call::GetMachineStatus(request));
                self.search.stage = SearchStage::Confirming(vm, listing);
                STOP
            }
            _ => self.adopt(ctx, vm),
        }
    }

    /// The machine's VM, unless it is known already.
    pub(super) fn choose(
        &self,
        ctx: &ReconcileContext<'_>,
        listing: Option<&VmList>,
    ) -> Option<Vm> {
        let store = ctx.view.store;
        let is_alive = |id: &str| node_identity::nodes_on(store, id).any(conditions::is_ready);
        // A Node of the machine's name that is not ready may be left from an earlier Machine.
        let by_node = || adoption::by_node(ctx, listing).filter(|vm| is_alive(&vm.provider_id));
        let by_failure = || {
            let vm = Vm::new(self.failed_id(ctx.machine), "");
            adoption::choose(ctx, Some(&vm), listing).filter(|vm| is_alive(&vm.provider_id))
        };
        let found = adoption::choose(ctx, self.vm.as_ref(), listing);
        found.or_else(by_node).or_else(by_failure).filter(|vm| Some(vm) != self.vm.as_ref())
    }

    pub(super) fn adopt(&mut self, ctx: &mut ReconcileContext<'_>, vm: Vm) -> Flow {
        if has_node(ctx, &vm) {
            // Ask again at once: given the ID, the driver can tell whether the VM is initialised.
            (self.failure, self.last_call, self.retry) = (None, None, Default::default());
        }
        (self.vm, self.next, self.just_created) = (Some(vm), CreationStep::GetStatus, false);
        self.store_vm(ctx)
    }
}

fn has_node(ctx: &ReconcileContext<'_>, vm: &Vm) -> bool {
    node_identity::nodes_on(ctx.view.store, &vm.provider_id).next().is_some()
}
