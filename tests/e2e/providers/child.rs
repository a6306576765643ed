//! `--provider-command`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcm_e2e::prelude::*;
use mcm_sim::cloud::CloudClient;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

/// Records its arguments, each start and each SIGTERM, serves from a child of its own, and ends only by crashing.
const SCRIPT: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
trap 'echo >> terminated' TERM
"CLOUD" --listen "$MCM_PROVIDER_ENDPOINT" &
printf '%s\n' "$@" > arguments
echo "$MCM_PROVIDER_ENDPOINT" >> starts
until [ -e crash ]; do sleep 0.05; done
rm crash
exit 3
"#;

fn write_script(folder: &Path) -> Result<PathBuf> {
    let script = folder.join("provider");
    fs::write(&script, SCRIPT.replace("CLOUD", &own_program("mcm-sim")?.to_string_lossy()))?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700))?;
    Ok(script)
}

/// One start of the script. The connection closes when its child ends.
struct Provider {
    socket: PathBuf,
    connection: UnixStream,
}

impl Provider {
    async fn of_start(number: usize, world: &World, folder: &Path) -> Result<Self> {
        let answers = async || {
            let starts = fs::read_to_string(folder.join("starts"))?;
            let endpoint = starts.lines().nth(number).context("it has not been started")?;
            CloudClient::new(endpoint.parse()?).totals().await?;
            let socket = PathBuf::from(endpoint.trim_start_matches("unix://"));
            Ok(Some(Self { connection: UnixStream::connect(&socket).await?, socket }))
        };
        world.eventually("the provider answers", answers).await
    }

    fn folder(&self) -> &Path {
        self.socket.parent().unwrap()
    }

    async fn wait_for_end(&mut self, world: &World) -> Result<()> {
        let has_ended = async || Ok(!matches!(self.connection.read(&mut [0]).await, Ok(1)));
        world.eventually("the provider has ended", has_ended).await
    }
}

#[tokio::test]
async fn a_provider_is_restarted_and_never_outlives_the_controller() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, script) = (folder.path(), write_script(folder.path())?);
    let flag = format!("--provider-command={}", script.display());
    let world = World::without_sets().no_target().flag(Binary::Machine, &flag).start().await?;

    let mut first = Provider::of_start(0, &world, folder).await?;
    assert_eq!(fs::metadata(first.folder())?.permissions().mode() & 0o777, 0o700);
    fs::write(folder.join("crash"), "")?;
    first.wait_for_end(&world).await?;

    let mut second = Provider::of_start(1, &world, folder).await?;
    let log = world.replica(Binary::Machine)?.log()?;
    assert!(log.contains("the provider ended with exit status: 3"), "{log}");
    world.bring_machine_to("one", Phase::Available).await?;
    assert!(world.stop(Binary::Machine).await?.success());
    assert!(folder.join("terminated").exists() && !second.folder().exists());
    second.wait_for_end(&world).await?;

    world.start_controller(Binary::Machine).await?;
    let mut third = Provider::of_start(2, &world, folder).await?;
    world.kill(Binary::Machine)?;
    third.wait_for_end(&world).await?;
    world.eventually("its folder is removed", async || Ok(!third.folder().exists())).await?;

    for (program, cause) in [("absent", "No such file"), ("starts", "Permission denied")] {
        let program = folder.join(program).display().to_string();
        world.set_flag(Binary::Machine, &format!("--provider-command={program}"));
        let replica = world.spawn_controller(Binary::Machine)?;
        assert_eq!(replica.wait_for_exit().await?.code(), Some(1));
        let log = replica.log()?;
        assert!(log.contains(&format!("cannot start the provider {program}: {cause}")), "{log}");
    }
    world.finish()
}

#[tokio::test]
async fn an_image_sets_flags_and_its_child_gets_unknown_ones_without_a_temporary_folder()
-> Result<()> {
    let world = World::builder().no_target().without_controllers().start().await?;
    let (folder, port) = (world.control().dir(), Port::reserve()?);
    let mut command = Command::new(own_program("machine-controller")?);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("TMPDIR", folder.join("absent"))
        .env("MCM_PROVIDER_COMMAND", write_script(folder)?)
        .env("MCM_PROVIDER_ARG", "--v=2\n--note=two words\n")
        .env("MCM_CONTROL_KUBECONFIG", world.control().kubeconfig(User::Control))
        .envs([("MCM_TARGET_KUBECONFIG", "none"), ("MCM_NAMESPACE", "overridden")])
        .envs([("MCM_LEADER_ELECT", "false"), ("MCM_SAFETY_UP", "1")])
        .envs([("MCM_PORT", "tcp://127.0.0.1:1"), ("MCM_AUTOSCALER_PORT", "tcp://127.0.0.1:1")])
        .args(["--metal-key=s3cret", "--address=127.0.0.1", &format!("--port={port}")])
        .args(["--node-name-policy", "BMCName", "--namespace", NAMESPACE]);
    let mut controller = ChildProcess::spawn(&mut command, folder.join("controller.log"))?;

    let provider = Provider::of_start(0, &world, folder).await?;
    assert_eq!(provider.folder().parent(), Some(Path::new("/dev/shm")));
    assert_eq!(fs::metadata(provider.folder())?.permissions().mode() & 0o777, 0o700);
    let want = "--v=2\n--note=two words\n--metal-key=s3cret\n--node-name-policy\nBMCName\n";
    assert_eq!(fs::read_to_string(folder.join("arguments"))?, want);
    world.bring_machine_to("one", Phase::Available).await?;
    assert!(world.find::<Lease>("machine-controller").await?.is_none());

    assert!(controller.terminate().await?.success() && !provider.folder().exists());
    let log = controller.log()?;
    for text in ["MCM_LEADER_ELECT", "MCM_SAFETY_UP is ignored", "--metal-key --node-name-policy"] {
        assert!(log.contains(text), "{text}: {log}");
    }
    assert!(!log.contains("s3cret") && !log.contains("_PORT"), "{log}");
    world.finish()
}

#[test]
fn exactly_one_of_the_two_flags_is_needed() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let endpoint = format!("--provider-endpoint=unix://{}/none.sock", folder.path().display());
    let both_variables =
        [("MCM_PROVIDER_COMMAND", "./none"), ("MCM_PROVIDER_ENDPOINT", "unix:///none.sock")];
    for (flags, variables, cause) in [
        (&[][..], &[][..], "required"),
        (&[&endpoint, "--provider-command=./none"], &[], "cannot be used with"),
        (&[], &both_variables, "comes from MCM_PROVIDER_COMMAND"),
    ] {
        let mut command = Command::new(own_program("machine-controller")?);
        command
            .env_clear()
            .envs(variables.iter().copied())
            .env("HOME", folder.path())
            .current_dir(&folder);
        let output = command.arg("--address=127.0.0.1").args(flags).output()?;
        let text = String::from_utf8(output.stderr)?;
        assert_eq!(output.status.code(), Some(1), "{text}");
        let words = ["--provider-endpoint", "--provider-command", cause];
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
    Ok(())
}
