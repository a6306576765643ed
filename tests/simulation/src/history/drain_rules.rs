//! Histories with pods that have drain rules, a wait for load balancers, health timeouts by
//! condition, or upstream's hook.

use mcm_api::keys::annotation::{HEALTH_TIMEOUTS, LOAD_BALANCER_DRAIN};
use serde_json::{Value, json};

use super::hazards::HazardInputs;
use super::{HistorySetup, Input, MachineAction, PoolAction, ProgramId, TimedFault};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::random::Random;

/// The values of `load-balancer-drain` and `health-timeouts`, which all pools of a history share.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TimeoutSettings {
    pub(crate) load_balancer: Option<Millis>,
    pub(crate) health: Option<NamedTimeouts>,
    pub(crate) given_by: GivenBy,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct NamedTimeouts {
    /// The history's health timeout, so that the oracle's rules about silence stay as they are.
    ready: Millis,
    pub(crate) deadlock: Millis,
    /// The flag `--machine-health-timeout`.
    pub(crate) general: Millis,
    /// The machines also have `ready` as their `spec.healthTimeout`, which no flag may shorten.
    is_in_spec: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum GivenBy {
    #[default]
    Flag,
    Annotation,
    NodeTemplate,
}

impl TimeoutSettings {
    fn text(&self, key: &str) -> Option<String> {
        match key {
            LOAD_BALANCER_DRAIN => self.load_balancer.map(|wait| format!("{wait}ms")),
            _ => self
                .health
                .map(|it| format!("Ready={}ms,KernelDeadlock={}ms", it.ready, it.deadlock)),
        }
    }

    pub(super) fn flag(&self, key: &str) -> String {
        self.text(key).filter(|_| self.given_by == GivenBy::Flag).unwrap_or("none".to_owned())
    }

    /// The part of a deployment's manifest that holds the settings.
    pub(super) fn manifest(&self) -> Value {
        let metadata = json!({"metadata": {"annotations": {
            LOAD_BALANCER_DRAIN: self.text(LOAD_BALANCER_DRAIN),
            HEALTH_TIMEOUTS: self.text(HEALTH_TIMEOUTS),
        }}});
        match self.given_by {
            GivenBy::Flag => self.health.filter(|it| it.is_in_spec).map_or(json!({}), |it| {
                json!({"spec": {"template": {"spec": {"healthTimeout": format!("{}ms", it.ready)}}}})
            }),
            GivenBy::Annotation => metadata,
            GivenBy::NodeTemplate => {
                json!({"spec": {"template": {"spec": {"nodeTemplate": metadata}}}})
            }
        }
    }
}

/// Gives one history in three some of these, and the inputs that make them matter.
pub(super) fn draw(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    if !random.percent(33) {
        return Vec::new();
    }
    let mut inputs = Vec::new();
    let first = |action| Input::Machine(0, action);
    let mut timeouts = TimeoutSettings {
        given_by: random.one_of(&[GivenBy::Flag, GivenBy::Annotation, GivenBy::NodeTemplate]),
        load_balancer: random.percent(50).then(|| random.one_of(&[20 * SECOND, 2 * MINUTE])),
        health: None,
    };
    if setup.health_timeout > 0 && random.percent(50) {
        let ready = setup.health_timeout;
        // Only a flag applies to every machine, so only it may hide a shorter general timeout.
        let is_shorter = timeouts.given_by == GivenBy::Flag && random.percent(50);
        timeouts.health = Some(NamedTimeouts {
            ready,
            deadlock: random.one_of(&[5 * SECOND, 40 * SECOND, 3 * MINUTE]),
            general: if is_shorter { ready / 2 } else { 2 * ready },
            is_in_spec: timeouts.given_by == GivenBy::Flag && random.percent(50),
        });
        let mut troubles = [
            MachineAction::Deadlock(random.within(SECOND..=5 * MINUTE)),
            MachineAction::Break(Some(random.within(SECOND..=5 * MINUTE))),
        ];
        troubles.rotate_left(usize::from(random.percent(50)));
        inputs.extend(troubles.map(|it| (first(it), random.within(0..=MINUTE))));
        // A deadlock that ends and comes back must get a new timeout.
        if random.percent(50) {
            let brief = MachineAction::Deadlock(random.within(SECOND..=30 * SECOND));
            let long = MachineAction::Deadlock(random.within(SECOND..=5 * MINUTE));
            inputs.splice(0..0, [(first(brief), random.within(0..=MINUTE)), (first(long), 0)]);
        }
    }
    setup.timeouts = timeouts;
    setup.pools.iter_mut().for_each(|pool| pool.timeouts = timeouts);

    setup.has_ruled_pods = random.percent(70);
    if random.percent(25) {
        let span = random.within(SECOND..=8 * MINUTE);
        inputs.push((first(MachineAction::SuspendInstanceDeletion(span)), 0));
    }
    let change =
        random.one_of(&[first(MachineAction::Delete), Input::Pool(0, PoolAction::Roll(1))]);
    inputs.push((change, random.within(0..=40 * SECOND)));
    if random.percent(25) {
        let away = random.within(SECOND..=2 * setup.drain_timeout);
        inputs.push((Input::Timed(TimedFault::Down(ProgramId::Machines), away), 0));
    }
    inputs
}
