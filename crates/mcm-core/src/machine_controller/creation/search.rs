//! Looks for a VM that the driver cannot find by its Machine's name, before a creation gives up.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use mcm_provider::{Code, DriverError, VmList};

use super::{Creation, CreationStep, LOOKUP_TIMEOUT};
use crate::domain::{conditions, node_identity};
use crate::machine_controller::adoption;
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::{after, minutes, seconds};
use crate::plan::{CONTINUE, CallPurpose, CallReply, Flow, STOP};

/// How long failing listings are repeated while a Node may be the machine's.
const MAX_RETRY_TIME: SignedDuration = minutes(5);
const LIST_AGAIN: SignedDuration = seconds(10);
/// A VM may show up while the write of the failure waits, say for an API server.
const RESULT_LIFETIME: SignedDuration = seconds(30);

#[derive(Default)]
pub(super) struct VmSearch {
    stage: SearchStage,
    failing_since: Option<Timestamp>,
}

#[derive(Default)]
enum SearchStage {
    #[default]
    Due,
    DueAt(Timestamp),
    Listing,
    /// `None` if the VMs cannot be listed, which leaves the Nodes to go by.
    Listed(Option<VmList>),
    Finished(Timestamp),
}

impl Creation {
    pub(super) fn handle_listing(
        &mut self,
        ctx: &ReconcileContext<'_>,
        result: Result<CallReply, DriverError>,
    ) {
        // A restore of etcd has reset the search that asked.
        if !matches!(self.search.stage, SearchStage::Listing) {
            return;
        }
        let since = *self.search.failing_since.get_or_insert(ctx.now);
        let is_unclaimed =
            |node: &Arc<Node>| node_identity::is_unclaimed_and_new(node, ctx.machine);
        self.search.stage = match result {
            Ok(CallReply::Listed(vms)) => SearchStage::Listed(Some(vms)),
            Err(error)
                if error.code != Code::Unimplemented
                    && ctx.now < after(since, MAX_RETRY_TIME)
                    && ctx.view.store.all::<Node>().any(is_unclaimed) =>
            {
                SearchStage::DueAt(after(ctx.now, LIST_AGAIN))
            }
            _ => SearchStage::Listed(None),
        };
    }

    /// True while the search goes on, and when it has found a VM to store.
    pub(super) fn search_for_vm(&mut self, ctx: &mut ReconcileContext<'_>) -> Flow {
        if !ctx.machine.spec.provider_id.is_empty() {
            return CONTINUE;
        }
        if let SearchStage::Finished(at) = self.search.stage
            && !(at..=after(at, RESULT_LIFETIME)).contains(&ctx.now)
        {
            self.search.stage = SearchStage::Due;
        }
        let class = ctx.class();
        let listing = match (&mut self.search.stage, class) {
            (SearchStage::Finished(_), _) => return CONTINUE,
            (SearchStage::Listing, _) => return STOP,
            (SearchStage::DueAt(at), _) if !ctx.is_due(*at) => return STOP,
            // A call that hangs past its timeout must not hold up the failure.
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
        };
        self.search.stage = SearchStage::Finished(ctx.now);
        self.adopt(ctx, listing.as_ref())
    }

    fn adopt(&mut self, ctx: &mut ReconcileContext<'_>, listing: Option<&VmList>) -> Flow {
        let store = ctx.view.store;
        let is_alive = |id: &str| node_identity::nodes_on(store, id).any(conditions::is_ready);
        // A dead Node of the machine's name may be an earlier namesake's.
        let by_node = || adoption::by_node(ctx, listing).filter(|vm| is_alive(&vm.provider_id));
        let found = adoption::choose(ctx, self.vm.as_ref(), listing).or_else(by_node);
        let Some(vm) = found.filter(|vm| Some(vm) != self.vm.as_ref()) else { return CONTINUE };
        if node_identity::nodes_on(store, &vm.provider_id).next().is_some() {
            // With the ID, the driver can tell whether the VM is complete.
            (self.failure, self.last_call, self.retry) = (None, None, Default::default());
        }
        (self.vm, self.next, self.just_created) = (Some(vm), CreationStep::GetStatus, false);
        self.store_vm(ctx)
    }
}
