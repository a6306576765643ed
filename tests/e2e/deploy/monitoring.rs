//! The alerts and the dashboard, against promtool and a real Prometheus.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use mcm_e2e::prelude::*;
use mcm_e2e::sandbox::output_of;

use super::helm::chart;
use super::pods::{Release, http_get};

fn path_of(file: &str) -> PathBuf {
    chart().join("monitoring").join(file)
}

fn read(file: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&fs::read_to_string(path_of(file))?)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn alerts() -> Result<Vec<Value>> {
    Ok(items(&read("alerts.yaml")?["groups"]).flat_map(|it| items(&it["rules"])).cloned().collect())
}

#[test]
fn each_alert_is_tested_firing_and_silent_and_has_a_section_in_the_runbook() -> Result<()> {
    let mut promtool = Command::new(Programs::find_tool(Executable::Promtool)?);
    output_of(promtool.args(["test", "rules"]).arg(path_of("alerts.test.yaml")))?;

    let tests = read("alerts.test.yaml")?;
    let checks: Vec<_> =
        items(&tests["tests"]).flat_map(|it| items(&it["alert_rule_test"])).collect();
    let runbook = fs::read_to_string(chart().join("../../docs/reference/runbook.md"))?;
    let alerts = alerts()?;
    assert!(!alerts.is_empty());
    for alert in alerts {
        let name = alert["alert"].as_str().unwrap();
        let own = checks.iter().filter(|it| it["alertname"] == name);
        let fires: Vec<_> = own.map(|it| it["exp_alerts"].is_array()).collect();
        assert!(fires.contains(&true) && fires.contains(&false), "{name}");
        assert!(runbook.contains(&format!("\n## {name}\n")), "{name}");
        let link = format!("docs/reference/runbook.md#{}", name.to_lowercase());
        assert_eq!(alert["annotations"]["runbook"], link);
    }
    Ok(())
}

struct Prometheus {
    _process: ChildProcess,
    port: Port,
}

impl Prometheus {
    /// Its targets get the labels that the chart's ServiceMonitor gives them.
    async fn start(world: &World, release: &Release) -> Result<Self> {
        let jobs = release.pods.iter().map(|pod| {
            let targets = [format!("127.0.0.1:{}", pod.port)];
            json!({
                "job_name": pod.controller.to_string(),
                "honor_labels": true,
                "static_configs": [{"targets": targets, "labels": {"namespace": NAMESPACE}}],
            })
        });
        let configuration = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": [path_of("alerts.yaml")],
            "scrape_configs": jobs.collect::<Vec<_>>(),
        });
        let (dir, port) = (world.control().dir(), Port::reserve()?);
        fs::write(dir.join("prometheus.yaml"), configuration.to_string())?;
        let mut command = Command::new(Programs::find_tool(Executable::Prometheus)?);
        command.env_clear().current_dir(dir);
        command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=prometheus"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let mut process = ChildProcess::spawn(&mut command, dir.join("prometheus.log"))?;
        let is_ready = || async { http_get(port.number(), "/-/ready").await.is_ok() };
        process.wait_until_ready(is_ready).await?;
        Ok(Self { _process: process, port })
    }

    async fn count_series(&self, query: &str) -> Result<usize> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer =
            http_get(self.port.number(), &format!("/api/v1/query?query={encoded}")).await?;
        Ok(items(&serde_json::from_str::<Value>(&answer)?["data"]["result"]).count())
    }

    async fn wait_for_series(&self, world: &World, query: &str) -> Result<()> {
        let has_any = async || Ok(self.count_series(query).await? > 0);
        world.eventually(&format!("Prometheus has a result for {query}"), has_any).await
    }
}

/// The names of the pool's running machines, once there are `count`.
async fn running_members(world: &World, pool: &str, count: usize) -> Result<Vec<String>> {
    let runs = |it: &Machine| it.labels()["name"] == pool && is_in_service(it);
    Ok(names_of(&world.wait_for_machines(count, &format!("of {pool} run"), runs).await?))
}

/// Gives each alert about machines its cause, all at the same time.
async fn make_trouble(world: &World) -> Result<()> {
    let cloud = world.cloud();
    for (pool, code) in [("full", Code::ResourceExhausted), ("broken", Code::Unavailable)] {
        cloud.inject(Fault::error(Rpc::Create, code, "no").class(pool)).await?;
        world.create_class(pool, json!({})).await?;
        let template = json!({"spec": {"class": {"name": pool}}});
        world.create_deployment(pool, 1, json!({"spec": {"template": template}})).await?;
    }
    world.create_deployment("cut-off", 3, json!({})).await?;
    world.create_deployment("guarded", 1, json!({})).await?;
    let retaining = json!({
        "metadata": {"annotations": {
            "machine.sapcloud.io/reclaim-policy": "Retain",
            "machine.sapcloud.io/max-retained-machines": "0",
        }},
        "spec": {"template": {"spec": {"healthTimeout": "1s"}}},
    });
    world.create_deployment("kept", 1, retaining).await?;

    let mistyped = json!({keys::annotation::MAX_AGE: "soon"});
    world.create_deployment("mistyped", 0, json!({"metadata": {"annotations": mistyped}})).await?;
    world.create_deployment("locked", 1, json!({})).await?;
    world.create_deployment("paused", 1, json!({})).await?;

    let locked = &running_members(world, "locked", 1).await?[0];
    cloud.inject(Fault::error(Rpc::Delete, Code::PermissionDenied, "no").machine(locked)).await?;
    world.scale::<MachineDeployment>("locked", 0).await?;
    running_members(world, "paused", 1).await?;
    let outdated = json!({"paused": true, "template": {"spec": {"class": {"name": "full"}}}});
    world.patch::<MachineDeployment>("paused", json!({"spec": outdated})).await?;
    for name in running_members(world, "cut-off", 3).await? {
        cloud.silence(&name).await?;
    }
    cloud.report(&running_members(world, "kept", 1).await?[0], "Ready", "False").await?;
    // Machines that cannot drain pile up, until their set is frozen.
    for number in 0..4 {
        let (machine, pod) =
            (&running_members(world, "guarded", 1).await?[0], format!("db-{number}"));
        world.run_protected_pod(&pod, machine, json!({})).await?;
        world.delete::<Machine>(machine).await?;
    }
    Ok(())
}

/// Gives each alert about planned disruption its cause.
async fn disturb_plans(world: &World) -> Result<()> {
    use keys::annotation::{MAX_CONCURRENT_REPLACEMENTS, REPLACE, ROLLOUT_CANARY, SUSPEND_UNTIL};
    let cloud = world.cloud();
    let with = |key: &str, value: &str, machine: Value| {
        let template = json!({"spec": machine});
        json!({"metadata": {"annotations": {key: value}}, "spec": {"template": template}})
    };
    let impatient = with(MAX_CONCURRENT_REPLACEMENTS, "3", json!({"healthTimeout": "1s"}));
    world.create_deployment("flaky", 3, impatient).await?;
    world.create_deployment("halted", 1, with(ROLLOUT_CANARY, "1", json!({}))).await?;
    world.create_deployment("stopped", 0, with(SUSPEND_UNTIL, "forever", json!({}))).await?;
    world.create_class("scarce", json!({})).await?;
    let scarce = json!({"spec": {
        "strategy": {"rollingUpdate": {"maxSurge": 2}},
        "template": {"spec": {"class": {"name": "scarce"}}},
    }});
    world.create_deployment("scarce", 2, scarce).await?;

    let originals = running_members(world, "scarce", 2).await?;
    cloud.inject(Fault::error(Rpc::Create, Code::Unavailable, "no").class("scarce")).await?;
    let brief = json!({"spec": {"template": {"spec": {"creationTimeout": "1s"}}}});
    world.patch::<MachineDeployment>("scarce", brief).await?;
    for name in originals {
        world.annotate::<Machine>(&name, REPLACE, Some("test")).await?;
    }
    for name in running_members(world, "flaky", 3).await? {
        cloud.report(&name, "Ready", "False").await?;
    }
    running_members(world, "halted", 1).await?;
    world.create_class("next", json!({})).await?;
    world.roll_to_class("halted", "next").await?;
    let is_canary = |it: &Machine| it.spec.class.name == "next" && is_in_service(it);
    let canary = world.wait_for_any("a canary runs", is_canary).await?.name_any();
    cloud.report(&canary, "Ready", "False").await
}

#[tokio::test]
async fn real_trouble_sets_off_each_alert_and_each_query_of_the_dashboard_has_data() -> Result<()> {
    let mut world = World::builder().without_controllers().start().await?;
    let flags = json!({"machine-safety-apiserver-statuscheck-period": "1s",
        "machine-safety-apiserver-statuscheck-timeout": "1s",
        // The Lease must outlast the API server.
        "leader-elect-lease-duration": "1h", "leader-elect-renew-deadline": "30m"});
    let mut release =
        Release::start(&world, json!({"machineController": {"flags": flags}})).await?;
    let prometheus = Prometheus::start(&world, &release).await?;
    prometheus.wait_for_series(&world, "count(up == 1) == 2").await?;
    prometheus.wait_for_series(&world, "mcm_machine_items_total and on () absent(ALERTS)").await?;

    // Each new class is searched at once.
    world.cloud().plant_orphan("stray").await?;
    make_trouble(&world).await?;

    let dashboard = read("dashboard.json")?;
    let queries = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let queries: Vec<_> = queries.map(|it| it["expr"].as_str().unwrap()).collect();
    assert!(!queries.is_empty());
    for query in queries {
        let query = query.replace("$namespace", NAMESPACE).replace("$__rate_interval", "1m");
        prometheus.wait_for_series(&world, &query).await?;
    }
    let variable = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let series =
        variable.strip_prefix("label_values(").and_then(|it| it.strip_suffix(", namespace)"));
    prometheus.wait_for_series(&world, series.unwrap()).await?;

    let names = r#"mcm_cloud_api_driver_error_code_info{error_code="7", code="PermissionDenied"}"#;
    prometheus.wait_for_series(&world, names).await?;

    // Most alerts are still pending when this ends. promtool's tests cover their waits.
    let was_raised = |name: &str| {
        format!(r#"count_over_time(ALERTS{{alertname="{name}", namespace="{NAMESPACE}"}}[1h])"#)
    };
    // More pools make the unhealthy machines a smaller share. And a suspension stops the collection
    // of orphans, which the dashboard had to show first.
    prometheus.wait_for_series(&world, &was_raised("ManyMachinesUnhealthy")).await?;
    disturb_plans(&world).await?;

    let last = [
        "MachineControllerFrozen",
        "MachineControllerHasNoLeader",
        "MachineControllerCannotUseCluster",
    ];
    for alert in alerts()? {
        let name = alert["alert"].as_str().unwrap();
        if !last.contains(&name) {
            prometheus.wait_for_series(&world, &was_raised(name)).await?;
        }
    }
    release.pods.retain(|pod| pod.controller == Binary::Machine);
    let leaderless = format!(r#"ALERTS{{alertname="{}", job="{}"}}"#, last[1], Binary::Set);
    prometheus.wait_for_series(&world, &leaderless).await?;
    world.stop_target_api_server();
    prometheus.wait_for_series(&world, &was_raised(last[0])).await?;
    prometheus.wait_for_series(&world, &was_raised(last[2])).await?;
    release.stop().await?;
    world.finish()
}
