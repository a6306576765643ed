//! What pods and pools may ask of a drain and of the health timeout.

use keys::annotation::{DRAIN, DRAIN_ORDER, HEALTH_TIMEOUTS, LOAD_BALANCER_DRAIN};
use keys::label::{CLUSTER_API_DRAIN, EXCLUDE_FROM_LOAD_BALANCERS, FORCE_DELETION};

use super::*;
use crate::kubectl::stdout_of;

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn has_condition(machine: &Machine, type_: &str) -> bool {
    machine.status_or_empty().conditions.iter().any(|it| it.type_ == type_ && it.status == "True")
}

#[tokio::test]
async fn pods_go_in_waves_by_their_rules_and_then_upstream_s_hook_keeps_the_vm() -> Result<()> {
    let world = World::without_sets().start().await?;
    let hook = format!("{}etcd", keys::annotation::SUSPEND_INSTANCE_DELETION_PREFIX);
    let suspended = keys::machine_condition::INSTANCE_DELETION_SUSPENDED;
    join(&world, &["a"]).await?;
    world.annotate::<Machine>("a", &hook, Some("gardenlet")).await?;
    run_guarded_pod(&world, "first", "a", annotated(DRAIN_ORDER, "-1")).await?;
    run_guarded_pod(&world, "agent", "a", annotated(DRAIN, "Skip")).await?;
    let job = json!({"metadata": {"labels": {CLUSTER_API_DRAIN: "wait-completed"}}});
    let critical = json!({"spec": {"priorityClassName": "system-cluster-critical"}});
    let misspelt = annotated("machine.sapcloud.io/drian", "skip");
    for (pod, fields) in [("job", job), ("dns", critical), ("web", misspelt)] {
        world.run_pod(pod, "a", fields).await?;
    }
    let are_untouched = async |pods: &[&str]| {
        for pod in pods {
            ensure!(world.is_untouched::<Pod>(pod).await?, "{pod} was evicted");
        }
        Ok(!has_condition(&world.get("a").await?, suspended))
    };

    world.delete::<Machine>("a").await?;
    wait_for_description(&world, "a", "default/first-budget. Later waves wait").await?;
    world.wait_for_warning("a", "DoubtfulKey", "drian on pod default/web").await?;
    let later = async || are_untouched(&["web", "job", "dns"]).await;
    world.consistently("the later waves wait", later).await?;

    world.delete::<Pod>("first").await?;
    world.wait_until_gone::<Pod>("web").await?;
    let words = "default/job by its rule wait-completed. Later waves wait for that: default/dns";
    wait_for_description(&world, "a", words).await?;
    world.restart(Binary::Machine).await?;
    let explanation = stdout_of(&world, "explain machine/a").await?;
    let explanation = Vec::from_iter(explanation.split_whitespace()).join(" ");
    assert!(explanation.contains(words), "{explanation}");
    world.consistently("the job runs on", async || are_untouched(&["job", "dns"]).await).await?;

    world.patch_status::<Pod>("job", json!({"phase": "Succeeded"})).await?;
    world.wait_for("a", "is at the hook", |it: &Machine| has_condition(it, suspended)).await?;
    assert!(world.find::<Pod>("dns").await?.is_none());
    world.label::<Machine>("a", FORCE_DELETION, Some("True")).await?;
    world.consistently("the hook keeps the VM", async || has_vm(&world, "a").await).await?;
    world.annotate::<Machine>("a", &hook, None).await?;
    wait_for_removal(&world, "a").await?;
    assert!(world.is_untouched::<Pod>("agent").await?);
    world.finish()
}

#[tokio::test]
async fn a_pool_times_each_condition_and_gives_the_load_balancers_time() -> Result<()> {
    let world = World::builder().flag(Binary::Machine, "--load-balancer-drain=1h").start().await?;
    let timeouts = annotated(HEALTH_TIMEOUTS, "Ready=1h, KernelDeadlock=1s, MemoryPressure=1s");
    let as_gardener = json!({"spec": {"template": {"spec": {"nodeTemplate": timeouts}}}});
    let machines = world.run_pool("pool", 1, as_gardener).await?;
    let name = machines[0].as_str();
    world.wait_for_warning(name, "DoubtfulKey", "no effect for MemoryPressure").await?;
    world.run_pod("web", name, json!({})).await?;

    world.cloud().report(name, "DiskPressure", "True").await?;
    world.wait_for_phase(name, Phase::Unknown).await?;
    let is_unknown = async || is_in_phase(&world, name, Phase::Unknown).await;
    world.consistently("DiskPressure has the general timeout", is_unknown).await?;
    world.cloud().report(name, "KernelDeadlock", "True").await?;
    world.wait_for_warning(name, "Failed", "Node Conditions: KernelDeadlock=True").await?;

    wait_for_description(&world, name, "the load balancers have until").await?;
    let node = world.get::<Node>(name).await?;
    assert_eq!(node.labels()[EXCLUDE_FROM_LOAD_BALANCERS], "true");
    assert!(world.find::<Pod>("web").await?.is_none());
    world.restart(Binary::Machine).await?;
    world.consistently("the VM stays", async || has_vm(&world, name).await).await?;
    let explanation = stdout_of(&world, "explain pool").await?;
    for (key, source) in [("load-balancer-drain", "flag"), ("health-timeouts", "node template")] {
        let is_shown = |line: &str| line.contains(key) && line.contains(source);
        assert!(explanation.lines().any(is_shown), "{explanation}");
    }

    // The annotation beats the flag, and the wait still counts from when the label was set.
    let record = &node.annotations()[keys::annotation::EXCLUDED_SINCE];
    let since: Timestamp = record.split(',').next().unwrap().parse()?;
    let wait = Timestamp::now().duration_since(since).as_secs() + 3;
    let value = format!("{wait}s");
    world.annotate::<MachineDeployment>("pool", LOAD_BALANCER_DRAIN, Some(&value)).await?;
    world.wait_until_vm_is_gone(name).await?;
    assert!(Timestamp::now() >= seconds_after(since, wait));
    wait_for_removal(&world, name).await?;
    world.finish()
}
