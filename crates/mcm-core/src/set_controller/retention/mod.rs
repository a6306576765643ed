//! Carries out retention. `domain::retention` says which machines are retained, under which policy
//! and cap. Its automatic end is in `retained`, since that depends on the owners' replicas.

pub(super) mod references;
pub(super) mod release;
pub(super) mod retained;
