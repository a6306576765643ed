//! The manifest of a dry run in a Gardener seed, and the verdicts of its containers.

use k8s_openapi::api::core::v1::Container;
use mcm_e2e::gardener::{self, TARGET_MOUNT};

use super::*;

const MANIFEST: &str = include_str!("../../../deploy/gardener/dry-run.yaml");

/// Runs a container's arguments to their end, and returns the exit status and the summary.
/// Variables stand for the image's provider, and later flags for the pod's mounts and ports.
async fn run(world: &World, container: &Container, provider: &str) -> Result<(i32, Value)> {
    let controller = if container.command.is_some() { Binary::Set } else { Binary::Machine };
    let (port, mut command) = (Port::reserve()?, bare_command(controller, world.control().dir())?);
    let kubeconfig = |user| world.control().kubeconfig(user).display().to_string();
    command
        .envs((controller == Binary::Machine).then_some(("MCM_PROVIDER_ENDPOINT", provider)))
        .args(container.args.iter().flatten().map(|it| it.replace("$(POD_NAMESPACE)", NAMESPACE)))
        .args(["--address=127.0.0.1", &format!("--port={port}"), "--dry-run-for=3s"])
        .arg(format!("--control-kubeconfig={}", kubeconfig(User::Control)))
        .arg(format!("--target-kubeconfig={}", kubeconfig(User::Target)));
    let output = tokio::process::Command::from(command).kill_on_drop(true).output();
    let output = tokio::time::timeout(DEADLINE, output).await??;
    let log = String::from_utf8(output.stderr)?;
    Ok((output.status.code().unwrap(), serde_json::from_slice(&output.stdout).context(log)?))
}

#[track_caller]
fn assert_verdict((status, summary): &(i32, Value), want: (i32, &str), mentions: &str) {
    assert_eq!((*status, summary["verdict"].as_str().unwrap()), want, "{summary}");
    assert!(summary.to_string().contains(mentions), "{summary}");
}

#[test]
fn the_pod_has_gardeners_arguments_and_is_not_selected_with_gardeners_pods() -> Result<()> {
    let pod: Pod = serde_saphyr::from_str(MANIFEST)?;
    assert!(!pod.labels().contains_key("role"));
    let containers = pod.spec.unwrap().containers;
    assert_eq!(containers.len(), 2);
    for (container, controller) in containers.into_iter().zip([Binary::Set, Binary::Machine]) {
        let list = gardener::arguments(controller).join(" ").replace(NAMESPACE, "$(POD_NAMESPACE)");
        let want = format!("--dry-run-for=15m --address=127.0.0.1 {list}");
        assert_eq!(container.args.unwrap(), Vec::from_iter(want.split_whitespace()));
        let mount = &container.volume_mounts.unwrap()[0].mount_path;
        assert_eq!(mount, TARGET_MOUNT);
    }
    Ok(())
}

#[tokio::test]
async fn each_container_ends_with_a_verdict_and_changes_nothing() -> Result<()> {
    let world = World::start().await?;
    let pod: Pod = serde_saphyr::from_str(&MANIFEST.replace("GENERIC_KUBECONFIG_SECRET", "any"))?;
    let mut spec = pod.spec.clone().unwrap();
    // Only a seed has this class.
    spec.priority_class_name = None;
    let containers = spec.containers.clone();
    let only_validate = PostParams { dry_run: true, ..PostParams::default() };
    world.api::<Pod>().create(&only_validate, &Pod { spec: Some(spec), ..pod }).await?;

    let machine = world.run_pool("pool", 1, json!({})).await?.remove(0);
    world.wait_for_rollout("pool").await?;
    world.wait_until_quiet(Duration::from_secs(2)).await?;
    let (manager, sidecar) = (&containers[0], &containers[1]);
    let cloud = world.cloud().endpoint().to_string();
    let both = async || tokio::try_join!(run(&world, manager, ""), run(&world, sidecar, &cloud));

    let rounds = async {
        let (sets, machines) = both().await?;
        assert_verdict(&sets, (0, "clean"), r#""problem":null"#);
        assert_verdict(&machines, (0, "clean"), r#""problem":null"#);
        assert_eq!([&sets.1["objects"], &machines.1["objects"]], [2, 1]);

        Binary::BOTH.into_iter().try_for_each(|controller| world.kill(controller))?;
        world.wait_until_quiet(Duration::from_secs(1)).await?;
        let writes = world.writes()?.len();
        world.create_set("more", 1, json!({})).await?;
        world.cloud().inject(Fault::error(Rpc::List, Code::Unauthenticated, "no")).await?;
        let (sets, machines) = both().await?;
        assert_verdict(&sets, (2, "changes"), "machineset/more: would");
        assert_verdict(&machines, (4, "incomplete"), "driver calls failed");

        world.cloud().clear_faults().await?;
        world.cloud().plant_orphan("lost").await?;
        let template = json!({"spec": {"class": {"name": "another"}}});
        world.patch::<MachineDeployment>("pool", json!({"spec": {"template": template}})).await?;
        let (sets, machines) = both().await?;
        assert_verdict(&sets, (3, "destructive"), "would create MachineSet");
        assert_verdict(&machines, (3, "destructive"), r#""orphanedVms":1"#);
        assert_eq!(world.writes()?[writes..], []);
        anyhow::Ok(())
    };
    let in_empty_namespace = async {
        world.control().create_namespace("empty").await?;
        world.control().grant_control_role("empty").await?;
        for mut container in containers.clone() {
            container.args.get_or_insert_default().push("--namespace=empty".to_owned());
            let outcome = run(&world, &container, &cloud).await?;
            assert_verdict(&outcome, (4, "incomplete"), "check --namespace");
        }
        anyhow::Ok(())
    };
    let without_provider = run(&world, sidecar, "unix:///absent.sock");
    let ((), (), unready) = tokio::try_join!(rounds, in_empty_namespace, without_provider)?;
    assert_verdict(&unready, (4, "incomplete"), "still waiting for the provider");
    assert_eq!(world.cloud().totals().await?.existing, 2, "{machine} and the orphan");
    world.finish()
}
