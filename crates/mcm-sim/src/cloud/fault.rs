//! Ways in which a driver call can go wrong, and which calls they apply to.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::{Duration, Instant};

use mcm_provider::Code;
use serde::{Deserialize, Serialize};

use super::rate_limit::CallRateLimit;

/// A method of the driver: `Create` stands for `CreateMachine`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rpc {
    Create,
    Initialize,
    GetStatus,
    Delete,
    List,
    GetVolumeIds,
}

impl Rpc {
    /// The method's name in the driver protocol.
    pub fn method(self) -> &'static str {
        match self {
            Self::Create => "CreateMachine",
            Self::Initialize => "InitializeMachine",
            Self::GetStatus => "GetMachineStatus",
            Self::Delete => "DeleteMachine",
            Self::List => "ListMachines",
            Self::GetVolumeIds => "GetVolumeIDs",
        }
    }
}

/// An effect on the calls that match. Several faults may apply to the same call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Fault {
    call: Rpc,
    effect: Effect,
    machine: Option<String>,
    class: Option<String>,
    credential: Option<String>,
    times: Option<u32>,
}

/// What a [`Fault`] does to a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    /// It fails and changes nothing. If several errors match, the oldest is used up first.
    Error(InjectedError),
    /// It takes effect after this time, even if the caller has gone by then.
    Latency(Duration),
    /// It does nothing until the fault is cleared, and nothing at all if the caller goes first.
    Hang,
    /// It takes effect at once, and is answered only when the fault is cleared.
    HeldReply,
    /// It takes effect, and the connection is dropped.
    LostReply,
    /// Creation is `ResourceExhausted` while this many VMs, of the fault's class if any, exist.
    Quota(usize),
    /// Calls beyond this rate are throttled: they fail and change nothing.
    RateLimit(CallRateLimit),
    /// For this long the new VM is in no list or status, and deletion finds it only by its ID.
    ListedLate(Duration),
    /// The new VM does not join until it is let in.
    NeverJoins,
    /// The new VM joins, and this long afterwards reports `Ready=False`, as with a bad image.
    NotReadyAfter(Duration),
    /// Creation makes no VM, and answers with this provider ID.
    WrongId(String),
    /// Creation makes or finds the VM, and then fails with this error and the VM's provider ID.
    FailsWithVm(InjectedError),
}

/// The error of an [`Effect::Error`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InjectedError {
    #[serde(with = "serde_with::As::<serde_with::DisplayFromStr>")]
    pub code: Code,
    /// Its text, in which `{request}` stands for an ID that differs with each call.
    ///
    /// `{secret}` echoes the values of the request's Secret. `{secret:base64}` encodes each,
    /// `{secret:json}` gives them as an object, and `{secret:json:base64}` encodes that.
    pub message: String,
    /// The `lastKnownState` that comes with it.
    pub last_known_state: String,
}

impl InjectedError {
    pub fn new(code: Code, message: &str) -> Self {
        Self { code, message: message.to_owned(), last_known_state: String::new() }
    }

    #[must_use]
    pub fn with_last_known_state(self, state: &str) -> Self {
        Self { last_known_state: state.to_owned(), ..self }
    }
}

impl Fault {
    /// Applies to every `call` until it is cleared.
    pub fn new(call: Rpc, effect: Effect) -> Self {
        Self { call, effect, machine: None, class: None, credential: None, times: None }
    }

    /// Short for an [`Effect::Error`]. In `message`, `{request}` stands for a changing ID.
    pub fn error(call: Rpc, code: Code, message: &str) -> Self {
        Self::new(call, Effect::Error(InjectedError::new(code, message)))
    }

    /// Applies only to calls about this machine.
    pub fn machine(self, name: &str) -> Self {
        Self { machine: Some(name.to_owned()), ..self }
    }

    /// Applies only to calls with this class.
    pub fn class(self, name: &str) -> Self {
        Self { class: Some(name.to_owned()), ..self }
    }

    /// Applies only to calls whose Secret has this value under some key.
    pub fn credential(self, value: &str) -> Self {
        Self { credential: Some(value.to_owned()), ..self }
    }

    /// Applies only to the next `count` calls that match.
    pub fn times(self, count: u32) -> Self {
        Self { times: Some(count), ..self }
    }

    /// Whether this is a quota for that class or, with `None`, for the whole cloud.
    pub fn is_quota_of(&self, class: Option<&str>) -> bool {
        matches!(self.effect, Effect::Quota(_)) && self.class.as_deref() == class
    }

    fn matches(&self, subject: &RpcSubject) -> bool {
        self.call == subject.call
            && self.times != Some(0)
            && self.machine.as_ref().is_none_or(|name| *name == subject.machine)
            && self.class.as_ref().is_none_or(|name| *name == subject.class)
            && self.credential.as_ref().is_none_or(|it| subject.secret.values().any(|v| v == it))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let method = self.call.method();
        match &self.effect {
            Effect::Error(it) => write!(f, "{method} fails with {} {:?}", it.code, it.message),
            Effect::Quota(vms) => write!(f, "the quota of VMs is {vms}"),
            Effect::NeverJoins => write!(f, "new VMs never join"),
            Effect::NotReadyAfter(time) => {
                write!(f, "new Nodes are ready for only {}", humantime::format_duration(*time))
            }
            // Only tests inject the others.
            effect => write!(f, "{method}: {effect:?}"),
        }?;
        self.class.iter().try_for_each(|name| write!(f, ", for the class {name}"))?;
        self.machine.iter().try_for_each(|name| write!(f, ", for the machine {name}"))?;
        self.times.iter().try_for_each(|left| write!(f, " (calls left: {left})"))
    }
}

/// Names an injected fault, so that it can be cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultId(usize);

impl fmt::Display for FaultId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for FaultId {
    type Err = ParseIntError;

    fn from_str(number: &str) -> Result<Self, ParseIntError> {
        number.trim().parse().map(Self)
    }
}

/// What a call is about. A name that does not apply is empty.
#[derive(Clone, Debug)]
pub(super) struct RpcSubject {
    pub call: Rpc,
    pub machine: String,
    pub class: String,
    pub secret: super::echo::Data,
}

/// Indexed by [`FaultId`]; a cleared fault leaves a gap.
#[derive(Default)]
pub(super) struct InjectedFaults(Vec<Option<Fault>>);

/// The sum of the faults that apply to one call.
#[derive(Default)]
pub(super) struct CombinedFaults {
    pub failure: Option<InjectedError>,
    pub latency: Duration,
    pub hangs: Vec<FaultId>,
    pub reply_holds: Vec<FaultId>,
    pub loses_reply: bool,
    /// Each limit, with the class that it counts.
    pub quotas: Vec<(usize, Option<String>)>,
    pub unlisted_for: Duration,
    pub never_joins: bool,
    pub not_ready_after: Option<Duration>,
    pub wrong_id: Option<String>,
    pub failure_with_vm: Option<InjectedError>,
}

impl InjectedFaults {
    pub(super) fn add(&mut self, fault: Fault) -> FaultId {
        let id = FaultId(self.0.len());
        self.0.push(Some(fault));
        id
    }

    pub(super) fn active(&self) -> Vec<(FaultId, &Fault)> {
        let numbered = self.0.iter().enumerate();
        let uncleared = numbered.filter_map(|(index, it)| Some((FaultId(index), it.as_ref()?)));
        uncleared.filter(|(_, fault)| fault.times != Some(0)).collect()
    }

    /// Clears one fault, or all.
    pub(super) fn clear(&mut self, only: Option<FaultId>) {
        for (index, fault) in self.0.iter_mut().enumerate() {
            fault.take_if(|_| only.is_none_or(|id| id == FaultId(index)));
        }
    }

    pub(super) fn are_cleared(&self, ids: &[FaultId]) -> bool {
        ids.iter().all(|id| !matches!(self.0.get(id.0), Some(Some(_))))
    }

    pub(super) fn take_matching(&mut self, subject: &RpcSubject) -> CombinedFaults {
        let mut effects = CombinedFaults::default();
        for (index, fault) in self.0.iter_mut().enumerate() {
            let Some(fault) = fault.as_mut().filter(|fault| fault.matches(subject)) else {
                continue;
            };
            match &mut fault.effect {
                Effect::Error(_) | Effect::RateLimit(_) if effects.failure.is_some() => continue,
                Effect::Error(failure) => effects.failure = Some(failure.clone()),
                Effect::RateLimit(limit) => effects.failure = limit.take(Instant::now()).err(),
                Effect::Latency(time) => effects.latency = effects.latency.saturating_add(*time),
                Effect::Hang => effects.hangs.push(FaultId(index)),
                Effect::HeldReply => effects.reply_holds.push(FaultId(index)),
                Effect::LostReply => effects.loses_reply = true,
                Effect::Quota(limit) => effects.quotas.push((*limit, fault.class.clone())),
                Effect::ListedLate(time) => effects.unlisted_for = effects.unlisted_for.max(*time),
                Effect::NeverJoins => effects.never_joins = true,
                Effect::NotReadyAfter(time) => effects.not_ready_after = Some(*time),
                Effect::WrongId(id) => effects.wrong_id = Some(id.clone()),
                Effect::FailsWithVm(failure) => effects.failure_with_vm = Some(failure.clone()),
            }
            fault.times = fault.times.map(|left| left.saturating_sub(1));
        }
        effects
    }
}
