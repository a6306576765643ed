//! The IDs of EBS volumes.

use mcm_provider::api::k8s_openapi::api::core::v1::PersistentVolumeSpec;
use percent_encoding::percent_decode_str;

const CSI_DRIVER: &str = "ebs.csi.aws.com";

pub(crate) fn id(spec: &PersistentVolumeSpec) -> Option<String> {
    let id = match (&spec.aws_elastic_block_store, &spec.csi) {
        (Some(store), _) => in_tree_id(&store.volume_id)?,
        (None, Some(csi)) if csi.driver == CSI_DRIVER => csi.volume_handle.clone(),
        _ => return None,
    };
    Some(id).filter(|id| !id.is_empty())
}

/// A bare ID, or a URL such as `aws://eu-west-1a/vol-1`.
fn in_tree_id(text: &str) -> Option<String> {
    let Some(url) = text.strip_prefix("aws://") else { return Some(text.to_owned()) };
    let (_zone, path) = url.split(['?', '#']).next()?.split_once('/')?;
    let path = percent_decode_str(path).decode_utf8().ok()?;
    let id = path.trim_matches('/');
    (id.starts_with("vol-") && !id.contains('/')).then(|| id.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_well_formed_ebs_volumes_have_an_id() {
        let csi = |driver, handle| json!({"csi": {"driver": driver, "volumeHandle": handle}});
        let in_tree = |id| json!({"awsElasticBlockStore": {"volumeID": id}});
        for (spec, want) in [
            (csi(CSI_DRIVER, "vol-1"), Some("vol-1")),
            (csi(CSI_DRIVER, ""), None),
            (csi("efs.csi.aws.com", "fs-1"), None),
            (in_tree("anything"), Some("anything")),
            (in_tree("aws://eu-west-1a/vol-1"), Some("vol-1")),
            (in_tree("aws:///vol-1/?a=b"), Some("vol-1")),
            (in_tree("aws://vol-1"), None),
            (in_tree("aws://zone/disk-1"), None),
            (in_tree("aws://zone/vol-1%2Fmore"), None),
            (json!({"hostPath": {"path": "/data"}}), None),
        ] {
            assert_eq!(
                id(&serde_json::from_value(spec.clone()).unwrap()).as_deref(),
                want,
                "{spec}"
            );
        }
    }
}
