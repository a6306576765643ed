//! What is true of an object because of its earlier versions, whatever its timestamps say.

use mcm_api::keys::{annotation, taint};

use crate::clock::{Clock, Millis};
use crate::stored::Stored;

/// Each version of an object has its own copy, so a restore of etcd rolls these facts back too.
#[derive(Clone, Copy, Default)]
pub(crate) struct DerivedFacts {
    /// The Machine has been a working member of the cluster.
    pub(crate) joined: bool,
    /// An earlier object had the same name.
    pub(crate) has_predecessor: bool,
    /// The size that a set or deployment is meant to have.
    pub(crate) replicas: i64,
    /// Since when the Node has not been ready, on the apparent clock.
    pub(crate) not_ready_since: Option<Millis>,
    /// The revision and the wall time at which the Node was closed to new pods.
    pub(crate) unschedulable_since: Option<(u64, Millis)>,
}

impl DerivedFacts {
    pub(crate) fn followed_by(self, new: &Stored, revision: u64, clock: &Clock) -> Self {
        let is_autoscaled = new.annotation(annotation::GROUP_MAX_SIZE).is_some();
        let is_unschedulable = new.is_cordoned() || new.taints().any(|key| key == taint::PRESERVED);
        Self {
            has_predecessor: self.has_predecessor,
            joined: self.joined
                || new.phase() == "Running"
                || new.annotation(annotation::JOIN_DURATION).is_some(),
            replicas: match new.json["spec"]["replicas"].as_i64() {
                Some(count) => count,
                None if is_autoscaled => self.replicas,
                None => 0,
            },
            not_ready_since: (new.readiness() != "True")
                .then(|| self.not_ready_since.unwrap_or(clock.apparent())),
            unschedulable_since: is_unschedulable
                .then(|| self.unschedulable_since.unwrap_or((revision, clock.wall()))),
        }
    }
}
