//! The gate: whether a planned disruption of a machine may begin now, and if not, why and until when.
//!
//! The controller, `explain`, the Event and the gauge all use the answer of [`Gate::check`].

use std::fmt;

use jiff::Timestamp;
use mcm_api::Machine;
use mcm_api::keys::annotation::{DO_NOT_DISRUPT, PASSED_OVER};

use crate::domain::planned_request::is_exempt;
use crate::domain::pool_settings::{DisruptionSettings, PlannedCause};
use crate::domain::preservation::protection;
use crate::domain::suspension::Suspension;
use crate::object::{Meta, Node};

/// Why a planned disruption has to wait. The variant's name is the `reason` of the gauge.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub(crate) enum GateWait {
    /// The Machine of this name, or its Node, is exempt.
    DoNotDisrupt(String),
    Preserved,
    Suspended(Suspension),
    /// This many machines of the new template have failed or turned unhealthy.
    Halted(u32),
    Paused,
    /// When the next window opens, if one does.
    Window(Option<Timestamp>),
    /// The deployment whose turn it is.
    Group(String),
    /// When the soak ends, once all canaries run.
    Soak(Option<Timestamp>),
    /// The pod or budget that keeps a machine past its age limit.
    PodProtected(String),
    /// `maxSurge` or `maxUnavailable` is used up.
    Budget,
}

impl GateWait {
    /// When the wait ends by itself.
    pub(crate) fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Suspended(suspension) => suspension.end(),
            Self::Window(until) | Self::Soak(until) => until.filter(|it| *it < Timestamp::MAX),
            _ => None,
        }
    }
}

/// Each text continues "It waits, because ".
impl fmt::Display for GateWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.until()) {
            (Self::DoNotDisrupt(name), _) => write!(f, "{name} or its Node has {DO_NOT_DISRUPT}"),
            (Self::Preserved, _) => write!(f, "the machine is preserved"),
            (Self::Suspended(suspension), _) => write!(f, "{suspension}"),
            (Self::Halted(1), _) => write!(
                f,
                "the rollout is halted: 1 machine of the new template has failed or turned unhealthy"
            ),
            (Self::Halted(count), _) => write!(
                f,
                "the rollout is halted: {count} machines of the new template have failed or \
                 turned unhealthy"
            ),
            (Self::Paused, _) => write!(f, "the deployment is paused"),
            (Self::Window(_), Some(at)) => write!(f, "the maintenance window opens at {at}"),
            (Self::Window(_), None) => {
                write!(f, "the maintenance window is invalid or never opens")
            }
            (Self::Group(other), _) => {
                write!(f, "it is the turn of {other} in its disruption group")
            }
            (Self::Soak(_), Some(at)) => write!(f, "the canaries must keep running until {at}"),
            (Self::Soak(None), _) => write!(f, "the canaries are not running yet"),
            (Self::Soak(_), None) => write!(f, "the soak is invalid, and never ends"),
            (Self::PodProtected(why), _) => write!(f, "{why}"),
            (Self::Budget, _) => write!(f, "maxSurge or maxUnavailable leaves no room"),
        }
    }
}

/// What the gate knows of one pool.
#[derive(Clone, Debug)]
pub(crate) struct Gate {
    pub(crate) settings: DisruptionSettings,
    pub(crate) now: Timestamp,
    pub(crate) suspension: Option<Suspension>,
    pub(crate) is_paused: bool,
    /// The failures that have halted the pool's rollout.
    pub(crate) halted_by: Option<u32>,
    /// Set until the canaries have soaked: when that will be, once all of them run.
    pub(crate) soak: Option<Option<Timestamp>>,
    /// The other deployment of the pool's group whose turn it is.
    pub(crate) turn_of: Option<String>,
}

/// The machine that would be disrupted.
#[derive(Clone, Copy)]
pub(crate) struct GateSubject<'a> {
    pub(crate) machine: &'a Machine,
    pub(crate) node: Option<&'a Node>,
    /// Whether its template is no longer its deployment's.
    pub(crate) is_old: bool,
}

impl Gate {
    /// The waits that last longest come first. Without a machine, the answer is that for the pool.
    pub(crate) fn check(
        &self,
        cause: PlannedCause,
        subject: Option<GateSubject<'_>>,
    ) -> Result<(), GateWait> {
        let is_rollout = cause == PlannedCause::Rollout;
        if let Some(GateSubject { machine, node, .. }) = subject {
            wait_if(
                is_exempt(machine, node).then(|| GateWait::DoNotDisrupt(machine.name().into())),
            )?;
            let is_preserved = protection::state_of(machine, node, self.now).is_some();
            wait_if((is_preserved && !is_rollout).then_some(GateWait::Preserved))?;
        }
        wait_if(self.suspension.map(GateWait::Suspended))?;
        // An age limit would only trade a machine that works for one of the bad template.
        let is_halted = cause == PlannedCause::Age || subject.is_none_or(|it| it.is_old);
        wait_if(self.halted_by.filter(|_| is_halted).map(GateWait::Halted))?;
        let is_our_idea = is_rollout || cause == PlannedCause::Age;
        wait_if((self.is_paused && is_our_idea).then_some(GateWait::Paused))?;
        if let Some(windows) = self.settings.windows_for(cause) {
            windows.check(self.now).map_err(GateWait::Window)?;
        }
        wait_if(self.turn_of.clone().map(GateWait::Group))?;
        wait_if(self.soak.filter(|_| is_rollout).map(GateWait::Soak))?;
        let aged = subject.filter(|_| cause == PlannedCause::Age);
        let protector = aged.and_then(|it| it.machine.annotation(PASSED_OVER));
        wait_if(protector.map(|why| GateWait::PodProtected(why.to_owned())))
    }
}

fn wait_if(wait: Option<GateWait>) -> Result<(), GateWait> {
    wait.map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests;
