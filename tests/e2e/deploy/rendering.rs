//! What the chart makes of its values, without a cluster.

use std::fs;

use mcm_e2e::prelude::*;

use super::helm::{self, chart};

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|it| it["kind"] == kind).collect()
}

fn with_monitoring() -> Value {
    let on = json!({"enabled": true, "labels": {"release": "prometheus"}});
    json!({
        "autoscaler": {"enabled": true, "tlsSecret": "tls", "address": "::"},
        "machines": {"namespace": "other"},
        "monitoring": {"serviceMonitor": on, "alerts": on, "dashboard": on},
    })
}

#[test]
fn the_chart_passes_lint_and_has_the_version_of_the_programs() -> Result<()> {
    for values in [json!({}), json!({"layout": "targetCluster"}), with_monitoring()] {
        helm::run(NAMESPACE, &["lint", "--strict"], &values)?;
    }
    let chart: Value = serde_saphyr::from_str(&fs::read_to_string(chart().join("Chart.yaml"))?)?;
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    Ok(())
}

#[test]
fn the_historys_secret_is_made_where_the_machine_controller_writes_it() -> Result<()> {
    for (values, want) in [
        (json!({}), Some(NAMESPACE)),
        (json!({"machines": {"namespace": "other"}}), Some("other")),
        (json!({"layout": "targetCluster"}), None),
        (json!({"dryRun": true}), None),
    ] {
        let objects = helm::render(&values)?;
        let secret = objects.iter().find(|it| it["metadata"]["name"] == "machine-history");
        assert_eq!(secret.and_then(|it| it["metadata"]["namespace"].as_str()), want, "{values}");
    }
    Ok(())
}

#[test]
fn a_mistake_in_the_values_is_named() {
    let machines = |values: Value| json!({"machineController": values});
    let provider = |values: Value| machines(json!({"provider": values}));
    let named = json!({"deploymentName": "machine-controller-manager"});
    for (values, cause) in [
        (json!({"dryrun": true}), "dryrun"),
        (json!({"dryRun": "false"}), "dryRun"),
        (json!({"layout": "two"}), "layout"),
        (json!({"layout": "controlCluster"}), "targetKubeconfigSecret is required"),
        (json!({"pods": {"user": 0}}), "user"),
        (json!({"autoscaler": {"enabled": true}}), "autoscaler.tlsSecret is required"),
        (json!({"autoscaler": {"enabled": true, "tlsSecret": "a"}, "dryRun": true}), "dryRun"),
        (machines(json!({"image": ""})), "machineController.image is required"),
        (machines(json!({"targetKubeconfigSecret": "a"})), "needs layout=controlCluster"),
        (machines(json!({"flags": {"leader-elect": false}})), "leader-elect"),
        (machines(json!({"flags": {"--v": 4}})), "--v"),
        (machines(json!({"provider": {"sidecar": {"args": []}}})), "image"),
        (machines(json!({"provider": {"command": "/a", "sidecar": {"image": "b"}}})), "set one"),
        (machines(json!({"image": "machine-controller-x/machine-controller:1"})), "no provider"),
        (
            machines(json!({"flags": {"machine-drain-timout": "1h"}})),
            "no flag machine-drain-timout",
        ),
        (machines(json!({"flags": {"max-age": "1h"}})), "machine-controller has no flag max-age"),
        (machines(json!({"flags": {"folder": "a"}})), "go into machineController.provider.flags"),
        (provider(json!({"flags": {"leader_elect": false}})), "is the controller's own"),
        (provider(json!({"flags": {"a": 1}, "sidecar": {"image": "b"}})), "sidecar.args"),
        (machines(json!({"flags": {"v": [1, 2]}})), "v takes one value"),
        (json!({"nodeJoin": {"group": "nodes"}}), "group"),
        (json!({"lastingTokens": true}), "needs layout=targetCluster"),
        (json!({"machines": {"terminating": true}}), "needs machines.namespace"),
        (json!({"machines": {"namespace": "other"}, "machineSetController": named}), "beside the"),
    ] {
        let error = format!("{:#}", helm::render(&values).expect_err(&values.to_string()));
        assert!(error.contains(cause), "{values}: {error}");
    }
}

#[test]
fn values_reach_the_pod_as_they_were_written() -> Result<()> {
    let flags = json!({"machine-max-evict-retries": 10_000_000, "kube-api-qps": 0.5,
        "delete-retained-nodes": false, "node-conditions": "", "outage-threshold": "60%",
        "provider-arg": ["--zone=<a>", "--zone=b,c"],
        "bootstrap-token-auth-extra-groups": ["system:bootstrappers:a"]});
    let windows = json!({"maintenance-window": ["0 1 * * 1,2 1h", "0 2 * * * 1h"]});
    let objects = helm::render(&json!({
        "machineController": {"flags": flags, "provider": {"command": "/a: #b"}},
        "machineSetController": {"flags": windows, "deploymentName": "machine-controller-manager"},
        "pods": {"priorityClassName": "high", "labels": {"app.kubernetes.io/component": "other"}},
    }))?;
    let deployment = &of_kind(&objects, "Deployment")[0]["spec"];
    let (labels, pod) =
        (&deployment["template"]["metadata"]["labels"], &deployment["template"]["spec"]);
    let want = json!([
        format!("--namespace={NAMESPACE}"),
        "--port=10259",
        "--provider-command=/a: #b",
        "--bootstrap-token-auth-extra-groups=system:bootstrappers:a,\
         system:bootstrappers:machine-controller-manager",
        "--delete-retained-nodes=false",
        "--kube-api-qps=0.5",
        "--machine-max-evict-retries=10000000",
        "--node-conditions=",
        "--outage-threshold=60%",
        "--provider-arg=--zone=<a>",
        "--provider-arg=--zone=b,c",
        "--v=2",
    ]);
    let sets = of_kind(&objects, "Deployment")[1];
    assert_eq!(sets["metadata"]["name"], "machine-controller-manager");
    let window = &sets["spec"]["template"]["spec"]["containers"][0]["args"][2];
    assert_eq!(window, "--maintenance-window=0 1 * * 1,2 1h;0 2 * * * 1h");
    assert_eq!(pod["containers"][0]["args"], want);
    assert_eq!(pod["priorityClassName"], "high");
    assert_eq!(labels["app.kubernetes.io/component"], "machine-controller", "the selector holds");
    // The child's socket needs a writable folder.
    assert_eq!(pod["containers"][0]["volumeMounts"], json!([{"name": "tmp", "mountPath": "/tmp"}]));
    assert_eq!(pod["volumes"], json!([{"name": "tmp", "emptyDir": {}}]));
    Ok(())
}

#[test]
fn a_built_in_driver_gets_its_own_flags() -> Result<()> {
    let provider = json!({"inImage": true, "flags": {"folder": "/tmp/vms", "zone": ["a", 2]}});
    let values = json!({"image": "files:1", "provider": provider});
    let objects = helm::render(&json!({"machineController": values, "layout": "noTarget"}))?;
    let pod = &of_kind(&objects, "Deployment")[0]["spec"]["template"]["spec"];
    let arguments = pod["containers"][0]["args"].as_array().unwrap();
    assert_eq!(arguments[4..], ["--folder=/tmp/vms", "--v=2", "--zone=a", "--zone=2"]);
    Ok(())
}

#[test]
fn a_provider_that_outlives_its_controller_has_no_second_beside_it() -> Result<()> {
    let sidecar = json!({"sidecar": {"image": "cloud"}});
    let endpoint = json!([{"name": "MCM_PROVIDER_ENDPOINT", "value": "unix:///host/a.sock"}]);
    for (values, replicas) in [
        (json!({"provider": sidecar}), 1),
        (json!({"provider": sidecar, "replicas": 3}), 1),
        (json!({"provider": sidecar, "replicas": 0}), 0),
        (json!({"env": endpoint}), 1),
        (json!({"provider": {"command": "/provider"}}), 2),
    ] {
        let objects = helm::render(&json!({"machineController": values}))?;
        let [machines, sets] = [0, 1].map(|index| &of_kind(&objects, "Deployment")[index]["spec"]);
        assert_eq!([&machines["replicas"], &sets["replicas"]], [replicas, 2], "{values}");
        let has_no_surge = machines["strategy"]["rollingUpdate"]["maxSurge"] == 0;
        assert_eq!(has_no_surge, replicas < 2, "{values}");
        assert!(!machines.to_string().contains("--leader-elect"), "{values}");
    }
    Ok(())
}

#[test]
fn the_monitor_names_each_job_after_its_program_and_the_files_arrive_whole() -> Result<()> {
    let objects = helm::render(&with_monitoring())?;
    let monitor = of_kind(&objects, "ServiceMonitor")[0];
    assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
    assert_eq!(monitor["spec"]["endpoints"][0]["relabelings"][0]["replacement"], "other");
    let (monitor, mut jobs) = (&monitor["spec"], Vec::new());
    let has_all = |labels: &Value, wanted: &Value| {
        wanted.as_object().unwrap().iter().all(|(key, value)| labels[key] == *value)
    };
    for service in of_kind(&objects, "Service") {
        let mut pods =
            of_kind(&objects, "Deployment").into_iter().map(|it| &it["spec"]["template"]);
        let pod = pods.find(|it| has_all(&it["metadata"]["labels"], &service["spec"]["selector"]));
        let (container, port) =
            (&pod.unwrap()["spec"]["containers"][0], &service["spec"]["ports"][0]);
        let served = json!({"name": port["targetPort"], "containerPort": port["port"]});
        assert!(container["ports"].as_array().unwrap().contains(&served), "{served}");

        let (labels, choice) =
            (&service["metadata"]["labels"], &monitor["selector"]["matchExpressions"][0]);
        let chosen = &labels[choice["key"].as_str().unwrap()];
        if choice["values"].as_array().unwrap().contains(chosen) {
            assert!(has_all(labels, &monitor["selector"]["matchLabels"]));
            assert_eq!(port["name"], monitor["endpoints"][0]["port"]);
            jobs.push(labels[monitor["jobLabel"].as_str().unwrap()].as_str().unwrap());
        } else {
            let address = json!("--autoscaler-address=[::]:8086");
            assert!(container["args"].as_array().unwrap().contains(&address));
        }
    }
    assert_eq!(jobs, Binary::BOTH.map(|it| it.to_string()));

    let file = |name: &str| fs::read_to_string(chart().join("monitoring").join(name));
    let alerts: Value = serde_saphyr::from_str(&file("alerts.yaml")?)?;
    assert_eq!(of_kind(&objects, "PrometheusRule")[0]["spec"], alerts);
    let dashboard = of_kind(&objects, "ConfigMap")[0]["data"]["machines.json"].as_str().unwrap();
    assert_eq!(dashboard.trim(), file("dashboard.json")?.trim());
    Ok(())
}
