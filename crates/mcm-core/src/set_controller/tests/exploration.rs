//! Seeded runs in which the spec changes, watches lag, replies get lost and the controller dies,
//! while every request is checked against the bounds of the rollout.

use std::collections::BTreeSet;

use super::*;
use crate::domain::readiness::is_available;
use crate::set_controller::strategy::RolloutLimits;

const KINDS: [Kind; 4] = [Kind::Machine, Kind::MachineSet, Kind::MachineDeployment, Kind::Node];

struct Run {
    harness: Harness,
    seed: u64,
    state: u64,
    /// The widest bounds since the controller last had the time to act on the spec.
    minimum: i64,
    maximum: i64,
    /// Plain scaling waits for no drain, so it may exceed the maximum.
    scaled_up: bool,
    checks: usize,
}

impl Run {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.state = self
            .state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        choices[(self.state >> 33) as usize % choices.len()].clone()
    }

    fn widen_bounds(&mut self) {
        let RolloutLimits { replicas, surge, unavailable, .. } =
            RolloutLimits::of(&self.harness.deployment().spec).unwrap();
        self.minimum = self.minimum.min(replicas - unavailable);
        self.maximum = self.maximum.max(replicas + surge);
    }

    fn is_serving(&self, machine: &Machine) -> bool {
        let node = self.harness.json(Kind::Node, machine.name());
        is_available(machine) && node["metadata"]["labels"][label::SELECTED_FOR_UPDATE].is_null()
    }

    fn serving(&self) -> i64 {
        self.harness.all::<Machine>().iter().filter(|machine| self.is_serving(machine)).count()
            as i64
    }

    /// Carries out and checks plans one by one. Returns whether that was all the work.
    fn work(&mut self, plans: usize) -> bool {
        let (seed, mut serving) = (self.seed, self.serving());
        for _ in 0..plans {
            self.harness.requests.clear();
            if self.harness.run(1) {
                return true;
            }
            if self.harness.count("create Machine ") > 0 {
                let machines = self.harness.all::<Machine>();
                let sets: BTreeSet<_> =
                    machines.iter().map(|m| &m.controller().unwrap().uid).collect();
                let within = machines.len() as i64 <= self.maximum;
                let is_scaling = sets.len() == 1 && self.scaled_up;
                assert!(within || is_scaling, "seed {seed}: {} machines", machines.len());
                self.checks += 1;
            }
            if self.harness.count("delete Machine ") + self.harness.count("patch Node") > 0 {
                let before = std::mem::replace(&mut serving, self.serving());
                assert!(serving >= before.min(self.minimum), "seed {seed}: {serving} available");
                self.checks += 1;
            }
        }
        false
    }

    /// Advances the clock across a restart, so that no requeue carries out a plan unchecked.
    fn catch_up(&mut self) {
        self.harness.lagging.clear();
        self.harness.lose_reply = None;
        self.harness.now += seconds(10);
        self.harness.restart();
        assert!(self.work(1000), "seed {}: no end of work", self.seed);
        (self.minimum, self.maximum, self.scaled_up) = (i64::MAX, 0, false);
        self.widen_bounds();
    }

    fn disturb(&mut self) {
        let machines = self.harness.all::<Machine>();
        let machine = (!machines.is_empty()).then(|| self.pick(&machines));
        match (self.pick(&Vec::from_iter(0..24)), machine) {
            (0, _) => {
                let replicas = self.pick(&[1, 2, 3, 4, 5, 6]);
                self.scaled_up |= replicas > self.harness.deployment().spec.replicas;
                self.harness.change_deployment(json!({"replicas": replicas}));
                self.widen_bounds();
            }
            (1, _) => {
                let class = self.pick(&["a", "b", "b", "c"]);
                self.harness.roll_to(class);
            }
            (2 | 3, _) => {
                let kind = self.pick(&KINDS);
                self.harness.lagging.insert(kind);
            }
            (4, _) => self.harness.lagging.clear(),
            (5, _) => {
                self.harness.lose_reply = Some(self.pick(&["create", "patch", "delete"]).into())
            }
            (6, _) => self.harness.restart(),
            (7, _) => self.catch_up(),
            // Nothing can be promised for a machine that fails after a deletion was decided.
            (8, Some(machine)) => {
                self.catch_up();
                if self.harness.get(machine.name()).is_some_and(|machine| self.is_serving(&machine))
                {
                    self.harness.lagging.insert(Kind::Machine);
                    self.harness.set_phase(machine.name(), "Unknown");
                }
            }
            (_, machine) => _ = machine.map(|machine| self.harness.step_machine(&machine)),
        }
    }

    fn finish(&mut self) {
        for _ in 0..100 {
            self.catch_up();
            self.catch_up();
            if !self.harness.step_machines(|_| true) {
                break;
            }
        }
        self.harness.run_briefly();
        let (seed, spec) = (self.seed, self.harness.deployment().spec);
        let set = self.harness.set_of(&spec.template.spec.class.name);
        assert_eq!(set.status_or_empty().available_replicas, spec.replicas, "seed {seed}");
        assert_eq!(self.harness.all::<Machine>().len(), spec.replicas as usize, "seed {seed}");
        assert_eq!(self.harness.tainted_and_held(), (0, 0), "seed {seed}");
        assert_eq!(self.harness.progressing(), "True NewMachineSetAvailable", "seed {seed}");
        assert_eq!(self.harness.reported("FrozeMachineSet"), [""; 0], "seed {seed}");
    }
}

/// `MCM_SEEDS` asks for a longer search.
fn explore(strategy: fn(Value, Value) -> Value) {
    let limits =
        [json!([1, 0]), json!([0, 1]), json!([2, 1]), json!(["50%", "34%"]), json!([0, "50%"])];
    let seeds = std::env::var("MCM_SEEDS").map_or(15, |count| count.parse().unwrap());
    let mut checks = 0;
    for (seed, limits) in (0..seeds).zip(limits.iter().cycle()) {
        let harness = running_deployment(4, strategy(limits[0].clone(), limits[1].clone()));
        let mut run =
            Run { harness, seed, state: seed, minimum: 0, maximum: 0, scaled_up: false, checks: 0 };
        run.catch_up();
        run.harness.roll_to("b");
        for _ in 0..120 {
            let plans = run.pick(&[0, 1, 2, 5, 30]);
            run.work(plans);
            run.disturb();
        }
        run.finish();
        checks += run.checks;
    }
    assert!(checks as u64 > 10 * seeds, "only {checks} requests were checked");
}

#[test]
fn a_rolling_update_keeps_its_bounds_and_ends() {
    explore(rolling);
}

#[test]
fn an_automatic_in_place_update_keeps_its_bounds_and_ends() {
    explore(|surge, unavailable| in_place("Auto", surge, unavailable));
}
