//! Outages, vanished VMs, runaway sets and bad credentials lose, leak and reveal nothing.

mod credentials;
mod outage;
mod replacement;
mod runaway;
mod secrets;

use mcm_e2e::prelude::*;

/// How long a test watches for something that must not happen.
const MOMENT: Duration = Duration::from_secs(2);
