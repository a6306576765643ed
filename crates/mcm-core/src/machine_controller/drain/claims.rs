//! Resolves a pod's PersistentVolumeClaims to the cloud's volume IDs, and follows those volumes as
//! they detach and attach to their next Node.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use mcm_provider::VolumeRequest;

use super::pods;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::retry::DriverAnswer;
use crate::object::time::seconds;
use crate::object::{Kind, Meta, Object, ObjectRef, Pod, Scope};
use crate::plan::{Call, CallPurpose, CallReply};
use crate::store::Index;

/// Short, because the driver only reads the spec, and the machine's other calls have to wait.
const LOOK_UP_TIMEOUT: SignedDuration = seconds(30);

#[derive(Clone)]
pub(super) struct Volume {
    /// The name of the PersistentVolume.
    name: String,
    cloud_id: String,
    claim: ObjectRef,
}

enum LookUp {
    /// The claim is not read yet. Only the pod with this UID is known to use it.
    Claim(String),
    Bound(String),
    Spec(String, Box<PersistentVolumeSpec>),
    Asked(String),
    Tracked(Volume),
    /// The volume is missing, unknown to the driver, or shared and so will not detach with one pod.
    Untracked,
}

#[derive(Default)]
pub(super) struct Claims {
    look_ups: BTreeMap<ObjectRef, LookUp>,
}

impl Claims {
    /// Registers a pod's claims. Call this once for each pod of the drain.
    pub(super) fn register(&mut self, pod: &Pod) {
        for claim in pods::claims(pod) {
            let look_up = match self.look_ups.get(&claim) {
                None => LookUp::Claim(pod.id().to_owned()),
                Some(LookUp::Claim(user)) if user == pod.id() => continue,
                Some(_) => LookUp::Untracked,
            };
            self.look_ups.insert(claim, look_up);
        }
    }

    /// Stops tracking the volumes of a pod that stays on the Node, since they will not detach.
    pub(super) fn keep_attached(&mut self, pod: &Pod) {
        self.look_ups.extend(pods::claims(pod).map(|claim| (claim, LookUp::Untracked)));
    }

    /// The pod's tracked volumes, or `None` until the look-ups that this plans are answered.
    pub(super) fn volumes(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        pod: &Pod,
    ) -> Option<Vec<Volume>> {
        let mut volumes = Some(Vec::new());
        for claim in pods::claims(pod) {
            let Some(look_up) = self.look_ups.get_mut(&claim) else { continue };
            while let Some(next) = next_look_up(ctx, &claim, look_up) {
                *look_up = next;
            }
            match (look_up, &mut volumes) {
                (LookUp::Tracked(volume), Some(volumes)) => volumes.push(volume.clone()),
                (LookUp::Tracked(_) | LookUp::Untracked, _) => {}
                _ => volumes = None,
            }
        }
        volumes
    }

    pub(super) fn handle_answer(&mut self, answer: DriverAnswer) {
        let mut cloud_id = match answer.result {
            Ok(CallReply::VolumeIds(ids)) => ids.into_iter().next().filter(|id| !id.is_empty()),
            _ => None,
        };
        for (claim, look_up) in &mut self.look_ups {
            if let LookUp::Asked(name) = look_up {
                let volume = cloud_id.take().map(|cloud_id| Volume {
                    name: name.clone(),
                    cloud_id,
                    claim: claim.clone(),
                });
                *look_up = volume.map_or(LookUp::Untracked, LookUp::Tracked);
            }
        }
    }
}

fn next_look_up(
    ctx: &mut ReconcileContext<'_>,
    claim: &ObjectRef,
    look_up: &LookUp,
) -> Option<LookUp> {
    let next = match look_up {
        LookUp::Claim(_) => {
            let claim = ctx.view.live_get(claim.clone(), &mut ctx.plan)?;
            let spec = claim.and_then(|claim| claim.get::<PersistentVolumeClaim>()?.spec.as_ref());
            spec.and_then(|spec| spec.volume_name.clone())
                .filter(|n| !n.is_empty())
                .map(LookUp::Bound)
        }
        LookUp::Bound(name) => {
            let volume = ObjectRef::new(Kind::PersistentVolume, "", name);
            let volume = ctx.view.live_get(volume, &mut ctx.plan)?;
            let spec = volume.and_then(|volume| volume.get::<PersistentVolume>()?.spec.clone());
            spec.map(|spec| LookUp::Spec(name.clone(), Box::new(spec)))
        }
        LookUp::Spec(name, spec) if !ctx.view.has_call_in_flight() && ctx.plan.call.is_none() => {
            let timeout = ctx.settings.call_timeout(LOOK_UP_TIMEOUT);
            let request = VolumeRequest::new(vec![spec.as_ref().clone()], timeout);
            ctx.plan.call_driver(CallPurpose::Drain, Call::GetVolumeIds(request));
            Some(LookUp::Asked(name.clone()))
        }
        _ => return None,
    };
    Some(next.unwrap_or(LookUp::Untracked))
}

/// The volumes of an evicted pod on their way to another Node.
pub(super) struct VolumeMove {
    volumes: Vec<Volume>,
    detach_by: Timestamp,
    detached: Option<Timestamp>,
}

#[derive(PartialEq)]
pub(super) enum MoveState {
    Detaching,
    DetachTimedOut,
    Reattaching,
    Done,
}

impl VolumeMove {
    pub(super) fn new(volumes: Vec<Volume>, detach_by: Timestamp) -> Self {
        Self { volumes, detach_by, detached: None }
    }

    pub(super) fn follow(&mut self, ctx: &mut ReconcileContext<'_>, claims: &Claims) -> MoveState {
        // Another pod on the Node may have started to use a volume since the eviction.
        self.volumes
            .retain(|it| matches!(claims.look_ups.get(&it.claim), Some(LookUp::Tracked(_))));
        let Some(node) = ctx.node.filter(|_| !self.volumes.is_empty()) else {
            return MoveState::Done;
        };
        let mut attached = node.status.volumes_attached.iter();
        if self.detached.is_none()
            && attached.any(|a| self.volumes.iter().any(|volume| a.name.contains(&volume.cloud_id)))
        {
            let late = ctx.is_due(self.detach_by);
            return if late { MoveState::DetachTimedOut } else { MoveState::Detaching };
        }
        let detached = *self.detached.get_or_insert(ctx.now);
        if ctx.has_lasted(detached, ctx.settings.volume_reattach_timeout) {
            return MoveState::Done;
        }
        let scope = Scope::All(Kind::VolumeAttachment);
        let is_elsewhere = |object: &Object| {
            object.get::<VolumeAttachment>().is_some_and(|attachment| {
                attachment.spec.node_name != node.name()
                    && attachment.status.as_ref().is_some_and(|status| status.attached)
            })
        };
        let arrived = ctx.view.store.watched(&scope).is_some_and(|attachments| {
            self.volumes.iter().all(|v| attachments.find(Index::Volume, &v.name).any(is_elsewhere))
        });
        ctx.plan.watch(scope);
        if arrived { MoveState::Done } else { MoveState::Reattaching }
    }
}
