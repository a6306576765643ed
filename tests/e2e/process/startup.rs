//! Starts that cannot succeed, and how they are explained.

use std::net::TcpListener;

use k8s_openapi::api::rbac::v1::ClusterRole;

use super::*;

#[tokio::test]
async fn a_wrong_flag_or_kubeconfig_is_named_in_one_line() -> Result<()> {
    let home = tempfile::tempdir()?;
    std::fs::write(home.path().join("token"), "s3cret")?;
    let (port, occupant) = (Port::reserve()?, TcpListener::bind("127.0.0.1:0")?);
    let occupied = format!("--port={}", occupant.local_addr()?.port());

    for controller in Binary::BOTH {
        let run = |flags: &[&str]| {
            let mut command = bare_command(controller, home.path())?;
            command.current_dir(home.path());
            if controller == Binary::Machine {
                command.arg("--provider-endpoint=unix:///absent.sock");
            }
            command.args(["--address=127.0.0.1", &format!("--port={port}")]).args(flags);
            anyhow::Ok(command.output()?)
        };
        for (flags, causes) in [
            (&["--namespce=a"][..], &["--namespce", "--namespace"][..]),
            (&["--min-resync-period=1"], &["--min-resync-period", "not a duration"]),
            (&["--port=0", "--kube-api-qps=0"], &["--port must", "--kube-api-qps must"]),
            (&["--target-kubeconfig=lost"], &["kubeconfig lost: No such file"]),
            (&["--target-kubeconfig=token"], &["kubeconfig token: line 1"]),
            (&["--target-kubeconfig=lost", "--log-format=json"], &[r#""message":"cannot use"#]),
            (&["--control-kubeconfig=inClusterConfig"], &["in-cluster service account"]),
            (&[], &[".kube/config: No such file"]),
            (&[&occupied], &["cannot listen on 127.0.0.1"]),
        ] {
            let output = run(flags)?;
            let log = String::from_utf8(output.stderr)?;
            let lines: Vec<_> = log.lines().filter(|it| !it.contains("serves health")).collect();
            assert_eq!((output.status.code(), lines.len()), (Some(1), 1), "{flags:?}: {log}");
            assert!(causes.iter().all(|cause| lines[0].contains(cause)), "{flags:?}: {log}");
            assert!(!log.contains("s3cret"), "{log}");
        }
        let mut command = bare_command(controller, home.path())?;
        let output = command.env("MCM_DRY_RNU", "true").arg("--address=127.0.0.1").output()?;
        let want = "error: the variable MCM_DRY_RNU is unknown; did you mean MCM_DRY_RUN?\n";
        assert_eq!((output.status.code(), &*String::from_utf8(output.stderr)?), (Some(1), want));

        let version = run(&["--version"])?;
        assert!(version.status.success());
        let want = format!("{controller} {}\n", env!("CARGO_PKG_VERSION"));
        assert_eq!(String::from_utf8(version.stdout)?, want);
    }
    Ok(())
}

#[tokio::test]
async fn the_cluster_of_kubeconfig_is_waited_for_until_a_signal_comes() -> Result<()> {
    let (home, port, closed) = (tempfile::tempdir()?, Port::reserve()?, Port::reserve()?);
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "k"}}],
        "clusters": [{"name": "k", "cluster": {"server": format!("http://127.0.0.1:{closed}")}}],
    });
    std::fs::write(home.path().join("config"), kubeconfig.to_string())?;

    for (elects, awaited) in [(true, "get leases"), (false, "list machinesets")] {
        let mut command = bare_command(Binary::Set, home.path())?;
        command.current_dir(home.path()).env("KUBECONFIG", "absent:config");
        command.args(["--address=127.0.0.1", &format!("--port={port}")]);
        command.arg(format!("--leader-elect={elects}"));
        let log = home.path().join(format!("{elects}.log"));
        let mut process = ChildProcess::spawn(&mut command, &log)?;
        let complains = || std::fs::read_to_string(&log).is_ok_and(|log| log.contains(awaited));
        process.wait_until_ready(|| async { complains() }).await?;
        assert_eq!(process.terminate().await?.code(), Some(0), "{}", process.log_tail());
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_crd_ends_the_start_and_a_missing_permission_is_waited_for() -> Result<()> {
    let world = World::builder().without_crds().without_controllers().start().await?;
    let fails_with = async |controller, causes: &[&str]| {
        let replica = world.spawn_controller(controller)?;
        let code = replica.wait_for_exit().await?.code();
        let log = replica.log()?;
        let errors: Vec<_> = log.lines().filter(|line| line.starts_with('E')).collect();
        assert_eq!((code, errors.len()), (Some(1), 1), "{log}");
        assert!(causes.iter().all(|cause| errors[0].contains(cause)), "{log}");
        anyhow::Ok(())
    };
    let missing = ["the CRD machine", ".machine.sapcloud.io is not installed", "control cluster"];
    tokio::try_join!(fails_with(Binary::Machine, &missing), fails_with(Binary::Set, &missing))?;

    world.control().install_crds().await?;
    let roles = Api::<ClusterRole>::all(world.target().client());
    let name = format!("machine-controller-manager:{}", User::Target.name());
    let mut role = roles.get(&name).await?;
    let rules = role.rules.clone();
    for rule in role.rules.iter_mut().flatten() {
        if rule.resources.iter().flatten().any(|resource| resource == "nodes") {
            rule.verbs.retain(|verb| verb != "watch");
        }
    }
    roles.replace(&name, &Default::default(), &role).await?;
    let (client, watch) = (world.target().client(), json!({"verb": "watch", "resource": "nodes"}));
    let is_revoked = async || Ok(!is_allowed(&client, User::Target.name(), &watch).await?);
    world.eventually("the changed role is in force", is_revoked).await?;
    let replica = world.start_controller(Binary::Machine).await?;
    world.wait_for_log(&replica, "cannot watch nodes in the target cluster").await?;
    let watches_of_nodes = || {
        let requests = world.audit_log()?.into_iter();
        anyhow::Ok(requests.filter(|it| it.verb == "watch" && it.resource == "nodes").count())
    };
    let before = watches_of_nodes()?;
    world.eventually("it keeps trying", async || Ok(watches_of_nodes()? >= before + 4)).await?;

    roles.patch(&name, &Default::default(), &Patch::Merge(json!({"rules": rules}))).await?;
    world.wait_until_ready(&replica).await?;
    assert_eq!(replica.log()?.matches("forbidden").count(), 1);
    world.finish_despite_refusals()
}
