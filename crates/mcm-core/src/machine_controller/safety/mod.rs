//! What watches over the whole: API server outages, orphaned VMs and Nodes without a Machine.

pub(super) mod api_probe;
pub(super) mod class_release;
mod orphan_deletion;
pub(super) mod orphans;
pub(super) mod unclaimed_nodes;
