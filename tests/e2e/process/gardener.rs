//! The command lines with which Gardener starts the two containers.

use mcm_e2e::gardener;

use super::*;

/// Whether a line starts like `I0102 15:04:05.000000   123 file.rs:45] `.
fn has_klog_header(line: &str) -> bool {
    let shape = line.replace(|c: char| c.is_ascii_digit(), "0");
    let words: Vec<_> = shape.split_whitespace().collect();
    matches!(words[..], ["I0000" | "W0000" | "E0000", "00:00:00.000000", pid, source, ..]
        if pid.parse::<u32>().is_ok() && source.contains(".rs:0") && source.ends_with("0]"))
}

#[tokio::test]
async fn gardeners_argument_lists_run_a_deployment() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    let dir = world.control().dir();
    let mut running = Vec::new();
    for controller in [Binary::Set, Binary::Machine] {
        let (port, mut command) = (Port::reserve()?, bare_command(controller, dir)?);
        let kubeconfig = |user| world.control().kubeconfig(user).display().to_string();
        command
            .env("MCM_PROVIDER_ENDPOINT", world.cloud().endpoint().to_string())
            .args(gardener::arguments(controller))
            .args(["--address=127.0.0.1", &format!("--port={port}")])
            .arg(format!("--control-kubeconfig={}", kubeconfig(User::Control)))
            .arg(format!("--target-kubeconfig={}", kubeconfig(User::Target)));
        let log = dir.join(format!("{controller}-gardener.log"));
        running.push((ChildProcess::spawn(&mut command, log)?, port));
    }

    world.run_pool("pool", 2, json!({})).await?;
    let set = world.wait_for_count::<MachineSet>(1).await?[0].name_any();
    for (name, reason, component) in [
        (set.as_str(), "SuccessfulCreate", "machineset-controller"),
        ("pool", "ScalingMachineSet", "machine-controller-manager"),
        ("machine-controller-manager", "LeaderElection", "machine-controller-manager"),
        ("machine-controller", "LeaderElection", "machine-controller"),
    ] {
        let source = world.wait_for_event(name, reason).await?.source;
        assert_eq!(source.and_then(|source| source.component).as_deref(), Some(component));
    }

    for ((mut process, _port), action) in
        running.into_iter().zip(["create Machine", "CreateMachine"])
    {
        assert_eq!(process.terminate().await?.code(), Some(0));
        let log = process.log()?;
        assert!(log.contains(action) && log.lines().all(has_klog_header), "{log}");
    }
    let requests = world.audit_log()?;
    assert!(!requests.is_empty());
    for entry in requests {
        let program = entry.user_agent.split('/').next().unwrap_or_default();
        assert!(matches!(program, "machine-controller" | "machineset-controller"), "{entry:?}");
    }
    world.finish()
}
