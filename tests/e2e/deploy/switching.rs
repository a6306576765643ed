//! docs/guide/switching.md, from the images to a switched seed and back.
//!
//! The registry, the images and the API server are real. The test plays gardenlet and the extension:
//! it reads the overwrites where they would, and runs the images that those name.

use std::fs;
use std::process::Command;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use mcm_e2e::images::{PodAddress, UnpackedImage};
use mcm_e2e::prelude::*;
use mcm_e2e::sandbox::Sandbox;

use super::manual::PageReader;

const EXTENSION: &str = "gardener-extension-provider-sim";
const EXTENSION_NAMESPACE: &str = "extension-provider-sim-abcde";
const GARDENLET: &str = "garden get gardenlet small -n garden";
const OWNER: &str = "seed get managedresource provider-sim-abcde -n garden";
const SHOOT: &str = "garden get shoot test -n garden-dev";

/// The objects of Gardener's that the page changes, by group, kind, namespace and name.
const OBJECTS: [[&str; 4]; 3] = [
    ["seedmanagement.gardener.cloud", "Gardenlet", "garden", "small"],
    ["resources.gardener.cloud", "ManagedResource", "garden", "provider-sim-abcde"],
    ["core.gardener.cloud", "Shoot", "garden-dev", "test"],
];

async fn create_landscape(plane: &ControlPlane, reader: &PageReader) -> Result<()> {
    let (folder, mut objects) = (reader.home.join("crds"), Vec::new());
    fs::create_dir(&folder)?;
    for [group, kind, namespace, name] in OBJECTS {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "versions": [version],
                "names": {"kind": kind, "plural": plural}},
        });
        fs::write(folder.join(format!("{kind}.yaml")), crd.to_string())?;
        plane.create_namespace(namespace).await?;
        objects.push(json!({
            "apiVersion": format!("{group}/v1"), "kind": kind,
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"deployment": {"replicaCount": 2}},
        }));
    }
    plane.install_crds_from(&folder).await?;
    plane.create_namespace(EXTENSION_NAMESPACE).await?;
    objects.push(deployment(EXTENSION_NAMESPACE, EXTENSION, &["extension"]));
    create(reader, &json!({"apiVersion": "v1", "kind": "List", "items": objects}))
}

fn deployment(namespace: &str, name: &str, images: &[&str]) -> Value {
    let names = [name, "sidecar"];
    let containers = names.iter().zip(images).map(|(name, it)| json!({"name": name, "image": it}));
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": labels}, "template":
            {"metadata": {"labels": labels}, "spec": {"containers": Vec::from_iter(containers)}}},
    })
}

fn create(reader: &PageReader, object: &Value) -> Result<()> {
    fs::write(reader.home.join("object.json"), object.to_string())?;
    reader.run("seed create --validate=false -f object.json").map(drop)
}

fn read(reader: &PageReader, get: &str) -> Result<Value> {
    Ok(serde_json::from_str(&reader.run(&format!("{get} -o json"))?)?)
}

async fn start_registry(reader: &PageReader, port: &Port) -> Result<ChildProcess> {
    let configuration = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": reader.home.join("registry")}},
        "http": {"addr": format!("127.0.0.1:{port}")},
    });
    fs::write(reader.home.join("registry.yaml"), configuration.to_string())?;
    let mut command = Command::new(Programs::find_tool(Executable::DockerRegistry)?);
    command.env_clear().current_dir(&reader.home).args(["serve", "registry.yaml"]);
    let mut registry = ChildProcess::spawn(&mut command, reader.home.join("registry.log"))?;
    let answers = || async { mcm_e2e::http_get(port.number(), "/v2/").await.is_ok() };
    registry.wait_until_ready(answers).await?;
    Ok(registry)
}

fn image_named(name: &str, overwrite: &str) -> Result<String> {
    let vector: Value = serde_saphyr::from_str(overwrite)?;
    let entry = vector["images"].as_array().into_iter().flatten().find(|it| it["name"] == name);
    Ok(entry.and_then(|it| it["ref"].as_str()).context("the overwrite lacks the image")?.to_owned())
}

/// The file that `IMAGEVECTOR_OVERWRITE` names in the extension's container.
async fn overwrite_of_extension(plane: &ControlPlane) -> Result<String> {
    let deployments = Api::<Deployment>::namespaced(plane.client(), EXTENSION_NAMESPACE);
    let pod = deployments.get(EXTENSION).await?.spec.unwrap().template.spec.unwrap();
    let [container] = &pod.containers[..] else { panic!("{:?}", pod.containers) };
    let variable = container.env.iter().flatten().find(|it| it.name == "IMAGEVECTOR_OVERWRITE");
    let (folder, key) = variable.unwrap().value.as_ref().unwrap().rsplit_once('/').unwrap();
    let mount = container.volume_mounts.iter().flatten().find(|it| it.mount_path == folder);
    let volume = pod.volumes.iter().flatten().find(|it| it.name == mount.unwrap().name);
    let name = &volume.unwrap().config_map.as_ref().unwrap().name;
    let maps = Api::<ConfigMap>::namespaced(plane.client(), EXTENSION_NAMESPACE);
    Ok(maps.get(name).await?.data.unwrap()[key].clone())
}

#[tokio::test]
#[ignore = "needs user namespaces; `cargo xtask test --all` runs it"]
async fn the_page_takes_a_seed_to_our_images_and_back() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    let (plane, address, port) = (world.control(), PodAddress::reserve()?, Port::reserve()?);
    // The simulated cloud is the provider. Its kubelets join with the administrator's kubeconfig.
    let (kubeconfig, token) = (plane.kubeconfig(User::Admin), plane.token_file(User::Admin));
    let prelude = format!(
        r#"CLOUD=sim REGISTRY=127.0.0.1:{port}/mcm GARDEN_CONTEXT=garden SEED_CONTEXT=seed SEED=small
        INSTALLATION=provider-sim-abcde PROJECT=dev SHOOT=test NAMESPACE={NAMESPACE}
        cargo() {{ "$@" '{}' '--env=MCM_PROVIDER_ARG=--kubeconfig={}'; }}
        skopeo() {{ command skopeo --insecure-policy --tmpdir=. "$@" --dest-tls-verify=false; }}"#,
        address.build_options("target/images".as_ref())?.join("' '"),
        kubeconfig.display(),
    );
    let mut reader =
        PageReader::new("guide/switching.md", &[("garden", plane), ("seed", plane)], &prelude)?;
    reader.add_program("skopeo", &Programs::find_tool(Executable::Skopeo)?)?;
    for program in ["xtask", "kubectl-mcm"] {
        reader.add_program(program, &own_program(program)?)?;
    }
    fs::create_dir(reader.home.join("target"))?;
    std::os::unix::fs::symlink(own_program("mcm-sim")?, reader.home.join("target/sim"))?;
    create_landscape(plane, &reader).await?;
    let _registry = start_registry(&reader, &port).await?;
    let before = read(&reader, GARDENLET)?;

    reader.follow("2. Build and push the images")?;
    reader.follow("4. Switch the manager")?;
    let gardenlet = read(&reader, GARDENLET)?;
    let overwrite = gardenlet["spec"]["deployment"]["imageVectorOverwrite"].as_str().unwrap();
    let manager = image_named("machine-controller-manager", overwrite)?;
    assert!(
        reader.follow("4. Switch the manager").is_err(),
        "an overwrite that exists is replaced"
    );

    reader.follow("5. Switch the sidecar")?;
    let is_paused =
        |it: Value| it["metadata"]["annotations"]["resources.gardener.cloud/ignore"] == "true";
    assert!(is_paused(read(&reader, OWNER)?));
    let overwrite = overwrite_of_extension(plane).await?;
    let sidecar = image_named("machine-controller-manager-provider-sim", &overwrite)?;

    create(&reader, &deployment(NAMESPACE, "machine-controller-manager", &[&manager, &sidecar]))?;
    let mut containers = Vec::new();
    for (controller, image) in [(Binary::Set, &manager), (Binary::Machine, &sidecar)] {
        let image =
            UnpackedImage::pull(&world, &format!("docker://{image}"), &controller.to_string())?;
        let mut container = image.container(&world, &address)?;
        container.mount(&kubeconfig, &kubeconfig).mount(&token, &token);
        containers.push(image.run(container, controller, &address).await?);
    }
    world.run_pool("pool", 2, json!({})).await?;
    let log = containers[1].log()?;
    assert!(log.contains("started the provider /provider"), "{log}");

    let seen = reader.follow("6. Reconcile a shoot, and look")?;
    assert!([&manager, &sidecar, "pool"].iter().all(|it| seen.contains(it)), "{seen}");
    let operation = &read(&reader, SHOOT)?["metadata"]["annotations"]["gardener.cloud/operation"];
    assert_eq!(operation, "reconcile");

    reader.follow("Switch back")?;
    assert_eq!(read(&reader, GARDENLET)?["spec"], before["spec"]);
    assert!(!is_paused(read(&reader, OWNER)?));
    for container in &mut containers {
        assert!(Sandbox::terminate(container).await?.success(), "{}", container.log_tail());
    }
    // Upstream's controllers take over at once only from Leases that were released.
    for lease in world.list::<Lease>().await? {
        assert_eq!(lease.spec.unwrap().holder_identity.unwrap_or_default(), "");
    }
    // That command needs a Go provider's checkout, and has tests of its own.
    assert_eq!(reader.unread(), ["1. Build the provider"]);
    world.finish()
}
