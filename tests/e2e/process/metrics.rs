//! The metrics that Gardener's monitoring keeps.

use std::fs::File;

use mcm_e2e::MetricsPage;

use super::*;

/// A prefix, and the ends of the names that have it.
type Names = (&'static str, &'static str);

const OF_BOTH: &[Names] = &[
    (
        "mcm_workqueue_",
        "adds_total depth retries_total unfinished_work_seconds longest_running_processor_seconds \
         queue_duration_seconds_bucket queue_duration_seconds_sum queue_duration_seconds_count \
         work_duration_seconds_bucket work_duration_seconds_sum work_duration_seconds_count",
    ),
    ("rest_client_", "requests_total request_latency_seconds_bucket"),
    #[cfg(target_os = "linux")]
    ("process_", "max_fds open_fds"),
];

const OF_SETS: &[Names] = &[
    ("mcm_machine_deployment_", "items_total info failed_machines"),
    (
        "mcm_machine_deployment_info_spec_",
        "paused replicas min_ready_seconds rolling_update_max_surge rolling_update_max_unavailable \
         revision_history_limit progress_deadline_seconds rollback_to_revision",
    ),
    (
        "mcm_machine_deployment_status_",
        "condition replicas available_replicas unavailable_replicas ready_replicas \
         updated_replicas collision_count",
    ),
    (
        "mcm_machine_set_",
        "items_total info failed_machines info_spec_replicas info_spec_min_ready_seconds",
    ),
    (
        "mcm_machine_set_status_",
        "condition replicas available_replicas ready_replicas fully_labelled_replicas",
    ),
    ("mcm_machine_", "stale_machines_total"),
];

const OF_MACHINES: &[Names] = &[
    ("mcm_machine_", "items_total current_status_phase info status_condition controller_frozen"),
    (
        "mcm_cloud_api_driver_",
        "request_duration_seconds_bucket request_duration_seconds_sum \
         request_duration_seconds_count requests_failed_total",
    ),
];

/// What promtool dislikes in names that dashboards depend on.
const INHERITED: &[&str] = &[
    "mcm_machine_items_total non-counter",
    "mcm_machine_set_items_total non-counter",
    "mcm_machine_deployment_items_total non-counter",
    "mcm_machine_info label names should be written in 'snake_case'",
    "mcm_machine_set_info label names should be written in 'snake_case'",
    "mcm_machine_deployment_info label names should be written in 'snake_case'",
    "mcm_machine_deployment_status_collision_count non-histogram",
    "mcm_machine_num_failed_join counter metrics",
];

async fn scrape_with(world: &World, replica: &Replica, own: &[Names]) -> Result<MetricsPage> {
    let complete = async || {
        let metrics = replica.metrics().await?;
        let names = own.iter().chain(OF_BOTH).flat_map(|(prefix, ends)| {
            ends.split_whitespace().map(move |end| format!("{prefix}{end}"))
        });
        let missing: Vec<_> = names.filter(|name| metrics.value(name, &[]).is_none()).collect();
        ensure!(missing.is_empty(), "missing: {missing:?}");
        Ok(Some(metrics))
    };
    world.eventually(&format!("{} has every metric", replica.controller), complete).await
}

fn lint(world: &World, metrics: &MetricsPage) -> Result<()> {
    let path = world.control().dir().join("metrics.txt");
    std::fs::write(&path, metrics.text())?;
    let mut promtool = Command::new(Programs::find_tool(Executable::Promtool)?);
    let output = promtool.args(["check", "metrics"]).stdin(File::open(path)?).output()?;
    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    let inherited = |line: &str| INHERITED.iter().any(|start| line.starts_with(start));
    // Status 3 stands for findings in a text that could be parsed.
    assert_eq!(output.status.code(), Some(3), "{report}");
    assert!(report.lines().all(inherited), "{report}");
    Ok(())
}

#[tokio::test]
async fn both_programs_expose_gardeners_metrics_in_a_form_that_promtool_accepts() -> Result<()> {
    let world = World::builder().health_timeout("1s").proxy(Binary::Set).start().await?;
    let limits = json!({"spec": {"revisionHistoryLimit": 1, "progressDeadlineSeconds": 600}});
    let stale = world.run_pool("pool", 1, limits).await?.remove(0);
    world.cloud().silence(&stale).await?;
    world.wait_until_gone::<Machine>(&stale).await?;
    let healthy = world.wait_for_running(1).await?[0].name_any();

    // Some series exist only in trouble, or only while a field is set.
    world.cloud().inject(Fault::error(Rpc::Create, Code::ResourceExhausted, "no quota")).await?;
    world.scale::<MachineDeployment>("pool", 2).await?;
    // Without a strategy the deployment is invalid, so the rollback is never answered.
    let waiting =
        json!({"spec": {"paused": true, "strategy": null, "rollbackTo": {"revision": 1}}});
    world.create_deployment("paused", 0, waiting).await?;
    world.patch_status::<MachineDeployment>("paused", json!({"collisionCount": 1})).await?;
    world.wait_for_count::<Machine>(2).await?;
    world.proxy(Binary::Set)?.fail(Requests::matching("POST", "/machines"), 403);
    world.create_set("refused", 1, json!({})).await?;

    let sets = scrape_with(&world, &world.replica(Binary::Set)?, OF_SETS).await?;
    let machines = scrape_with(&world, &world.replica(Binary::Machine)?, OF_MACHINES).await?;
    assert_eq!(sets.value("mcm_machine_stale_machines_total", &[]), Some(1.0));
    let phase = |name| machines.value("mcm_machine_current_status_phase", &[("name", name)]);
    assert_eq!((phase(&healthy), phase(&stale)), (Some(1.0), None));
    let creations = [("provider", "simulated"), ("operation", "create_machine")];
    let count = "mcm_cloud_api_driver_request_duration_seconds_count";
    assert_eq!(machines.value(count, &creations), Some(2.0));
    for (metrics, queues) in [
        (&sets, &["machineset", "machinedeployment"][..]),
        (&machines, &["machine", "node", "secret"]),
    ] {
        for queue in queues {
            assert!(metrics.value("mcm_workqueue_depth", &[("name", queue)]).is_some(), "{queue}");
        }
        assert_eq!(metrics.value("mcm_misc_scrape_failure_total", &[]), Some(0.0));
        lint(&world, metrics)?;
    }
    let pool = [("machine_deployment", "pool")];
    for (metrics, counter) in [
        (&machines, "mcm_machine_creation_timeouts_total"),
        (&machines, "mcm_machine_num_failed_join"),
        (&machines, "mcm_machine_outage_probes_total"),
        (&sets, "mcm_machine_planned_replacements_total"),
        (&sets, "mcm_machine_stand_in_failures_total"),
    ] {
        assert_eq!(metrics.value(counter, &pool), Some(0.0), "{counter}");
    }
    let unseen = [pool[0], ("code", "Unauthenticated")];
    assert_eq!(machines.value("mcm_machine_create_errors_total", &unseen), Some(0.0));
    let invalid = [("machine_deployment", "paused"), ("reason", "InvalidSpec")];
    world.wait_for_metric(Binary::Set, "mcm_invalid_objects", &invalid, 1.0).await?;
    world.finish()
}

#[tokio::test]
async fn a_cluster_that_refuses_the_controller_shows_in_a_gauge_and_in_readiness() -> Result<()> {
    let builder = World::builder().separate_target().without(Binary::Machine);
    let world = builder.proxy(Binary::Set).start().await?;
    let (replica, target) = (world.replica(Binary::Set)?, world.target_proxy(Binary::Set)?);
    world.wait_until_ready(&replica).await?;
    let wait_for = async |cluster, cause, value| {
        let labels = [("cluster_role", cluster), ("cause", cause)];
        world.wait_for_metric(Binary::Set, "mcm_api_server_failing", &labels, value).await
    };
    wait_for("target", "refused", 0.0).await?;

    target.fail(Requests::matching("*", "/"), 401);
    target.cut_watches();
    wait_for("target", "refused", 1.0).await?;
    wait_for("control", "refused", 0.0).await?;
    let unready = (503, "refused by the target cluster".to_owned());
    let is_unready = async || Ok(replica.http_get("/readyz").await? == unready);
    world.eventually("/readyz names the cluster", is_unready).await?;
    assert_eq!(replica.healthz().await?, 200);
    target.heal();
    world.wait_until_ready(&replica).await?;
    wait_for("target", "refused", 0.0).await?;

    target.outage();
    wait_for("target", "unreachable", 1.0).await?;
    assert_eq!(replica.http_get("/readyz").await?.0, 200);
    world.finish()
}
