//! The only value from which the runtime gets a request to delete a VM.

use std::sync::{Arc, OnceLock};

use jiff::{SignedDuration, Timestamp};
use mcm_api::{Machine, MachineClass};
use mcm_provider::{Code, DriverError, MachineRequest};

use crate::object::time::seconds;

/// A permit expires this long after the oldest live read that the guard relied on. A busy client
/// needs some of that time for the other reads.
pub(crate) const LIFETIME: SignedDuration = seconds(30);

/// The guard's permission to call `delete_machine` once, and soon. Nothing else can make one.
#[derive(Clone, Debug, PartialEq)]
pub struct DeletionPermit {
    request: MachineRequest,
    oldest_evidence: Timestamp,
    /// Set by the first call of `redeem`: whether that came in time. Clones share it.
    in_time: Arc<OnceLock<bool>>,
}

/// Lets only the guard make a permit, although this layer cannot name it. The guard holds the one
/// implementation that the compiler allows, and picks a type that only it can construct.
pub(crate) trait NeedsApproval {
    type Approval;
}

impl DeletionPermit {
    pub(crate) fn new(
        _: <Self as NeedsApproval>::Approval,
        request: MachineRequest,
        oldest_evidence: Timestamp,
    ) -> Self {
        Self { request, oldest_evidence, in_time: Arc::default() }
    }

    /// Uses up the permit, and returns the request for the driver. Call this directly before the
    /// driver. Report an error as the call's result: the guard then checks again.
    pub fn redeem(&self, now: Timestamp) -> Result<&MachineRequest, DriverError> {
        let in_time = now.duration_since(self.oldest_evidence).abs() <= LIFETIME;
        match self.in_time.set(in_time) {
            Ok(()) if in_time => Ok(&self.request),
            Ok(()) => Err(DriverError::new(Code::Aborted, "the permit to delete has expired")),
            Err(_) => Err(DriverError::new(Code::Aborted, "the permit to delete is used up")),
        }
    }

    /// The Machine whose VM may go. For an orphan it has only a name and a provider ID.
    pub fn machine(&self) -> &Machine {
        &self.request.machine
    }

    pub fn class(&self) -> &MachineClass {
        &self.request.class
    }

    pub(crate) fn request(&self) -> &MachineRequest {
        &self.request
    }

    /// Whether the driver was never called, because the permit was too old.
    pub(crate) fn has_expired(&self) -> bool {
        self.in_time.get() == Some(&false)
    }
}
