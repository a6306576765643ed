//! The real programs against real API servers. The crate `mcm_e2e` is the harness.

#![cfg(test)]

mod autoscaler;
mod cost;
mod deploy;
mod disruption;
mod dry_run;
mod fake_api_server;
mod guard;
mod kubectl;
mod machines;
mod preservation_and_retention;
mod process;
mod providers;
mod reliability;
mod restore;
mod sets;
mod simulator;
mod stand_ins;
