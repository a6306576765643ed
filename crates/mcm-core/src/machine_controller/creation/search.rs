//! Looks for a VM that the driver cannot find by its Machine's name, before a creation gives up.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use mcm_provider::{Code, DriverError, VmList};

use super::{Creation, LAST_LOOK, Next};
use crate::domain::{conditions, node_identity};
use crate::machine_controller::adoption;
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::{after, minutes, seconds};
use crate::plan::{CONTINUE, CallPurpose, CallReply, Flow, STOP};

/// How long failing listings are repeated while a Node may be the machine's.
const PATIENCE: SignedDuration = minutes(5);
const LIST_AGAIN: SignedDuration = seconds(10);
/// A VM may show up while the write of the failure waits, say for an API server.
const RESULT_LIFETIME: SignedDuration = seconds(30);

#[derive(Default)]
pub(super) struct Search {
    stage: Stage,
    failing_since: Option<Timestamp>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Due,
    DueAt(Timestamp),
    Listing,
    /// `None` if the VMs cannot be listed, which leaves the Nodes to go by.
    Listed(Option<VmList>),
    Over(Timestamp),
}

impl Creation {
    pub(super) fn absorb_listing(
        &mut self,
        ctx: &ReconcileContext<'_>,
        result: Result<CallReply, DriverError>,
    ) {
        // A restore of etcd has reset the search that asked.
        if !matches!(self.search.stage, Stage::Listing) {
            return;
        }
        let since = *self.search.failing_since.get_or_insert(ctx.now);
        let is_unclaimed =
            |node: &Arc<Node>| node_identity::is_unclaimed_and_new(node, ctx.machine);
        self.search.stage = match result {
            Ok(CallReply::Listed(vms)) => Stage::Listed(Some(vms)),
            Err(error)
                if error.code != Code::Unimplemented
                    && ctx.now < after(since, PATIENCE)
                    && ctx.view.store.all::<Node>().any(is_unclaimed) =>
            {
                Stage::DueAt(after(ctx.now, LIST_AGAIN))
            }
            _ => Stage::Listed(None),
        };
    }

    /// True while the search goes on, and when it has found a VM to store.
    pub(super) fn search_for_vm(&mut self, ctx: &mut ReconcileContext<'_>) -> Flow {
        if !ctx.machine.spec.provider_id.is_empty() {
            return CONTINUE;
        }
        if let Stage::Over(at) = self.search.stage
            && !(at..=after(at, RESULT_LIFETIME)).contains(&ctx.now)
        {
            self.search.stage = Stage::Due;
        }
        let class = ctx.class();
        let listing = match (&mut self.search.stage, class) {
            (Stage::Over(_), _) => return CONTINUE,
            (Stage::Listing, _) => return STOP,
            (Stage::DueAt(at), _) if !ctx.is_due(*at) => return STOP,
            // A call that hangs past its timeout must not hold up the failure.
            (Stage::Due | Stage::DueAt(_), Ok(class)) if !ctx.view.has_call_in_flight() => {
                let timeout = ctx.settings.call_timeout(LAST_LOOK);
                ctx.plan.call_driver(CallPurpose::Creation, class.list_call(timeout));
                self.search.stage = Stage::Listing;
                return STOP;
            }
            (Stage::Due | Stage::DueAt(_), _) => None,
            (Stage::Listed(vms), _) => vms.take(),
        };
        self.search.stage = Stage::Over(ctx.now);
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
            (self.setback, self.last_call, self.retry) = (None, None, Default::default());
        }
        (self.vm, self.next, self.just_made) = (Some(vm), Next::Ask, false);
        self.store_vm(ctx)
    }
}
