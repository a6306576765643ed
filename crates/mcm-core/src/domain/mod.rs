//! The rules that both controllers share.

pub(crate) mod budget;
pub(crate) mod conditions;
pub(crate) mod configuration;
pub(crate) mod description;
pub(crate) mod disruption;
pub(crate) mod drain_rules;
pub(crate) mod history;
pub(crate) mod hold;
pub(crate) mod instance_error;
pub(crate) mod near_miss;
pub(crate) mod node_group;
pub(crate) mod node_identity;
pub(crate) mod outage_record;
pub(crate) mod planned_request;
pub(crate) mod pool_settings;
pub(crate) mod preservation;
pub(crate) mod published_settings;
pub(crate) mod readiness;
pub(crate) mod replacement_limit;
pub(crate) mod retention;
pub(crate) mod stand_in;
pub(crate) mod suspension;
pub(crate) mod workload;
