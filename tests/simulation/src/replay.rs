//! Shrinks a failing history, and prints its trace.

use std::fmt;

use crate::clock::SECOND;
use crate::history::History;
use crate::oracle::Violation;
use crate::simulation::Simulation;

/// One history, played with a trace.
#[derive(Debug)]
pub struct Replay {
    seed: u64,
    history: History,
    trace: String,
    violation: Option<Violation>,
}

impl Replay {
    /// Plays a seed's history. If that fails, plays the smallest part that fails in the same way.
    pub fn of(seed: u64) -> Self {
        let mut history = History::generate(seed);
        if let Some(violation) = violation_in(&history) {
            let fails_alike = |smaller: &History| {
                violation_in(smaller).is_some_and(|other| other.invariant == violation.invariant)
            };
            while let Some(smaller) = simplifications(&history).into_iter().find(fails_alike) {
                history = smaller;
            }
        }
        let mut simulation = Simulation::new(&history, true);
        let violation = simulation.play(&history).err();
        let trace = simulation.trace.unwrap_or_default();
        Self { seed, history, trace, violation }
    }

    /// The invariant that the history breaks, if any.
    pub fn violation(&self) -> Option<&Violation> {
        self.violation.as_ref()
    }
}

fn violation_in(history: &History) -> Option<Violation> {
    Simulation::new(history, false).play(history).err()
}

/// The histories that are one step simpler.
fn simplifications(history: &History) -> Vec<History> {
    let mut all = Vec::new();
    let mut offer = |simplify: &dyn Fn(&mut History)| {
        let mut simpler = history.clone();
        simplify(&mut simpler);
        all.push(simpler);
    };
    for index in (0..history.entries.len()).rev() {
        offer(&|h| _ = h.entries.remove(index));
    }
    let setup = &history.setup;
    if setup.pools.len() > 1 {
        offer(&|h| _ = h.setup.pools.pop());
    }
    for (index, _) in setup.pools.iter().enumerate().filter(|(_, pool)| pool.replicas > 1) {
        offer(&|h| h.setup.pools[index].replicas -= 1);
    }
    if setup.busy_percent > 0 {
        offer(&|h| h.setup.busy_percent = 0);
    }
    if setup.teardown {
        offer(&|h| h.setup.teardown = false);
    }
    all
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Trace (seconds, revision, what happened):\n{}", self.trace)?;
        writeln!(f, "Times are in milliseconds. {:?}\n\nInputs:", self.history.setup)?;
        for entry in &self.history.entries {
            writeln!(f, "{:>5}.{:03} {:?}", entry.at / SECOND, entry.at % SECOND, entry.input)?;
        }
        match &self.violation {
            Some(violation) => write!(f, "\nSeed {} breaks {violation}", self.seed),
            None => write!(f, "\nSeed {} passes", self.seed),
        }
    }
}
