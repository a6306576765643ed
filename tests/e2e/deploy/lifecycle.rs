//! The installed chart runs machines, with its own arguments and service accounts.

use std::fs;

use k8s_openapi::api::core::v1::{Namespace, Service};
use mcm_e2e::prelude::*;
use mcm_sim::control_plane::is_allowed;

use super::helm::{self, RELEASE};
use super::pods::{Release, http_get, kubeconfig_of, pod_spec, port_named};

/// Checks requests such as `delete nodes`, or `get secrets in default`.
async fn ensure_refused(plane: &ControlPlane, controller: Binary, asks: &[&str]) -> Result<()> {
    for ask in asks {
        let (request, namespace) = ask.split_once(" in ").unwrap_or((ask, NAMESPACE));
        let (verb, resource) = request.split_once(' ').unwrap();
        let group = if resource.starts_with("machine") { "machine.sapcloud.io" } else { "" };
        let user = format!("system:serviceaccount:{NAMESPACE}:{RELEASE}-{controller}");
        let request =
            json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
        ensure!(!is_allowed(&plane.client(), &user, &request).await?, "{controller} may {ask}");
    }
    Ok(())
}

async fn ensure_pods_are_confined(plane: &ControlPlane) -> Result<()> {
    let strict =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    let namespaces = Api::<Namespace>::all(plane.client());
    namespaces.patch(NAMESPACE, &PatchParams::default(), &Patch::Merge(strict)).await?;
    let pods = Api::<Pod>::namespaced(plane.client(), NAMESPACE);
    let trial = PostParams { dry_run: true, ..PostParams::default() };
    for controller in Binary::BOTH {
        let spec = pod_spec(plane, NAMESPACE, controller).await?;
        for container in spec.containers.iter().chain(spec.init_containers.iter().flatten()) {
            let context = container.security_context.as_ref().unwrap();
            assert_eq!(context.read_only_root_filesystem, Some(true));
        }
        let pod = json!({"metadata": {"name": "trial"}, "spec": spec});
        pods.create(&trial, &serde_json::from_value(pod)?).await?;
    }
    Ok(())
}

/// Makes each kind of request that the controllers know, starting from one running machine.
async fn live_and_die(world: &World) -> Result<()> {
    let only_machine = async || anyhow::Ok(world.wait_for_running(1).await?[0].name_any());
    let first = only_machine().await?;
    world.create_volume("data", json!({})).await?;
    world.run_protected_pod("database", &first, World::using_volumes(&["data"])).await?;
    // An age limit reads the Node's pods and their budgets.
    world.annotate::<MachineDeployment>("pool", keys::annotation::MAX_AGE, Some("1s")).await?;
    let is_passed_over =
        |it: &Machine| it.annotations().contains_key(keys::annotation::PASSED_OVER);
    world.wait_for(&first, "is passed over", is_passed_over).await?;
    world.annotate::<MachineDeployment>("pool", keys::annotation::MAX_AGE, None).await?;

    world.create_class("large", json!({})).await?;
    world.roll_to_class("pool", "large").await?;
    world.wait_for_event(&first, "DrainBlocked").await?;
    world.allow_disruptions("database", 1).await?;
    world.wait_until_gone::<Machine>(&first).await?;
    world.wait_for_rollout("pool").await?;
    world.wait_for_count::<MachineSet>(1).await?;

    // A dead Node is drained by force, and loses its attachments.
    let second = only_machine().await?;
    world.run_pod("database", &second, World::using_volumes(&["data"])).await?;
    world.cloud().silence(&second).await?;
    world.wait_for_phase(&second, Phase::Unknown).await?;
    world.age_dead_node(&second).await?;
    world.delete::<Node>(&second).await?;
    world.wait_until_gone::<Machine>(&second).await?;
    world.wait_for_count::<VolumeAttachment>(0).await?;
    only_machine().await?;

    // A class that is deleted while it is in use ends with a search for orphans.
    world.cloud().plant_orphan("stray").await?;
    for class in [CLASS, "large"] {
        world.delete::<Secret>(class).await?;
        world.delete::<MachineClass>(class).await?;
    }
    world.delete::<MachineDeployment>("pool").await?;
    world.wait_for_count::<MachineClass>(0).await?;
    world.wait_until_gone::<Secret>("large").await?;
    assert_eq!(world.cloud().totals().await?.existing, 0);
    assert!(world.list::<Node>().await?.is_empty() && world.bootstrap_tokens().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn in_one_cluster_a_dry_run_is_upgraded_and_takes_a_pool_through_its_life() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    let plane = world.control();
    world.create_deployment("pool", 1, json!({"spec": {"revisionHistoryLimit": 0}})).await?;

    let release = Release::start(&world, json!({"dryRun": true})).await?;
    for pod in &release.pods {
        let plans = async || {
            Ok(http_get(pod.port, "/metrics").await?.contains("mcm_dry_run_actions_total"))
        };
        world.eventually("the dry run plans something", plans).await?;
        ensure_refused(plane, pod.controller, &["delete machines", "patch nodes"]).await?;
    }
    release.stop().await?;
    assert!(world.list::<MachineSet>().await?.is_empty());

    let values = json!({
        "machineController": {"flags": {"machine-pv-reattach-timeout": "1s"}},
        "machineSetController": {"flags": {"shortest-max-age": "1s"}},
    });
    let release = Release::start(&world, values).await?;
    assert_eq!(world.list::<Lease>().await?.len(), 2);
    live_and_die(&world).await?;
    release.stop().await?;

    let of_neither = ["get secrets in default", "list secrets in kube-system", "delete secrets"];
    let of_sets =
        ["get secrets", "get machineclasses", "delete nodes", "watch pods", "delete pods"];
    let of_machines = ["create machines", "patch machinedeployments", "list machines in default"];
    ensure_refused(plane, Binary::Set, &[&of_neither[..], &of_sets].concat()).await?;
    ensure_refused(plane, Binary::Machine, &[&of_neither[..], &of_machines].concat()).await?;
    ensure_pods_are_confined(plane).await?;
    world.finish()
}

#[tokio::test]
async fn with_two_clusters_each_gets_its_own_roles_and_the_autoscaler_is_served() -> Result<()> {
    let world = World::builder().separate_target().without_controllers().start().await?;
    let (control, target) = (world.control(), world.target());
    helm::install(target, NAMESPACE, &json!({"layout": "targetCluster"}))?;
    for controller in Binary::BOTH {
        let kubeconfig =
            kubeconfig_of(target, NAMESPACE, &format!("{RELEASE}-{controller}")).await?;
        let mut kubeconfig: Value = serde_json::from_str(&kubeconfig)?;
        // As docs/reference/kubeadm.md has it, the token lies beside the kubeconfig.
        let user =
            std::mem::replace(&mut kubeconfig["users"][0]["user"], json!({"tokenFile": "token"}));
        let data =
            json!({"stringData": {"kubeconfig": kubeconfig.to_string(), "token": user["token"]}});
        world.create_secret(&controller.to_string(), data).await?;
    }
    // Any certificate will do, since no call is made.
    let file = |name: &str| fs::read_to_string(control.dir().join(name));
    let (certificate, key) = (file("serving.crt")?, file("serving.key")?);
    let tls = json!({"tls.crt": certificate, "tls.key": key, "ca.crt": certificate});
    world.create_secret("tls", json!({"stringData": tls})).await?;

    let port = Port::reserve()?;
    let values = json!({
        "layout": "controlCluster",
        "machineController": {"targetKubeconfigSecret": "machine-controller"},
        "machineSetController": {"targetKubeconfigSecret": "machineset-controller"},
        "autoscaler":
            {"enabled": true, "address": "127.0.0.1", "port": port.number(), "tlsSecret": "tls"},
    });
    let release = Release::start(&world, values).await?;
    world.run_pool("pool", 1, json!({})).await?;

    let services = Api::<Service>::namespaced(control.client(), NAMESPACE);
    let service = services.get(&format!("{RELEASE}-autoscaler")).await?.spec.unwrap();
    assert_eq!(service.cluster_ip.as_deref(), Some("None"));
    let served =
        port_named(&pod_spec(control, NAMESPACE, Binary::Set).await?.containers[0], "autoscaler");
    let listens = async || Ok(tokio::net::TcpStream::connect(("127.0.0.1", served)).await.is_ok());
    world.eventually("the leader listens for the autoscaler", listens).await?;

    world.delete_and_wait::<MachineDeployment>("pool").await?;
    assert_eq!(world.cloud().totals().await?.existing, 0);
    release.stop().await?;
    for controller in Binary::BOTH {
        ensure_refused(control, controller, &["get nodes", "get secrets in kube-system"]).await?;
        ensure_refused(target, controller, &["get machines", "get secrets"]).await?;
    }

    let release = Release::start(&world, json!({"layout": "noTarget"})).await?;
    world.create_deployment("bare", 1, json!({})).await?;
    let machine = world.wait_for_count::<Machine>(1).await?[0].name_any();
    world.wait_for_phase(&machine, Phase::Available).await?;
    release.stop().await?;
    world.finish()
}

#[tokio::test]
async fn a_release_elsewhere_runs_machines_and_removes_those_of_a_deleted_namespace() -> Result<()>
{
    let world = World::builder().controller_manager().without_controllers().start().await?;
    let plane = world.control();
    let elsewhere =
        |terminating| json!({"machines": {"namespace": NAMESPACE, "terminating": terminating}});
    let refusal = |terminating| {
        format!("{:#}", helm::install(plane, "operators", &elsewhere(terminating)).unwrap_err())
    };
    assert!(refusal(true).contains("is not being deleted"));

    let release = Release::start_in(&world, "operators", elsewhere(false)).await?;
    world.run_pool("pool", 2, json!({})).await?;
    release.stop().await?;
    let namespaces = Api::<Namespace>::all(plane.client());
    namespaces.delete(NAMESPACE, &DeleteParams::default()).await?;
    let are_deleted = async || {
        Ok(world.list::<Machine>().await?.iter().all(|it| it.metadata.deletion_timestamp.is_some()))
    };
    world.eventually("the Machines wait for a controller", are_deleted).await?;
    assert_eq!(world.cloud().totals().await?.existing, 2);
    assert!(refusal(false).contains("set machines.terminating=true"));

    // Its Events are refused, as is everything new in that namespace.
    let _release = Release::start_in(&world, "operators", elsewhere(true)).await?;
    world.wait_for_count::<MachineClass>(0).await?;
    world.wait_for_count::<MachineDeployment>(0).await?;
    world.wait_for_count::<MachineSet>(0).await?;
    world.wait_for_count::<Secret>(0).await?;
    assert_eq!(world.cloud().created_and_deleted().await?, (2, 2));
    assert!(world.list::<Machine>().await?.is_empty() && world.list::<Node>().await?.is_empty());
    world.finish()
}
