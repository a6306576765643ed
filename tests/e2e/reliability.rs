//! Outages, vanished VMs, runaway sets and bad credentials lose, leak and reveal nothing.

mod credentials;
mod outage;
mod replacement;
mod runaway;
mod secrets;

use mcm_e2e::prelude::*;
