//! What watches over the whole: API server outages, orphaned VMs and Nodes without a Machine.

pub(super) mod blindness;
mod collection;
pub(super) mod orphans;
pub(super) mod probe;
pub(super) mod strays;
pub(super) mod teardown;
pub(super) mod verdict;
