//! Finds the VM of a deleted Machine that has no provider ID of its own, and stores the ID. A name
//! can stand for several VMs, and after a restart we must delete the one whose Node was drained.

use jiff::{SignedDuration, Timestamp};
use mcm_provider::{Code, DriverError, Vm, VmList};

use super::vm::{ListPurpose, NotFoundCheck};
use super::{Deletion, Outcome, working_unless};
use crate::domain::description::quote;
use crate::domain::node_identity;
use crate::machine_controller::class::Class;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::creation::Creation;
use crate::machine_controller::{adoption, retry};
use crate::object::time::{after, seconds};
use crate::object::{Kind, Meta};
use crate::plan::{Call, CallPurpose, CallReply, Verb};

/// An older listing is repeated, since a VM may appear while the deletion waits, say for a hook.
const LISTING_LIFETIME: SignedDuration = seconds(30);

/// What the driver has said about the VM so far.
#[derive(Default)]
pub(super) struct VmIdSearch {
    /// From the creation that the deletion has interrupted, or from `GetMachineStatus`.
    pub(super) vm: Option<Vm>,
    asked: bool,
    pub(super) listed_at: Option<Timestamp>,
    /// The context's `watching_since` at that listing. It changes when the clock jumps.
    watching_since: Option<Timestamp>,
    /// `None` if the driver cannot list.
    listing: Option<VmList>,
    /// `DeleteMachine` has failed, so a successful listing must not reset the back-off.
    is_repeated: bool,
}

impl VmIdSearch {
    /// Lists again before the next attempt, which would delete a new VM by name and undrained.
    pub(super) fn repeat(&mut self) {
        (self.listed_at, self.is_repeated) = (None, true);
    }
}

pub(super) enum VmIdentity {
    /// The Machine has its VM's ID, or no VM was found.
    Resolved,
    /// The only VM that was found belongs to the Machine of this name.
    OwnedBy(String),
    Pending(Outcome),
}

impl Deletion {
    /// Finds and stores the provider ID. The creation's `failed_id` is adopted even if the cloud
    /// does not list it yet. Its `refused_id` is never adopted, even if the other Machine has gone.
    pub(super) fn identify(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        class: &Class<'_>,
        creation: &Creation,
    ) -> VmIdentity {
        let (failed_id, refused_id) =
            (creation.failed_id(ctx.machine), creation.refused_id.as_str());
        let (store, machine) = (ctx.view.store, ctx.machine);
        let holder = node_identity::other_owner_of_vm(store, machine);
        if !machine.spec.provider_id.is_empty() && holder.is_none() {
            return store_vm_id(ctx, None);
        }
        // A creation in flight may still return a VM, which must be deleted too.
        if ctx.view.has_call_in_flight() {
            return VmIdentity::Pending(self.await_call(ctx));
        }
        if holder.is_none() && self.search.vm.is_none() && !self.search.asked {
            return VmIdentity::Pending(self.await_retry(ctx, class).unwrap_or_else(|| {
                let request = ctx.request(class, SignedDuration::MAX);
                ctx.plan.call_driver(CallPurpose::Deletion, Call::GetMachineStatus(request));
                Outcome::Working
            }));
        }
        let named = self.search.vm.as_ref();
        let is_certain = |vm: Vm| !adoption::is_contradicted(ctx, &vm);
        let is_recent = |at| (at..=after(at, LISTING_LIFETIME)).contains(&ctx.now);
        let has_listed = self.search.listed_at.is_some_and(is_recent)
            && self.search.watching_since == ctx.watching_since;
        if !has_listed && !adoption::choose(ctx, named, None).is_some_and(is_certain) {
            return VmIdentity::Pending(self.await_retry(ctx, class).unwrap_or_else(|| {
                self.start_listing(ctx, class, ListPurpose::FindVm);
                Outcome::Working
            }));
        }
        let listing = self.search.listing.as_ref();
        let found = adoption::choose(ctx, named, listing)
            .or_else(|| adoption::choose(ctx, Some(&Vm::new(failed_id, "")), listing))
            .or_else(|| adoption::by_node(ctx, listing));
        let given =
            named.map(|vm| vm.provider_id.as_str()).into_iter().chain([failed_id, refused_id]);
        let mut holders =
            given.filter_map(|id| node_identity::other_machine_with_id(store, id, machine));
        match holder.or_else(|| holders.next()).filter(|_| found.is_none()) {
            Some(other) => VmIdentity::OwnedBy(other.name().to_owned()),
            None => store_vm_id(ctx, found),
        }
    }

    pub(super) fn handle_status(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        result: Result<CallReply, DriverError>,
    ) {
        self.search.vm = match result {
            Ok(CallReply::Vm(vm)) => Some(vm),
            Ok(_) => None,
            Err(error) => match error.code {
                // `OutOfRange` means that several VMs have the name. The listing resolves that.
                Code::Unimplemented | Code::NotFound | Code::OutOfRange => None,
                Code::Uninitialized => Some(Vm::new(error.provider_id, error.node_name)),
                code => {
                    let backoff = match code.is_transient() {
                        true => retry::TRANSIENT,
                        false => retry::fixed(retry::MEDIUM),
                    };
                    let cause = quote(&error);
                    let note =
                        format!("The look-up of the VM failed, and is tried again: {cause}.");
                    return self.failed(ctx, note, backoff);
                }
            },
        };
        self.search.asked = true;
        self.forget_failures();
    }

    pub(super) fn handle_search_listing(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        result: Result<Option<VmList>, DriverError>,
    ) {
        match result {
            Err(error) if !ctx.is_force_deleted() => {
                let note = format!("The VMs cannot be listed: {}.", quote(&error));
                self.failed(ctx, note, retry::TRANSIENT);
            }
            result => {
                self.search.listed_at = Some(ctx.now);
                self.search.watching_since = ctx.watching_since;
                self.search.listing = result.unwrap_or_default();
                if self.not_found == NotFoundCheck::None && !self.search.is_repeated {
                    self.forget_failures();
                }
            }
        }
    }
}

/// Stores the VM's ID, and the Node's name if the Machine has none or a wrong one.
fn store_vm_id(ctx: &mut ReconcileContext<'_>, found: Option<Vm>) -> VmIdentity {
    let (has_target, own_node) = (ctx.settings.has_target, ctx.node.map(Meta::name));
    if found.is_none() && (ctx.is_force_deleted() || own_node == ctx.machine.node_name()) {
        return VmIdentity::Resolved;
    }
    let write = ctx.edit(|machine| match (found, own_node) {
        (Some(vm), _) => {
            machine.spec.provider_id = vm.provider_id;
            if has_target && machine.node_name().is_none() && !vm.node_name.is_empty() {
                node_identity::set_node_name(machine, &vm.node_name);
            }
        }
        (None, Some(name)) => node_identity::set_node_name(machine, name),
        (None, None) => {}
    });
    if write.is_continue() {
        return VmIdentity::Resolved;
    }
    let failure = ctx.view.failure(Verb::Patch, Kind::Machine);
    VmIdentity::Pending(working_unless(failure, |cause| {
        format!("The name of the Node cannot be stored with the provider ID: {cause}.")
    }))
}
