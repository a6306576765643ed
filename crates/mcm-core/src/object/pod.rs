//! A pod, with only the fields that a drain reads. Most of its JSON is about its containers.

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::core::v1::{PersistentVolumeClaimVolumeSource, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use mcm_api::keys::annotation;
use serde::{Deserialize, Serialize};

use super::decode::lean;

const FOREIGN_ANNOTATIONS: [&str; 3] =
    [annotation::MIRROR_POD, annotation::KARPENTER_DO_NOT_DISRUPT, annotation::SAFE_TO_EVICT];
/// Each of our pod annotations has two of these, so that a misspelt one is kept for its warning.
const ANNOTATION_FRAGMENTS: [&str; 3] = ["sapcloud", "drain", "disrupt"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, kube::Resource)]
#[resource(inherit = api::Pod)]
pub(crate) struct Pod {
    #[serde(deserialize_with = "lean::metadata")]
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: Option<PodSpec>,
    pub(crate) status: Option<PodStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodSpec {
    pub(crate) node_name: Option<String>,
    pub(crate) priority: Option<i32>,
    pub(crate) termination_grace_period_seconds: Option<i64>,
    pub(crate) tolerations: Option<Vec<Toleration>>,
    pub(crate) volumes: Option<Vec<PodVolume>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodVolume {
    pub(crate) persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PodStatus {
    pub(crate) phase: Option<String>,
}

pub(super) fn trim(pod: &mut Pod) {
    if let Some(annotations) = &mut pod.metadata.annotations {
        annotations.retain(|key, _| {
            let lowercase = key.to_ascii_lowercase();
            FOREIGN_ANNOTATIONS.contains(&key.as_str())
                || ANNOTATION_FRAGMENTS.iter().any(|fragment| lowercase.contains(fragment))
        });
    }
    let Some(spec) = &mut pod.spec else { return };
    if let Some(tolerations) = &mut spec.tolerations {
        // Nearly every pod has two `NoExecute` tolerations, which do not matter to a drain's cordon.
        tolerations.retain(|it| it.effect.as_deref() != Some("NoExecute"));
        tolerations.shrink_to_fit();
    }
    if let Some(volumes) = &mut spec.volumes {
        volumes.retain(|it| it.persistent_volume_claim.is_some());
        volumes.shrink_to_fit();
    }
}
