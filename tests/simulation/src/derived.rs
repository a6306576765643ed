//! What is true of an object because of its earlier versions, whatever its timestamps say.

use mcm_api::keys::{annotation, taint};

use crate::clock::{Clock, Millis};
use crate::stored::Record;

/// Each version carries its own, so a restore of etcd takes it back too.
#[derive(Clone, Copy, Default)]
pub(crate) struct Past {
    /// The Machine has been a working member of the cluster.
    pub(crate) joined: bool,
    /// An earlier object had its name.
    pub(crate) has_forerunner: bool,
    /// The size that a set or deployment is meant to have.
    pub(crate) replicas: i64,
    /// Since when the Node has not been ready, on the apparent clock.
    pub(crate) not_ready_since: Option<Millis>,
    /// The revision and the wall time at which the Node was closed to new pods.
    pub(crate) fenced: Option<(u64, Millis)>,
}

impl Past {
    pub(crate) fn followed_by(self, new: &Record, revision: u64, clock: &Clock) -> Self {
        let is_autoscaled = new.annotation(annotation::GROUP_MAX_SIZE).is_some();
        let is_fenced = new.is_cordoned() || new.taints().any(|key| key == taint::PRESERVED);
        Self {
            has_forerunner: self.has_forerunner,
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
            fenced: is_fenced.then(|| self.fenced.unwrap_or((revision, clock.wall()))),
        }
    }
}
