//! What the cloud tells about itself.

use jiff::Timestamp;
use mcm_provider::Code;
use serde::{Deserialize, Serialize};

use super::fault::Rpc;

/// A VM that exists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmRecord {
    /// `sim:///`, followed by an ID of the cloud's [`IdForm`](super::IdForm).
    pub provider_id: String,
    /// The provider ID as its Node spells it.
    pub id_on_node: String,
    /// The machine that it was made for.
    pub machine: String,
    /// The class that it was made from. Empty for a planted VM.
    pub class: String,
    /// The name under which it joins.
    pub node_name: String,
    /// Its internal IP address, at which nothing listens.
    pub address: String,
    /// The `userData` that it was given.
    pub user_data: String,
    /// The keys of the secret that it was given.
    pub secret_keys: Vec<String>,
    /// False while it waits for `InitializeMachine`.
    pub initialized: bool,
}

/// Counts since the cloud started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// VMs made by `CreateMachine`. Planted ones do not count.
    pub created: usize,
    /// VMs removed by a driver call. Vanished ones do not count.
    pub deleted: usize,
    /// VMs that exist now.
    pub existing: usize,
    /// The most that existed at once.
    pub peak: usize,
    /// Network cards or disks without a VM that exist now.
    pub leftovers: usize,
}

/// One driver call. A name that does not apply to it is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallRecord {
    pub call: Rpc,
    pub machine: String,
    pub class: String,
    /// The machine's `spec.providerID` in the request.
    pub provider_id: String,
    /// The machine's `status.lastKnownState` in the request.
    pub last_known_state: String,
    /// When the call arrived.
    pub received: Timestamp,
    /// What the cloud made of it, whether or not the caller learnt that.
    pub outcome: RpcOutcome,
    /// The connection was dropped instead of an answer.
    pub reply_lost: bool,
    /// A fault has made it slow.
    pub delayed: bool,
    /// A fault has hidden the VM that it made, if any, for a while.
    pub listed_late: bool,
    /// The machine in the request has a `deletionTimestamp`.
    pub machine_is_deleting: bool,
}

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RpcOutcome {
    /// It is delayed or hangs, or its caller gave up while it hung.
    Unfinished,
    Succeeded,
    Failed(#[serde(with = "serde_with::As::<serde_with::DisplayFromStr>")] Code),
}
