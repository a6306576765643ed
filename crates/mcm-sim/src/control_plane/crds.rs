//! Reading and installing CustomResourceDefinitions.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::wait_until;

/// The CRDs in the YAML files of `dir`. Finding none is an error.
pub fn read_crds(dir: &Path) -> Result<Vec<CustomResourceDefinition>> {
    let mut crds: Vec<CustomResourceDefinition> = Vec::new();
    for entry in dir.read_dir().with_context(|| format!("cannot read {}", dir.display()))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
            let text = std::fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            let documents: Vec<CustomResourceDefinition> = serde_saphyr::from_multiple(&text)
                .with_context(|| format!("{} does not hold CRDs", path.display()))?;
            crds.extend(documents);
        }
    }
    ensure!(!crds.is_empty(), "{} has no YAML file with a CRD", dir.display());
    crds.sort_by_key(ResourceExt::name_any);
    Ok(crds)
}

pub(super) async fn install(client: &Client, crds: &[CustomResourceDefinition]) -> Result<()> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for crd in crds {
        (api.create(&PostParams::default(), crd).await)
            .with_context(|| format!("cannot create the CRD {}", crd.name_any()))?;
    }
    for crd in crds {
        let name = crd.name_any();
        wait_until(&format!("{name} is established"), || backdate_if_established(&api, &name))
            .await?;
    }
    for crd in crds {
        for version in crd.spec.versions.iter().filter(|version| version.served) {
            let path =
                format!("/apis/{}/{}/{}", crd.spec.group, version.name, crd.spec.names.plural);
            let list = http::Request::get(&path).body(Vec::new())?;
            let is_served = || async { client.request_text(list.clone()).await.map(|_| true) };
            wait_until(&format!("{path} is served"), is_served).await?;
        }
    }
    Ok(())
}

/// For five seconds after a CRD is established, the API server delays each creation by two, to
/// let its peers catch up. This one has no peers.
async fn backdate_if_established(
    api: &Api<CustomResourceDefinition>,
    name: &str,
) -> kube::Result<bool> {
    let crd = api.get(name).await?;
    let mut conditions = crd.status.and_then(|status| status.conditions).unwrap_or_default();
    let Some(established) =
        conditions.iter_mut().find(|it| it.type_ == "Established" && it.status == "True")
    else {
        return Ok(false);
    };
    established.last_transition_time = Some(Time(jiff::Timestamp::UNIX_EPOCH));
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": crd.metadata.resource_version},
        "status": {"conditions": conditions},
    }));
    api.patch_status(name, &PatchParams::default(), &patch).await.map(|_| true)
}
