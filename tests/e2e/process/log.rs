//! The lines of the log, and text of others in all that we write.

use mcm_api::text::escape;

use super::*;
use crate::kubectl::stdout_of;

fn json_lines(replica: &Replica) -> Result<Vec<Value>> {
    let log = replica.log()?;
    // The last line may be half written.
    let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).context(line.to_owned())).collect()
}

fn line_with(replica: &Replica, field: &str, value: &str) -> Result<Value> {
    let line = json_lines(replica)?.into_iter().find(|line| line[field] == value);
    line.with_context(|| format!("no line has {field}={value}"))
}

#[tokio::test]
async fn lines_tell_the_start_and_each_vms_life_and_a_dry_run_claims_none() -> Result<()> {
    let json = "--log-format=json";
    let builder = World::builder().quick_orphan_sweeps();
    let world = builder.flag(Binary::Machine, json).flag(Binary::Set, json).start().await?;
    let (machines, sets) = (world.replica(Binary::Machine)?, world.replica(Binary::Set)?);
    world.wait_for_log(&sets, "there is nothing to manage yet").await?;
    let dry_runs = world.start_dry_runs().await?;
    let name = world.run_pool("pool", 1, json!({})).await?.remove(0);
    let machine = world.get::<Machine>(&name).await?;
    world.scale::<MachineDeployment>("pool", 0).await?;
    world.wait_until_gone::<Machine>(&name).await?;
    let orphan = world.cloud().plant_orphan("stray").await?;
    world.wait_for_log(&machines, r#""reason":"Orphan""#).await?;

    let fields = ["level", "stage", "machine", "node", "providerID", "reason"];
    let lives = json_lines(&machines)?.into_iter().filter(|line| line["stage"].is_string());
    let lives: Vec<_> = lives.map(|line| json!(fields.map(|field| &line[field]))).collect();
    let (node, id) = (machine.node_name(), &machine.spec.provider_id);
    let want = [
        json!(["INFO", "created", name, node, id, "NewMachine"]),
        json!(["INFO", "joined", name, node, id, "NodeReady"]),
        json!(["INFO", "drained", name, node, id, "ScaleDown"]),
        json!(["INFO", "deleted", name, node, id, "ScaleDown"]),
        json!(["INFO", "deleted", "stray", "", orphan.provider_id, "Orphan"]),
    ];
    assert_eq!(lives, want);
    for dry_run in &dry_runs {
        assert!(json_lines(dry_run)?.iter().all(|line| line["stage"].is_null()));
    }

    for (replica, field, value) in
        [(&machines, "purpose", "Creation"), (&sets, "reason", "ScaleDown")]
    {
        let line = line_with(replica, field, value)?;
        let object = ["kind", "namespace", "name"].map(|field| &line[field]);
        assert_eq!(object, ["Machine", NAMESPACE, &name], "{line}");
        let start = line_with(replica, "message", "connecting")?;
        assert_eq!(start["namespace"], NAMESPACE);
        for server in ["controlServer", "targetServer"] {
            assert!(
                start[server].as_str().is_some_and(|it| it.starts_with("127.0.0.1:")),
                "{start}"
            );
        }
    }
    let dry_run = dry_runs.iter().find(|it| it.controller == Binary::Machine).context("no run")?;
    let found = line_with(dry_run, "message", "the caches are filled, and work begins")?;
    assert!(found["machineClasses"] == 1 && found["machines"].is_u64(), "{found}");
    world.finish()
}

/// Text that would end a line, forge a field, reverse what follows and clear the terminal.
fn hostile(source: &str) -> String {
    format!("{source}\0\u{202e}\u{200b}\u{2028}\u{9b}\x7f\x1b[2J\"\nE0101 forged] node=\"x\"")
}

#[track_caller]
fn assert_is_plain(what: &str, text: &str) {
    for line in text.split('\n') {
        assert!(escape(line) == line && !line.starts_with("E0101 forged"), "{what}: {line:?}");
    }
}

/// Every string of an object, as `kubectl describe` would print it.
fn strings(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text}\n"),
        Value::Array(items) => items.iter().map(strings).collect(),
        Value::Object(members) => members.values().map(strings).collect(),
        _ => String::new(),
    }
}

#[tokio::test]
async fn text_of_a_node_a_pod_and_a_driver_stays_text_and_fails_no_write() -> Result<()> {
    let builder = World::builder().health_timeout("1s").flag(Binary::Machine, "--v=4");
    let world = builder.flag(Binary::Set, "--log-format=pretty").start().await?;
    let name = world.run_pool("pool", 1, json!({})).await?.remove(0);
    let rule = json!({"metadata": {"annotations": {"machine.sapcloud.io/drain": hostile("pod")}}});
    world.run_pod("web", &name, rule).await?;
    let refusal = Fault::error(Rpc::Delete, Code::PermissionDenied, &hostile("cloud"));
    world.cloud().inject(refusal).await?;
    let mut conditions = json!(world.get::<Node>(&name).await?)["status"]["conditions"].take();
    let list = conditions.as_array_mut().context("no conditions")?;
    list.retain(|condition| condition["type"] != "KernelDeadlock");
    list.push(json!({"type": "KernelDeadlock", "status": "True",
        "reason": hostile("node"), "message": hostile("node").repeat(200)}));
    world.patch_status::<Node>(&name, json!({"conditions": conditions})).await?;

    world.wait_for_warning(&name, "Unhealthy", r"node\u0000\u202e").await?;
    world.wait_for_warning(&name, "InvalidAnnotation", r"pod\").await?;
    world.delete::<Pod>("web").await?;
    world.wait_for_warning(&name, "DeleteFailed", r"cloud\u0000\u202e").await?;
    let is_failed = |it: &MachineDeployment| !it.status_or_empty().failed_machines.is_empty();
    let deployment = world.wait_for("pool", "lists the failure", is_failed).await?;
    let events = json!(world.events(&name).await?);
    let machine = json!(world.get::<Machine>(&name).await?);
    for object in [events, machine, json!(deployment)] {
        assert_is_plain("an object", &strings(&object));
    }
    let has_history = async || Ok(stdout_of(&world, "history").await?.contains(&name));
    for command in ["status", &format!("explain {name}"), "history"] {
        if command == "history" {
            world.cloud().clear_faults().await?;
            world.eventually("the history has the machine", has_history).await?;
        }
        for format in ["", "-o json", "-o yaml"] {
            let output = stdout_of(&world, &format!("{command} {format}")).await?;
            assert!(output.contains(r"u202e"), "{command} {format}: {output}");
            assert_is_plain(command, &output);
        }
    }

    assert_is_plain("the pretty log", &world.replica(Binary::Set)?.log()?);
    let log = world.replica(Binary::Machine)?.log()?;
    assert_is_plain("the log", &log);
    assert!(!log.contains(r#"node="x""#));
    let failure = format!(r#"] VM deletion failed stage="deletionFailed" machine="{name}" node="#);
    assert!(log.lines().any(|line| line.starts_with('W') && line.contains(&failure)));
    world.finish()
}
