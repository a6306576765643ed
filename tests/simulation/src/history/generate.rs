//! Makes a history from a seed.
//!
//! Each history has a theme, from which most of its inputs come. A uniform choice would seldom
//! bring together the three or four things that a feature needs.

use mcm_core::{Kind, Side};
use mcm_provider::Code;

use super::MachineAction as M;
use super::PoolAction as P;
use super::{
    CloudBehavior, DriverFault, Entry, History, HistorySetup, Input, NodeNames, OneOffFault,
    PlannedSettings, PodKind, Pool, PoolStrategy, ProgramId, SecondCreation, TimedFault,
    TimeoutSettings, drivers, hazards,
};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::random::Random;

#[derive(Clone, Copy, PartialEq)]
enum Theme {
    Rollouts,
    Preservation,
    Retention,
    Outages,
    Drains,
    Cloud,
    Planned,
    Gate,
}

const THEMES: [Theme; 8] = {
    use Theme::*;
    [Rollouts, Preservation, Retention, Outages, Drains, Cloud, Planned, Gate]
};

impl History {
    pub(crate) fn generate(seed: u64) -> Self {
        let mut random = Random::new(Random::new(seed).next());
        let theme = random.one_of(&THEMES);
        let mut setup = setup(&mut random, theme);
        let hazards = random.one_of(&[0, 1, 1, 2]);
        let hazard_inputs: Vec<_> =
            (0..hazards).map(|_| hazards::draw(&mut setup, &mut random)).collect();
        let mut generator = InputGenerator { random, pools: setup.pools.len() };
        // Most histories let the first machines join undisturbed.
        let early = generator.random.percent(if theme == Theme::Cloud { 70 } else { 10 });
        let mut at = if early { 0 } else { 30 * SECOND };
        let mut follow_up = None;
        let entries = (0..generator.random.within(4 - hazards..=14 - 4 * hazards)).map(|_| {
            let input = match generator.random.below(100) {
                0..55 => follow_up.take().unwrap_or_else(|| generator.input(theme)),
                55..88 => generator.infrastructure_fault(),
                _ => {
                    let other = generator.random.one_of(&THEMES);
                    generator.input(other)
                }
            };
            follow_up = follow_up.or_else(|| generator.follow_up(input));
            let entry = Entry { at, latency_seed: generator.random.next(), input };
            let longest =
                generator.random.one_of(&[50, 2 * SECOND, 20 * SECOND, MINUTE, 2 * MINUTE]);
            at += generator.random.within(0..=longest);
            entry
        });
        let mut entries: Vec<_> = entries.collect();
        let driver_inputs = drivers::draw(&mut setup.cloud, &mut Random::new(!seed));
        let throttling = super::throttling::draw(&mut setup, &mut Random::new(seed ^ (1 << 63)));
        let drain_rules = super::drain_rules::draw(&mut setup, &mut Random::new(seed ^ (1 << 57)));
        for inputs in hazard_inputs.into_iter().chain([driver_inputs, throttling, drain_rules]) {
            let mut at = 35 * SECOND + generator.random.within(0..=at);
            for (input, pause) in inputs {
                entries.push(Entry { at, latency_seed: generator.random.next(), input });
                at += pause;
            }
        }
        entries.extend(super::impatience::draw(&entries, &mut Random::new(seed ^ (1 << 59))));
        entries.sort_by_key(|entry| entry.at);
        Self { entries, latency_seed: seed, setup }
    }
}

fn setup(random: &mut Random, theme: Theme) -> HistorySetup {
    let mut pools = vec![pool(random, theme)];
    if random.percent(if theme == Theme::Gate { 50 } else { 20 }) {
        pools.push(Pool { replicas: random.within(1..=2), ..pool(random, theme) });
    }
    let names_are_unique = random.percent(35);
    let named_alike = random.percent(if names_are_unique { 80 } else { 10 });
    HistorySetup {
        pools,
        cloud: CloudBehavior {
            second_creation: match names_are_unique {
                true => SecondCreation::Adopts,
                false => SecondCreation::MakesTwin,
            },
            needs_initialization: random.percent(30),
            is_slow_to_list: random.percent(if theme == Theme::Cloud { 60 } else { 20 }),
            lists_all_classes: random.percent(50),
            node_names: if named_alike { NodeNames::Machine } else { NodeNames::Address },
            reports_node_names: true,
            ..CloudBehavior::default()
        },
        creation_timeout: random.one_of(&[90 * SECOND, 4 * MINUTE]),
        health_timeout: random.one_of(&[10 * SECOND, 30 * SECOND, 2 * MINUTE]),
        drain_timeout: random.one_of(&[MINUTE, 3 * MINUTE, 8 * MINUTE]),
        preserve_timeout: random.one_of(&[0, MINUTE, MINUTE, 4 * MINUTE, 4 * MINUTE, 9 * MINUTE]),
        orphan_grace: random.one_of(&[MINUTE, 5 * MINUTE]),
        max_driver_calls: 50,
        max_evictions: random.one_of(&[2, 360]),
        outage_percent: random.one_of(&[55, 55, 55, 90, 0]),
        probe_after: random.one_of(&[0, MINUTE, MINUTE, 4 * MINUTE]),
        replacement_limit: random.one_of(&["1", "1", "2", "50%"]),
        delete_retained_nodes: random.percent(30),
        busy_percent: if theme == Theme::Drains { 90 } else { 25 },
        has_odd_pods: theme == Theme::Drains && random.percent(30),
        has_ruled_pods: false,
        timeouts: TimeoutSettings::default(),
        kubelet_skew: 0,
        teardown: random.percent(15),
    }
}

fn pool(random: &mut Random, theme: Theme) -> Pool {
    let rolling = PoolStrategy::Rolling {
        surge: random.one_of(&["0", "1", "1", "2", "40%"]),
        unavailable: random.one_of(&["0", "0", "1", "50%"]),
    };
    let retains = random.percent(if theme == Theme::Retention { 90 } else { 10 });
    let preserves = random.percent(if theme == Theme::Preservation { 40 } else { 10 });
    let is_planned = matches!(theme, Theme::Planned | Theme::Gate);
    Pool {
        planned: PlannedSettings::draw(random, if is_planned { 45 } else { 12 }),
        replicas: random.within(if theme == Theme::Outages { 3..=4 } else { 1..=3 }),
        strategy: if random.percent(15) { PoolStrategy::Recreate } else { rolling },
        retain: retains.then(|| random.one_of(&[0, 1, 1, 2])),
        auto_preserve: if preserves { random.within(1..=2) } else { 0 },
        replacement_limit: random.one_of(&[None, None, None, Some("1"), Some("2")]),
        keeps_old_sets: random.percent(70),
        timeouts: TimeoutSettings::default(),
        is_autoscaled: false,
        has_name_label: random.percent(90),
    }
}

struct InputGenerator {
    random: Random,
    pools: usize,
}

impl InputGenerator {
    fn pool(&mut self, action: P) -> Input {
        Input::Pool(self.random.below(self.pools), action)
    }

    /// Favours the oldest machines, so that several inputs meet on one.
    fn machine(&mut self, action: M) -> Input {
        Input::Machine(self.random.one_of(&[0, 0, 0, 0, 1, 1, 2, 3, 4, 5]), action)
    }

    fn span(&mut self) -> Millis {
        let longest = self.random.one_of(&[20 * SECOND, 2 * MINUTE, 6 * MINUTE]);
        self.random.within(SECOND..=longest)
    }

    fn input(&mut self, theme: Theme) -> Input {
        let (roll, span) = (self.random.below(100), self.span());
        let (replicas, small) = (self.random.within(0..=4), self.random.within(0..=2));
        let coin = self.random.percent(50);
        match (theme, roll) {
            (Theme::Rollouts, 0..28) => self.pool(P::Roll(small)),
            (Theme::Rollouts, 28..44) => self.pool(P::Scale(replicas)),
            (Theme::Rollouts, 44..56) => self.pool(P::Pause(true)),
            (Theme::Rollouts, 56..64) => self.pool(P::RollBack),
            (Theme::Rollouts, 64..69) => self.pool(P::AutoscalerUp),
            (Theme::Rollouts, 69..79) => self.machine(M::AutoscalerDown),
            (Theme::Rollouts, 79..82) => self.pool(P::DeleteOldestSet),
            (Theme::Rollouts, 82..88) => self.pool(P::Delete),

            (Theme::Preservation, 0..40) => self.preserve(),
            (Theme::Preservation, 40..45) => self.pool(P::AutoPreserve(small)),
            (Theme::Preservation | Theme::Retention, 45..52) => self.pool(P::Scale(small)),
            (Theme::Preservation | Theme::Retention, 52..57) => self.pool(P::Roll(small)),
            (Theme::Preservation | Theme::Retention, 57..61) => self.machine(M::DeleteNode),
            (Theme::Preservation | Theme::Retention, 61..64) => self.machine(M::AutoscalerDown),

            (Theme::Retention, 0..8) => self.pool(P::Reclaim { retain: coin, cap: small }),
            (Theme::Retention, 8..20) => self.machine(M::LabelForced),
            (Theme::Retention, 20..24) => self.machine(M::Delete),
            (Theme::Retention, 24..29) => self.pool(P::Delete),
            (Theme::Retention, 29..34) => self.pool(P::Scale(0)),
            (Theme::Retention, 34..39) => self.preserve(),

            (Theme::Outages, 0..30) => {
                let pool = coin.then(|| self.random.below(self.pools));
                let faults = [TimedFault::Partition(pool), TimedFault::NetworkOutage(pool)];
                Input::Timed(self.random.one_of(&faults), span)
            }
            (Theme::Outages, 30..42) => self.machine(M::VanishVm),
            (Theme::Outages, 42..48) => Input::Timed(TimedFault::BlindCloud, span),
            (Theme::Outages, 48..58) => self.api_outage(2 * MINUTE + span / 2),
            (Theme::Outages, 58..63) => self.machine(M::Delete),
            (Theme::Outages, 63..70) => {
                Input::Once(OneOffFault::StopVms(self.random.one_of(&[1, 9])))
            }
            (Theme::Outages, 70..75) => Input::Timed(TimedFault::Quota, 2 * MINUTE + span),
            (Theme::Outages, 75..78) => self.pool(P::Roll(small)),
            (Theme::Outages, 78..81) => self.pool(P::AutoscalerUp),

            (Theme::Planned, 0..30) => self.machine(M::Replace { on_node: coin, is_set: true }),
            (Theme::Planned, 30..40) => self.machine(M::Notice),
            (Theme::Planned, 40..46) => self.machine(M::BindPod(PodKind::Protected)),
            (Theme::Planned, 46..52) => self.pool(P::Scale(replicas)),
            (Theme::Planned, 52..58) => self.pool(P::Roll(small)),
            (Theme::Planned, 58..62) => Input::NewestMachine(M::AutoscalerDown),
            (Theme::Planned, 62..66) => Input::Timed(TimedFault::Quota, span),
            (Theme::Planned, 66..70) => Input::Timed(TimedFault::NodesNeverJoin, span),
            (Theme::Planned, 70..74) => self.preserve(),

            (Theme::Gate, 0..40) => self.pool(P::Roll(small)),
            (Theme::Gate, 40..50) => Input::Timed(TimedFault::BadImage, span),
            (Theme::Gate, 50..56) => self.pool(P::EndHalt),
            (Theme::Gate, 56..62) => self.pool(P::RollBack),
            (Theme::Gate, 62..74) => self.machine(M::Replace { on_node: coin, is_set: true }),
            (Theme::Planned | Theme::Gate, 74..84) => {
                self.machine(M::Exempt { on_node: coin, is_set: small > 0 })
            }
            (Theme::Planned | Theme::Gate, 84..92) => self.pool(P::Suspend(coin.then_some(span))),

            (Theme::Drains, 0..28) => Input::Timed(
                TimedFault::ClosedBudget { misconfigured: small == 0 },
                2 * MINUTE + span,
            ),
            (Theme::Drains, 28..52) => self.machine(M::Delete),
            (Theme::Drains, 52..58) => self.machine(M::DeleteNode),
            (Theme::Drains, 58..66) => self.machine(M::LabelForced),
            (Theme::Drains, 66..74) => self.machine(M::BindPod(PodKind::Plain)),
            (Theme::Drains, 74..79) => self.pool(P::Roll(small)),
            (Theme::Drains, 79..90) => self.machine(M::Silence(4 * MINUTE + span)),

            (Theme::Cloud, 0..42) => Input::Timed(TimedFault::Driver(self.driver_fault()), span),
            (Theme::Cloud, 42..54) => Input::Timed(TimedFault::LateListings, span),
            (Theme::Cloud, 54..60) => Input::Timed(TimedFault::NodesNeverJoin, MINUTE + span),
            (Theme::Cloud, 60..68) => Input::Once(OneOffFault::StrayVm),
            (Theme::Cloud, 68..72) => self.machine(M::VanishVm),
            (Theme::Cloud, 72..76) => Input::Timed(TimedFault::BlindCloud, span),
            (Theme::Cloud, 76..90) => self.machine(M::Delete),
            (Theme::Cloud, _) => self.pool(P::Scale(replicas)),

            _ if small == 0 => self.machine(M::Silence(span)),
            _ => self.machine(M::Break(coin.then_some(span))),
        }
    }

    /// A later input that makes this one matter, and that would seldom come up by chance.
    fn follow_up(&mut self, input: Input) -> Option<Input> {
        let follow_up = match input {
            Input::Pool(pool, P::Pause(true)) => Input::Pool(pool, P::Pause(false)),
            Input::Pool(pool, P::Delete) => Input::Pool(pool, P::Create),
            Input::Pool(pool, P::Roll(_)) => Input::Pool(
                pool,
                self.random.one_of(&[P::Pause(true), P::RollBack, P::Scale(1), P::Scale(4)]),
            ),
            Input::Machine(_, M::Preserve { value: Some("now"), .. })
                if self.random.percent(40) =>
            {
                self.pool(P::Roll(1))
            }
            Input::Machine(nth, M::Replace { on_node, .. }) => self.random.one_of(&[
                Input::Machine(nth, M::Replace { on_node, is_set: false }),
                Input::Machine(nth, M::AutoscalerDown),
                Input::Machine(nth, M::Silence(MINUTE)),
                Input::NewestMachine(M::AutoscalerDown),
                Input::NewestMachine(M::Break(None)),
            ]),
            Input::Timed(TimedFault::Quota, _) => Input::Once(OneOffFault::StopVms(1)),
            Input::Timed(TimedFault::BadImage, _) => self.pool(P::Roll(1)),
            Input::Machine(nth, M::Preserve { .. }) => Input::Machine(nth, M::Break(None)),
            Input::Timed(TimedFault::LateListings, span) => {
                let code = Some(Code::Unavailable);
                let fault = DriverFault { code, percent: 70, only_changes: true };
                Input::Timed(TimedFault::Driver(fault), span)
            }
            Input::Timed(TimedFault::Driver(_) | TimedFault::NodesNeverJoin, _) => {
                self.machine(M::Delete)
            }
            _ => return None,
        };
        self.random.percent(60).then_some(follow_up)
    }

    fn preserve(&mut self) -> Input {
        let values = ["now", "Now ", "when-failed", "when-failed", "false", "yes please"];
        let value = self.random.percent(85).then(|| self.random.one_of(&values));
        let on_node = self.random.percent(50);
        self.machine(M::Preserve { on_node, value })
    }

    fn driver_fault(&mut self) -> DriverFault {
        DriverFault {
            code: self.random.percent(80).then(|| self.random.one_of(Code::ALL)),
            percent: self.random.one_of(&[40, 70, 100]),
            only_changes: self.random.percent(50),
        }
    }

    fn api_outage(&mut self, span: Millis) -> Input {
        let side = self.random.one_of(&[Side::Control, Side::Target]);
        Input::Timed(TimedFault::ApiOutage(side), span)
    }

    /// A fault of the watches, the API servers, the driver, the processes or the clock.
    fn infrastructure_fault(&mut self) -> Input {
        use Kind::*;
        let program = self.random.one_of(&ProgramId::ALL);
        let kind = self.random.one_of(match program {
            ProgramId::Machines => {
                &[Machine, Machine, Node, Node, Node, Pod, MachineSet, MachineClass]
            }
            ProgramId::Sets => &[Machine, Machine, Node, Node, MachineSet, MachineDeployment],
        });
        let span = self.span();
        match self.random.below(100) {
            0..38 => Input::Timed(TimedFault::WatchHeld(program, kind), span),
            38..44 => Input::Once(OneOffFault::Relist(program, kind)),
            44..58 => Input::Timed(TimedFault::FlakyApi, span),
            58..66 => Input::Timed(TimedFault::SlowApi, span),
            66..70 => self.api_outage(span / 2),
            70..74 => Input::Timed(TimedFault::Driver(self.driver_fault()), span),
            74..94 => {
                let after_writes = self.random.below(16) as u32;
                Input::Once(OneOffFault::Crash { program, after_writes })
            }
            _ => Input::Once(OneOffFault::ClockStep(self.random.one_of(&[span, -span]))),
        }
    }
}
