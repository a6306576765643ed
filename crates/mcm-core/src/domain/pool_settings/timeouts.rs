//! The timeouts that a pool sets for the machine controller: `health-timeouts` and
//! `load-balancer-drain`.

use jiff::SignedDuration;
use mcm_api::keys::annotation::{HEALTH_TIMEOUTS, LOAD_BALANCER_DRAIN};
use mcm_api::{Machine, MachineSet};

use super::{HasTemplate, InvalidSetting, SettingReader, is_off, values};
use crate::domain::conditions::READY;
use crate::object::is_label;
use crate::store::{Store, owner_of};

/// A setting of the machine's pool, unless it is left to the flag. A machine without a set, such as
/// a retained one, has only its own node template.
pub(crate) fn of_machine<'a>(machine: &'a Machine, store: &'a Store, key: &str) -> Option<&'a str> {
    match owner_of::<MachineSet, _>(machine, store) {
        Some(set) => set.setting(key),
        None => machine.spec.node_template.metadata.annotations.get(key).map(|text| text.trim()),
    }
}

pub(crate) struct PoolTimeouts {
    /// `None` if the value is invalid. No health timeout then runs, since any may have been meant.
    pub(crate) health: Option<ConditionTimeouts>,
    /// `None` leaves the load balancers alone.
    pub(crate) load_balancer: Option<SignedDuration>,
    pub(crate) invalid: Vec<InvalidSetting>,
}

impl PoolTimeouts {
    /// `find` gives the text of a setting by its key.
    pub(crate) fn read<'a>(
        find: &dyn Fn(&str) -> Option<&'a str>,
        drain_timeout: SignedDuration,
    ) -> Self {
        let mut reader = SettingReader { find, invalid: Vec::new() };
        let parse = |text: &str| ConditionTimeouts::parse(text).map(Some);
        let health = reader.read(HEALTH_TIMEOUTS, parse, None, "no health timeout runs");
        let reading = "it is read as the drain timeout";
        Self {
            health: health.unwrap_or_else(|| Some(ConditionTimeouts::default())),
            load_balancer: reader.read(
                LOAD_BALANCER_DRAIN,
                values::duration,
                drain_timeout,
                reading,
            ),
            invalid: reader.invalid,
        }
    }
}

/// Health timeouts by the type of a Node condition. Zero means none.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ConditionTimeouts(Vec<(String, SignedDuration)>);

impl ConditionTimeouts {
    fn parse(text: &str) -> Result<Self, String> {
        let entries = values::list(text, |entry| {
            let (kind, timeout) = entry.split_once('=')?;
            let kind = Some(kind.trim()).filter(|kind| is_label(kind, ""))?;
            Some((kind.to_owned(), timeout.trim().to_owned()))
        });
        let mut parsed = Self::default();
        for (kind, timeout) in entries.ok_or("a valid value is Ready=5m,KernelDeadlock=30s")? {
            if parsed.get(&kind).is_some() {
                return Err(format!("it names {kind} twice"));
            }
            let timeout = match is_off(&timeout) {
                true => SignedDuration::ZERO,
                false => values::duration(&timeout).map_err(|why| format!("for {kind}, {why}"))?,
            };
            parsed.0.push((kind, timeout));
        }
        Ok(parsed)
    }

    /// Raises each timeout to `floor`. Zero or less is no timeout, and so the longest.
    pub(crate) fn at_least(mut self, floor: SignedDuration) -> Self {
        if !floor.is_positive() {
            return Self::default();
        }
        let timeouts = self.0.iter_mut().map(|(_, timeout)| timeout);
        timeouts.filter(|it| it.is_positive()).for_each(|it| *it = floor.max(*it));
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, kind: &str) -> Option<SignedDuration> {
        self.0.iter().find(|(named, _)| named.eq_ignore_ascii_case(kind)).map(|(_, it)| *it)
    }

    pub(crate) fn longest(&self) -> SignedDuration {
        self.0.iter().map(|(_, timeout)| *timeout).max().unwrap_or_default()
    }

    /// A warning about the named conditions that make no machine unhealthy, given the
    /// comma-separated `bad` ones. Naming one does not make it count: `True` may be its good state.
    pub(crate) fn idle_warning(&self, bad: &str) -> Option<String> {
        let counts =
            |kind: &str| bad.split(',').chain([READY]).any(|it| it.eq_ignore_ascii_case(kind));
        let idle = self.0.iter().filter(|(kind, timeout)| timeout.is_positive() && !counts(kind));
        let idle = idle.map(|(kind, _)| kind.as_str()).collect::<Vec<_>>().join(", ");
        (!idle.is_empty()).then(|| {
            format!(
                "{HEALTH_TIMEOUTS} has no effect for {idle}: only Ready and {bad:?} make a machine \
                 unhealthy. Correct the name, or add it to the machines' spec.nodeConditions or to \
                 --node-conditions"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::object::time::{minutes, seconds};

    fn read(key: &str, text: &str) -> PoolTimeouts {
        PoolTimeouts::read(&|wanted| (wanted == key).then_some(text), minutes(120))
    }

    #[test]
    fn health_timeouts_are_read_as_people_type_them() {
        let text = "ready = 1H 30m,\n KernelDeadlock=30s, DiskPressure=0,example.com/Gpu=None,";
        let timeouts = read(HEALTH_TIMEOUTS, text).health.unwrap();
        let kinds = ["Ready", "KernelDeadlock", "DiskPressure", "example.com/Gpu", "Other"];
        let want = [Some(5400), Some(30), Some(0), Some(0), None].map(|it| it.map(seconds));
        assert_eq!(kinds.map(|kind| timeouts.get(kind)), want);
        assert_eq!(read(HEALTH_TIMEOUTS, "None").health, Some(ConditionTimeouts::default()));
    }

    #[test]
    fn an_invalid_value_says_why_and_deletes_less() {
        for (text, words) in [
            ("5m", "a valid value is Ready=5m"),
            ("Ready=5m KernelDeadlock=30s", "for Ready, a valid duration"),
            ("Ready=5", "for Ready, a valid duration"),
            ("Ready=-5m", "for Ready, a valid duration"),
            ("Ready=5M", "ambiguous"),
            ("Ready=5m,ready=1h", "names ready twice"),
            ("=5m", "a valid value"),
            ("", "it is empty"),
            (&"Ready=5m,".repeat(200), "longer than"),
        ] {
            let PoolTimeouts { health, invalid, .. } = read(HEALTH_TIMEOUTS, text);
            assert!(
                health.is_none() && invalid[0].message().contains(words),
                "{text}: {invalid:?}"
            );
        }
        for (text, want, invalid) in
            [("30S", Some(30), 0), ("0", Some(0), 0), ("none", None, 0), ("30", Some(7200), 1)]
        {
            let got = read(LOAD_BALANCER_DRAIN, text);
            assert_eq!((got.load_balancer, got.invalid.len()), (want.map(seconds), invalid));
        }
    }

    #[test]
    fn a_timeout_for_a_condition_that_does_not_count_is_reported() {
        let timeouts = ConditionTimeouts::parse("ready=1m,diskpressure=1m,Gpu=1m,Off=0").unwrap();
        assert!(timeouts.idle_warning("DiskPressure").unwrap().contains("no effect for Gpu:"));
        assert_eq!(timeouts.idle_warning("DiskPressure,Gpu"), None);
    }

    proptest! {
        #[test]
        fn each_condition_gets_its_own_timeout(
            given in prop::collection::btree_map("[a-z]{1,12}", 0..100_000_i64, 1..6),
            gap in "[ \n]{0,2}",
        ) {
            let entries = given.iter().map(|(kind, it)| format!("{gap}{kind}{gap}={gap}{it}s"));
            let timeouts = ConditionTimeouts::parse(&entries.collect::<Vec<_>>().join(",")).unwrap();
            for (kind, timeout) in given {
                prop_assert_eq!(timeouts.get(&kind.to_uppercase()), Some(seconds(timeout)));
            }
        }

        #[test]
        fn any_text_is_either_read_or_reported(text in "\\PC{0,40}|[A-Za-z=, 0-9]{0,20}") {
            let got = read(HEALTH_TIMEOUTS, &text);
            prop_assert_eq!(got.health.is_none(), got.invalid.len() == 1);
        }
    }
}
