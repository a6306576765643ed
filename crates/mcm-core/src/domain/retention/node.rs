//! The taints by which a cluster autoscaler leaves a retained machine's Node out of its pool.
//!
//! Gardener's autoscaler has to find a pool for the Node. Counted as a member, the Node would stand
//! for one that is still to come, and the pool would grow twice. Taken as the model for new Nodes,
//! it would make the pool look unfit for every pod.

use crate::object::Node;
use k8s_openapi::api::core::v1::Taint;
use mcm_api::keys::taint::{AUTOSCALER_DELETING, AUTOSCALER_UNREADY};

/// Tells our taints from the autoscaler's own, whose value is a time.
const VALUE: &str = "retained";
/// The autoscaler reads only the key. What may run on the Node is left to the taint of preservation.
const EFFECT: &str = "PreferNoSchedule";
const KEYS: [&str; 2] = [AUTOSCALER_DELETING, AUTOSCALER_UNREADY];

pub(crate) fn set_autoscaler_taints(node: &mut Node, is_retained: bool) {
    let taints = &mut node.spec.taints;
    if is_retained {
        for key in KEYS {
            if taints.iter().all(|taint| taint.key != key) {
                let (key, effect, value) = (key.into(), EFFECT.into(), Some(VALUE.into()));
                taints.push(Taint { key, effect, value, time_added: None });
            }
        }
    } else {
        taints.retain(|it| !(KEYS.contains(&&*it.key) && it.value.as_deref() == Some(VALUE)));
    }
}
