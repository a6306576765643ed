//! A deterministic simulation of both controllers, over a cluster and a cloud in memory.
//!
//! A seed generates a history of user actions and faults. The production engines run it on a
//! virtual clock, and an oracle judges each thing that they do. `docs/contributing/simulation.md` has the rules.

#![warn(missing_docs)]

mod clock;
mod cloud;
mod coverage;
mod history;
mod oracle;
mod random;
mod replay;
mod server;
mod simulation;
mod store;
mod stored;

pub use coverage::Coverage;
pub use oracle::{Invariant, Violation};
pub use replay::Replay;

/// Plays the history of a seed, and returns what it exercised.
pub fn simulate(seed: u64) -> Result<Coverage, Violation> {
    let history = history::History::generate(seed);
    let mut simulation = simulation::Simulation::new(&history, false);
    simulation.play(&history).map(|()| simulation.coverage)
}
