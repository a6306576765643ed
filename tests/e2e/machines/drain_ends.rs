//! A drain is not forced before its time, and does not wait for what cannot happen.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Namespace;

use super::*;

/// Runs the machine `a`, and on it the pod `db` under a budget.
async fn start_with_guarded_pod(builder: WorldBuilder) -> Result<World> {
    let world = builder.start().await?;
    world.run_machine("a").await?;
    run_guarded_pod(&world, "db", "a", json!({})).await?;
    Ok(world)
}

/// When the controller asked for evictions of the pods whose names start like this.
fn evictions(world: &World, pods: &str) -> Result<Vec<Timestamp>> {
    let writes = world.writes()?.into_iter();
    let evictions = writes.filter(|it| it.subresource == "eviction" && it.name.starts_with(pods));
    Ok(evictions.map(|it| it.received).collect())
}

/// Waits until the drain of the deleted machine reports something, or the Machine is gone.
async fn first_report(world: &World, name: &str) -> Result<Option<Machine>> {
    let has_reported = async || {
        let machine = world.find::<Machine>(name).await?;
        let reports = |it: &Machine| description(it).ends_with(". Initiate node drain");
        Ok(machine.as_ref().is_none_or(reports).then_some(machine))
    };
    world.eventually("the drain reports or ends", has_reported).await
}

#[tokio::test]
async fn the_drain_timeout_runs_from_the_first_eviction_and_not_from_the_deletion() -> Result<()> {
    let builder = World::without_sets().flag(Binary::Machine, "--machine-drain-timeout=4s");
    let world = start_with_guarded_pod(builder).await?;
    world.stop(Binary::Machine).await?;
    world.delete::<Machine>("a").await?;
    let deleted = world.get::<Machine>("a").await?.metadata.deletion_timestamp.unwrap().0;
    let is_overdue = async || Ok(Timestamp::now() > seconds_after(deleted, 6));
    world.eventually("the deletion is older than the timeout", is_overdue).await?;

    let returned = Timestamp::now();
    world.start_controller(Binary::Machine).await?;
    wait_for_removal(&world, "a").await?;
    assert!(!evictions(&world, "db")?.is_empty(), "no eviction was tried");
    let forced = world.writes()?.into_iter().find(|it| it.verb == "delete" && it.name == "db");
    // The stored first try is cut to whole seconds.
    assert!(forced.unwrap().received >= seconds_after(returned, 3));
    world.finish()
}

#[tokio::test]
async fn a_kubelet_whose_clock_is_behind_does_not_get_its_drain_forced() -> Result<()> {
    let behind = Duration::from_secs(600);
    let builder = World::without_sets().cloud(|it| it.host.backdate_conditions = behind);
    let world = start_with_guarded_pod(builder).await?;
    world.cloud().report("a", "Ready", "False").await?;
    world.wait_for_phase("a", Phase::Unknown).await?;

    world.delete::<Machine>("a").await?;
    let machine = first_report(&world, "a").await?.context("the drain was forced")?;
    assert!(description(&machine).contains("default/db-budget"), "{}", description(&machine));
    assert!(world.is_untouched::<Pod>("db").await?);
    world.age_dead_node("a").await?;
    wait_for_removal(&world, "a").await?;
    world.finish()
}

#[tokio::test]
async fn a_forced_drain_that_cannot_delete_its_pods_keeps_the_vm_and_tries_again() -> Result<()> {
    let builder = World::without_sets().flag(Binary::Machine, "--machine-drain-timeout=1s");
    let world = start_with_guarded_pod(builder.proxy(Binary::Machine)).await?;
    let proxy = world.proxy(Binary::Machine)?;
    proxy.fail(Requests::matching("DELETE", "/pods/db"), 503);

    world.delete::<Machine>("a").await?;
    let has_retried = async || Ok(proxy.failed() >= 3 || !has_vm(&world, "a").await?);
    world.eventually("the pod's deletion is repeated", has_retried).await?;
    assert!(has_vm(&world, "a").await?, "the VM went with its pod");
    proxy.heal();
    wait_for_removal(&world, "a").await?;
    assert!(world.find::<Pod>("db").await?.is_none());
    world.finish()
}

#[tokio::test]
async fn pods_that_come_back_through_the_cordon_do_not_hold_the_drain() -> Result<()> {
    let builder = World::without_sets().controller_manager().scheduler();
    let stop_delay = Duration::from_millis(1500);
    let world = builder.cloud(|it| it.host.pod_stop_delay = stop_delay).start().await?;
    join(&world, &["a"]).await?;
    let tolerant = json!({"tolerations": [{"operator": "Exists"}]});
    for (name, mut pod) in [("tolerant", tolerant), ("pinned", json!({"nodeName": "a"}))] {
        pod["containers"] = json!([{"name": "main", "image": "images.example/application:v1"}]);
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        world.create::<Deployment>(json!({"metadata": {"name": name}, "spec": spec})).await?;
    }
    for pod in world.wait_for_count::<Pod>(2).await? {
        world.wait_for_pod(&pod.name_any()).await?;
    }

    world.delete::<Machine>("a").await?;
    let counts =
        || anyhow::Ok([evictions(&world, "tolerant")?.len(), evictions(&world, "pinned")?.len()]);
    let ends_or_loops = async || Ok(!has_vm(&world, "a").await? || counts()?[0] > 10);
    world.eventually("the drain ends", ends_or_loops).await?;
    // A successor that is bound only after the drain's last look may be evicted once too.
    assert!(matches!(counts()?, [1, 1..=4]), "evictions: {:?}", counts()?);
    wait_for_removal(&world, "a").await?;
    world.finish()
}

#[tokio::test]
async fn neither_an_ended_pod_nor_a_volume_that_stays_in_use_holds_the_drain() -> Result<()> {
    let world = World::without_sets().start().await?;
    join(&world, &["ended", "shared"]).await?;
    let held = json!({"metadata": {"finalizers": ["jobs.example/tracking"]}});
    world.run_pod("job", "ended", held.clone()).await?;
    world.patch_status::<Pod>("job", json!({"phase": "Succeeded"})).await?;
    world.delete::<Pod>("job").await?;
    world.run_pod("stopped", "ended", held).await?;

    world.create_volume("data", json!({})).await?;
    let mut agent = World::using_volumes(&["data"]);
    world.run_pod("db", "shared", agent.clone()).await?;
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true});
    agent["metadata"] = json!({"ownerReferences": [owner]});
    world.run_pod("agent", "shared", agent).await?;

    for name in ["ended", "shared"] {
        world.delete::<Machine>(name).await?;
    }
    // A drain that is slow on a loaded machine may say for a moment that it waits.
    let are_gone = async || {
        let left = world.list::<Machine>().await?;
        ensure_empty(&Vec::from_iter(left.iter().map(description)))
    };
    world.eventually_within(Duration::from_secs(60), "both drains end", are_gone).await?;
    assert!(
        world.find::<Pod>("db").await?.is_none() && !world.is_untouched::<Pod>("stopped").await?
    );
    world.finish()
}

#[tokio::test]
async fn a_pod_whose_namespace_is_being_deleted_is_no_failure() -> Result<()> {
    let world = World::without_sets().start().await?;
    join(&world, &["a"]).await?;
    let namespaces = Api::<Namespace>::all(world.target().client());
    let namespace = serde_json::from_value(json!({"metadata": {"name": "leaving"}}))?;
    namespaces.create(&PostParams::default(), &namespace).await?;
    let pods = Api::<Pod>::namespaced(world.target().client(), "leaving");
    let spec = json!({"nodeName": "a", "containers": [{"name": "main", "image": "web"}]});
    let pod = serde_json::from_value(json!({"metadata": {"name": "web"}, "spec": spec}))?;
    pods.create(&PostParams::default(), &pod).await?;
    // No namespace controller runs, so the pod stays until the test deletes it.
    namespaces.delete("leaving", &DeleteParams::default()).await?;
    let trial = PostParams { dry_run: true, ..PostParams::default() };
    let is_closed = async || {
        let refusal = pods.create(&trial, &pod).await.err();
        Ok(matches!(refusal, Some(kube::Error::Api(status)) if status.code == 403))
    };
    world.eventually("the namespace takes no new object", is_closed).await?;

    world.delete::<Machine>("a").await?;
    let machine = first_report(&world, "a").await?.context("the drain did not wait")?;
    assert_eq!(operation(&machine), ["Delete", "Processing", ""], "{}", description(&machine));
    assert!(description(&machine).contains("leaving/web"), "{}", description(&machine));
    pods.delete("web", &DeleteParams::default()).await?;
    wait_for_removal(&world, "a").await?;
    world.finish_despite_refusals()
}

#[tokio::test]
async fn a_pod_under_two_budgets_is_named_with_both() -> Result<()> {
    let world = start_with_guarded_pod(World::without_sets()).await?;
    let selector = json!({"spec": {"selector": {"matchLabels": {"app": "db"}}}});
    world.create_budget("second", selector).await?;

    world.delete::<Machine>("a").await?;
    let machine = first_report(&world, "a").await?.context("the drain did not wait")?;
    assert!(description(&machine).contains("pod default/db "), "{}", description(&machine));
    let budgets = "default/db-budget, default/second";
    let machine = wait_for_description(&world, "a", budgets).await?;
    assert_eq!(operation(&machine), ["Delete", "Failed", ""]);
    let names_all = |it: &Event| {
        let names = |text: &String| text.contains("pod default/db ") && text.contains(budgets);
        it.reason.as_deref() == Some("DrainBlocked") && it.message.as_ref().is_some_and(names)
    };
    let is_reported = async || Ok(world.events("a").await?.iter().any(names_all));
    world.eventually("an Event names the pod and its budgets", is_reported).await?;
    assert!(world.is_untouched::<Pod>("db").await?);
    world.finish()
}
