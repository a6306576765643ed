//! The timeouts and limits of one machine: those of its spec and its pool, with the flags as
//! defaults.

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::annotation;
use mcm_api::{GoDuration, Machine, duration};

use super::MachineSettings;
use crate::domain::conditions::READY;
use crate::domain::pool_settings::{self, ConditionTimeouts, InvalidSetting, PoolTimeouts};
use crate::object::Meta;
use crate::object::time::{after, minutes};
use crate::store::Store;

pub(crate) struct MachineLimits<'a> {
    /// `None` means that creation has no timeout.
    pub(crate) creation: Option<CreationLimit>,
    /// The health timeout that measures evidence about a silent machine, such as how long a probe
    /// must run. It is that of `Ready` or, if that has none, another that is above zero.
    pub(crate) health: SignedDuration,
    /// The health timeout of the conditions that `health_by_condition` does not name.
    pub(crate) general_health: SignedDuration,
    pub(crate) health_by_condition: ConditionTimeouts,
    /// No condition has a health timeout.
    pub(crate) health_timeout_disabled: bool,
    pub(crate) load_balancer: Option<SignedDuration>,
    pub(crate) invalid_settings: Vec<InvalidSetting>,
    pub(crate) in_place_update: SignedDuration,
    pub(crate) drain: SignedDuration,
    pub(crate) preserve: SignedDuration,
    pub(crate) evictions: u32,
    pub(crate) bad_conditions: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CreationLimit {
    pub(crate) timeout: SignedDuration,
    pub(crate) deadline: Timestamp,
    /// From this time on, a failure whose retry would come after the deadline fails the machine.
    pub(crate) give_up_from: Timestamp,
}

impl<'a> MachineLimits<'a> {
    /// An invalid field counts as absent. [`crate::domain::configuration::invalid_field`] reports
    /// it.
    pub(crate) fn of(machine: &'a Machine, settings: &'a MachineSettings, store: &Store) -> Self {
        let own = &machine.spec.configuration;
        let or = |field: &Option<GoDuration>, flag| {
            field.as_ref().and_then(|field| field.value().ok()).unwrap_or(flag)
        };
        let annotated = machine.annotation(annotation::EFFECTIVE_CREATION_TIMEOUT);
        // A value such as `1d` or `never` means no timeout: its writer wants the machine kept.
        let creation = annotated
            .map(|text| duration::parse(text).unwrap_or_default())
            .unwrap_or_else(|| or(&own.creation_timeout, settings.creation_timeout));
        let evictions = own.max_evict_retries.and_then(|count| u32::try_from(count).ok());
        let drain = or(&own.drain_timeout, settings.drain_timeout);
        let find = |key: &str| {
            pool_settings::of_machine(machine, store, key).or_else(|| settings.pool_default(key))
        };
        let pool = PoolTimeouts::read(&find, drain);
        let in_spec = own.health_timeout.as_ref().and_then(|field| field.value().ok());
        let is_flag =
            || pool_settings::of_machine(machine, store, annotation::HEALTH_TIMEOUTS).is_none();
        let (general_health, named) = match (pool.health, in_spec) {
            (None, _) => Default::default(),
            (Some(named), None) => (settings.health_timeout, named),
            // A flag is only a default, and must not fail a machine sooner than its spec allows.
            (Some(named), Some(own)) if is_flag() => (own, named.at_least(own)),
            (Some(named), Some(own)) => (own, named),
        };
        let mut candidates = named.get(READY).into_iter().chain([general_health, named.longest()]);
        let health = candidates.find(SignedDuration::is_positive).unwrap_or_default();
        let provision = settings.autoscaler_provision_time;
        Self {
            creation: CreationLimit::new(machine.created(), creation, provision)
                .map(|limit| limit.postponed(creation_delay(machine))),
            health,
            general_health,
            health_by_condition: named,
            load_balancer: pool.load_balancer,
            invalid_settings: pool.invalid,
            health_timeout_disabled: own.disable_health_timeout == Some(true)
                || !health.is_positive(),
            in_place_update: or(&own.in_place_update_timeout, settings.in_place_update_timeout),
            drain,
            preserve: or(&own.machine_preserve_timeout, settings.preserve_timeout),
            evictions: evictions.unwrap_or(settings.max_evict_retries.unsigned_abs()),
            bad_conditions: own.node_conditions.as_deref().unwrap_or(&settings.node_conditions),
        }
    }
}

/// How long the machine's creation is stored to have waited for turns at the driver.
pub(super) fn creation_delay(machine: &Machine) -> SignedDuration {
    let stored = machine.annotation(annotation::CREATION_DELAY);
    stored.and_then(|text| duration::parse(text).ok()).unwrap_or_default().max(SignedDuration::ZERO)
}

impl CreationLimit {
    /// If a machine is replaced before the autoscaler gives up on it, the autoscaler never sees the
    /// failure and never backs off. So a timeout of at least the autoscaler's ends a minute or more
    /// after that. A shorter timeout is taken as deliberate.
    fn new(created: Timestamp, timeout: SignedDuration, provision: SignedDuration) -> Option<Self> {
        let has_floor = provision.is_positive() && timeout >= provision;
        let floor =
            if has_floor { provision.saturating_add(minutes(1)) } else { SignedDuration::ZERO };
        timeout.is_positive().then(|| Self {
            timeout,
            deadline: after(created, timeout.max(floor)),
            give_up_from: after(created, (timeout - timeout / 4).max(floor)),
        })
    }

    pub(super) fn postponed(self, by: SignedDuration) -> Self {
        Self {
            deadline: after(self.deadline, by),
            give_up_from: after(self.give_up_from, by),
            ..self
        }
    }

    /// A stand-in is no scale-up, so the opposite holds for it: with a timeout equal to the
    /// autoscaler's, it must fail a minute before the autoscaler would give up on it.
    pub(super) fn for_stand_in(self, created: Timestamp, settings: &MachineSettings) -> Self {
        let is_equal = self.timeout == settings.autoscaler_provision_time;
        let lead = if is_equal { minutes(1).min(self.timeout / 4) } else { SignedDuration::ZERO };
        Self::new(created, self.timeout - lead, SignedDuration::ZERO).unwrap_or(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_creation_deadline_respects_the_autoscaler_unless_told_otherwise() {
        for (case, timeout, provision, want) in [
            ("the defaults", 20, 20, Some((21, 21))),
            ("well above the floor", 60, 20, Some((60, 45))),
            ("deliberately short", 8, 20, Some((8, 6))),
            ("no autoscaler", 20, 0, Some((20, 15))),
            ("zero", 0, 20, None),
            ("negative", -1, 20, None),
        ] {
            let limit =
                CreationLimit::new(Timestamp::UNIX_EPOCH, minutes(timeout), minutes(provision));
            let got = limit.map(|l| (l.deadline.as_second() / 60, l.give_up_from.as_second() / 60));
            assert_eq!(got, want, "{case}");
        }
    }

    #[test]
    fn the_first_source_of_the_creation_timeout_wins() {
        for (annotated, in_spec, want) in [
            (Some("1m"), Some("2m"), Some(1)),
            (Some("1d"), Some("2m"), None),
            (None, Some("2m"), Some(2)),
            (None, None, Some(20)),
        ] {
            let annotations = annotated.map(|v| json!({annotation::EFFECTIVE_CREATION_TIMEOUT: v}));
            let machine: Machine = serde_json::from_value(json!({
                "metadata": {"annotations": annotations}, "spec": {"creationTimeout": in_spec},
            }))
            .unwrap();
            let (settings, store) =
                (MachineSettings::default(), Store::new("shoot", Vec::new(), None));
            let limit = MachineLimits::of(&machine, &settings, &store).creation;
            assert_eq!(limit.map(|limit| limit.timeout), want.map(minutes));
        }
    }
}
