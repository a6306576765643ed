//! Two installations, each with its own namespace and cloud, and one target cluster.

use mcm_sim::cloud::CloudClient;

use super::*;

const OTHER: &str = "other-cloud";
/// Also how old a Node without a Machine is when it is marked as not managed.
const TIMEOUT: &str = "--machine-creation-timeout=1s";

async fn copy_to_other<K>(world: &World, name: &str, new_name: &str) -> Result<()>
where
    K: KnownKind + kube::Resource<Scope = kube::core::NamespaceResourceScope> + serde::Serialize,
{
    let text = serde_json::to_string(&world.get::<K>(name).await?)?.replace(NAMESPACE, OTHER);
    let mut copy: Value = serde_json::from_str(&text)?;
    copy["metadata"] = json!({"name": new_name});
    if let Some(spec) = copy.get_mut("spec") {
        spec["providerID"] = json!("");
    }
    let api = Api::<K>::namespaced(world.control().client(), OTHER);
    api.create(&Default::default(), &serde_json::from_value(copy)?).await?;
    Ok(())
}

#[tokio::test]
async fn two_installations_leave_each_others_nodes_alone() -> Result<()> {
    let world = World::without_sets().flag(Binary::Machine, TIMEOUT).start().await?;
    let (plane, port) = (world.control(), Port::reserve()?);
    let folder = plane.dir().join(OTHER);
    std::fs::create_dir(&folder)?;
    let mut mcm_sim = Command::new(own_program("mcm-sim")?);
    mcm_sim.arg("--kubeconfig").arg(plane.kubeconfig(User::Admin));
    let (_cloud_process, cloud) = CloudClient::spawn(&mut mcm_sim, &folder).await?;
    plane.create_namespace(OTHER).await?;
    plane.grant_control_role(OTHER).await?;
    let mut command = bare_command(Binary::Machine, &folder)?;
    command
        .env("MCM_CONTROL_KUBECONFIG", plane.kubeconfig(User::Control))
        .env("MCM_TARGET_KUBECONFIG", plane.kubeconfig(User::Target))
        .env("MCM_PROVIDER_ENDPOINT", cloud.endpoint().to_string())
        .args(["--address=127.0.0.1", &format!("--port={port}"), "--namespace", OTHER, TIMEOUT]);
    let mut other = ChildProcess::spawn(&mut command, folder.join("controller.log"))?;

    world.create_machine("ours", json!({"spec": {"creationTimeout": "1h"}})).await?;
    copy_to_other::<Secret>(&world, CLASS, CLASS).await?;
    copy_to_other::<MachineClass>(&world, CLASS, CLASS).await?;
    copy_to_other::<Machine>(&world, "ours", "theirs").await?;
    world.create::<Node>(json!({"metadata": {"name": "static"}})).await?;

    let is_marked = |it: &Node| it.annotations().contains_key(keys::annotation::NOT_MANAGED);
    let is_managed = |it: &Node| !is_marked(it) && has_finalizer(it, keys::finalizer::NODE);
    world.wait_for("static", "is marked", is_marked).await?;
    for name in ["ours", "theirs"] {
        world.wait_for(name, "is managed", is_managed).await?;
    }
    world.wait_until_quiet(Duration::from_secs(3)).await?;
    for name in ["ours", "theirs"] {
        assert!(is_managed(&world.get(name).await?), "{name}");
    }
    other.ensure_running()?;
    assert!(!other.log()?.contains("NodeContested"));
    assert!(!world.has_event("ours", "NodeContested").await?);
    world.finish()
}
