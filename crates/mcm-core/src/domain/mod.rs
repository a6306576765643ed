//! The rules that both controllers share.

pub(crate) mod conditions;
pub(crate) mod configuration;
pub(crate) mod description;
pub(crate) mod disruption;
pub(crate) mod hold;
pub(crate) mod instance_error;
pub(crate) mod node_group;
pub(crate) mod node_identity;
pub(crate) mod preservation;
pub(crate) mod published_settings;
pub(crate) mod readiness;
pub(crate) mod replacement_limit;
pub(crate) mod retention;
