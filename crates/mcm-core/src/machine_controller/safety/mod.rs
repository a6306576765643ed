//! Safeguards that concern no single Machine: API server outages, orphaned VMs and unclaimed Nodes.

pub(super) mod api_probe;
pub(super) mod class_release;
mod orphan_deletion;
pub(super) mod orphans;
pub(super) mod unclaimed_nodes;
