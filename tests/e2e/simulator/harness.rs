use super::*;

/// Runs a shell script in place of the set controller.
fn spawn_stand_in(world: &World, script: &str) -> Result<Replica> {
    let folder = world.control().dir().to_owned();
    let program = folder.join(Binary::Set.to_string());
    // Written by another process: a descriptor of ours could leak into a fork and block the start.
    let install = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
    let mut shell = std::process::Command::new("/bin/sh");
    ensure!(shell.args(["-c", install]).arg(program).arg(script).status()?.success());
    world.set_program_folder(Binary::Set, Some(folder));
    world.spawn_controller(Binary::Set)
}

/// The failure of `finish`, without the logs that it leaves behind.
fn finish_error(world: World) -> Result<String> {
    let folder = world.control().dir().to_owned();
    let finish_error = world.finish().unwrap_err().to_string();
    std::fs::remove_dir_all(folder)?;
    Ok(finish_error)
}

#[tokio::test]
async fn a_failed_wait_describes_the_world_and_a_refusal_fails_the_test() -> Result<()> {
    let world = World::builder().no_target().without_controllers().start().await?;
    world.create_deployment("pool", 2, json!({"spec": {"paused": true}})).await?;
    world.create_set("set", 3, json!({})).await?;
    let machine = world.create_machine("stuck", json!({"spec": {"healthTimeout": "1s"}})).await?;
    assert_eq!(machine.spec.class.name, CLASS);
    world.patch_status::<Machine>("stuck", json!({"currentStatus": {"phase": "Pending"}})).await?;

    let timed_out = world.eventually_within(BRIEFLY, "pigs fly", async || Ok(false)).await;
    let report = timed_out.unwrap_err().to_string();
    for part in ["pigs fly", "pool: wants 2", "set: wants 3", "stuck: Pending"] {
        assert!(report.contains(part), "{report}");
    }
    let exists = async || Ok(world.find::<Machine>("stuck").await?);
    let broken = world.during(world.delete::<Machine>("stuck"), "it exists", exists).await;
    assert!(broken.unwrap_err().to_string().starts_with("it stopped being true that it exists"));

    let nodes = Api::<Node>::all(world.control().client_as(User::Control)?);
    assert!(nodes.get("a").await.is_err());
    let audited = async || Ok(world.audit_log()?.iter().any(|entry| entry.code == 403));
    world.eventually("the refusal is audited", audited).await?;
    assert!(finish_error(world)?.contains("get /api/v1/nodes/a"));
    Ok(())
}

#[tokio::test]
async fn a_controller_that_dies_or_panics_fails_the_test() -> Result<()> {
    let builder = World::builder().flag(Binary::Set, "--v=5");
    let world = builder.without_crds().without_controllers().start().await?;

    let replica = spawn_stand_in(&world, r#"echo "$@"; echo "panicked at here"; exit 3"#)?;
    let death = world.eventually("pigs fly", async || Ok(false)).await.unwrap_err();
    assert!(format!("{death:#}").contains("machineset-controller ended with"), "{death:#}");
    assert_eq!(replica.wait_for_exit().await?.code(), Some(3));
    let flags = replica.log()?;
    assert!(flags.contains("--v=5") && !flags.contains("--v=3"));

    let replica = spawn_stand_in(&world, "exec sleep 600")?;
    assert!(!world.stop(Binary::Set).await?.success());
    replica.kill()?;
    assert!(finish_error(world)?.contains("shows a panic"));
    Ok(())
}

#[tokio::test]
async fn replicas_are_started_scraped_and_killed() -> Result<()> {
    let world = World::builder().without_crds().without_controllers().start().await?;
    // The cloud is the HTTP server at hand. It answers both paths with 404.
    let cloud = std::env::current_exe()?.with_file_name("../mcm-sim");
    let find_port = "for flag; do case $flag in --port=*) port=${flag#*=};; esac; done";
    let script = format!("{find_port}; exec {cloud:?} --listen http://127.0.0.1:$port");
    let first = spawn_stand_in(&world, &script)?;
    let second = world.start_controller(Binary::Set).await?;
    assert_eq!(second.healthz().await?, 404);
    assert!(second.metrics().await.unwrap_err().to_string().contains("answers 404"));

    let third = world.restart(Binary::Set).await?;
    assert!(first.healthz().await.is_err() && second.healthz().await.is_err());
    assert_eq!(world.replica(Binary::Set)?.id(), third.id());
    world.finish()
}
