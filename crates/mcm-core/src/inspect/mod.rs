//! Status, explanations and commands for the kubectl plugin, computed with the controllers' own
//! rules.
//!
//! A [`Snapshot`] holds the objects of a namespace at one time. It reports their state and what
//! each waits for, and plans the conditional writes of an operator's command.

mod backoff;
mod class;
mod command;
mod deployment;
mod explanation;
mod failure_handling;
mod fleet;
mod gate;
mod history;
mod machine;
mod names;
mod nodes;
mod numbers;
mod planned;
mod revisions;
mod rollout_waits;
mod same_error;
mod selector;
mod settings;
mod snapshot;
mod stalls;
mod stand_ins;
mod status;
mod status_query;
mod status_row;
#[cfg(test)]
mod tests;
mod warnings;

pub use self::command::{
    CommandError, MachineAtRisk, OperatorCommand, PlannedChange, PoolChange, PreservationLength,
};
pub use self::deployment::{Rollout, RolloutStage};
pub use self::explanation::{Explanation, Remedy, Timeout};
pub use self::fleet::Fleet;
pub use self::history::HistoryRow;
pub use self::names::{NameError, is_relabelled};
pub use self::revisions::{RevisionHistory, RevisionRow};
pub use self::selector::PoolSelector;
pub use self::settings::{SettingInForce, parse_duration};
pub use self::snapshot::{NotFound, Snapshot, SnapshotInput};
pub use self::stalls::last_edit;
pub use self::status_query::{StatusQuery, StatusReport};
pub use self::status_row::StatusRow;
pub use crate::domain::pool_settings::SettingOrigin;
