//! What a user of kubectl expects of any command.

use super::*;

/// Printed raw, this would clear the screen, set the title, and reverse the rest of the line.
const ESCAPES: &str = "\x1b[2J\x1b]0;title\x07\u{9b}31m\r\u{202e}";

#[tokio::test]
async fn output_errors_colours_and_completion_are_like_kubectls() -> Result<()> {
    // Without a Lease there are no published settings, which gives the output a note to carry.
    let builder = World::builder().flag(Binary::Machine, "--leader-elect=false");
    let mut world = builder.start().await?;
    let empty = mcm(&world, "status").await?.succeeded()?;
    assert_eq!((&*empty.out, &*empty.err), ("", "No machines found in shoot--test namespace.\n"));
    let name = &world.roll_out("workers", 1, json!({})).await?[0];

    let yaml: Value = serde_saphyr::from_str(&stdout_of(&world, "status -o yaml").await?)?;
    assert_eq!(yaml, data(&world, "status").await?);
    assert_eq!(yaml["items"][0]["children"][0]["children"][0]["name"], json!(name));
    assert_has(&yaml["notes"].to_string(), &["Default flags are assumed for machine-controller"]);

    for line in ["explain wrokers", "status worker", "rollout pause wrkers"] {
        mcm(&world, line).await?.assert_fails_with("did you mean \"workers\"?");
    }
    mcm(&world, &format!("replace {} --yes", &name[1..])).await?.assert_fails_with(name);
    mcm(&world, "statsu").await?.assert_fails_with("'status'");
    mcm(&world, "replace mcd/workers").await?.assert_fails_with("it must be a Machine");
    mcm(&world, "status --context=typo").await?.assert_fails_with("no context \"typo\"");
    mcm(&world, "status --target-context=typo").await?.assert_fails_with("no context \"typo\"");
    assert_has(&stdout_of(&world, "--help").await?, &["Usage: kubectl mcm"]);

    let coloured = run(plugin(&world, "status")?.env("CLICOLOR_FORCE", "1")).await?;
    assert_has(&coloured.out, &["\x1b[32mRunning"]);
    let plain =
        run(plugin(&world, "status")?.envs([("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")])).await?;
    assert!(plain.out.contains("Running") && !plain.out.contains('\x1b'), "{plain:?}");

    let error = Fault::error(Rpc::Create, Code::Internal, &format!("before{ESCAPES}after"));
    world.cloud().inject(error.machine("noisy")).await?;
    world.bring_machine_to("noisy", Phase::CrashLoopBackOff).await?;
    for line in ["status", "explain noisy", "status -o json", "explain noisy -o yaml"] {
        let out = run(plugin(&world, line)?.env("CLICOLOR_FORCE", "1")).await?.succeeded()?.out;
        let quoted = out.split_once("before").and_then(|(_, rest)| rest.split_once("after"));
        assert!(quoted.unwrap().0.chars().all(|c| c.is_ascii_graphic()), "{line}: {out:?}");
    }

    let link = world.control().dir().join("kubectl_complete-mcm");
    std::os::unix::fs::symlink(own_program("kubectl-mcm")?, link)?;
    for (typed, want) in [
        ("ro", "rollout"),
        ("rollout undo --to", "--to-revision"),
        ("uns", "unsuspend"),
        ("replace --su", "--surge"),
        (&format!("suspend -n {NAMESPACE} w"), "workers"),
        (&format!("-n {NAMESPACE} rollout status w"), "workers"),
        (&format!("replace --namespace={NAMESPACE} w"), name),
    ] {
        let offered = run(&mut kubectl(&world, &format!("__complete mcm {typed}"))?).await?;
        assert_eq!(offered.out, format!("{want}\n:4\n"), "{typed}");
    }

    // A watch says when it has lost the API server, and goes on afterwards.
    let (mut watcher, mut watched) = start(&world, "status --watch")?;
    read_until(&mut watched, name).await?;
    world.stop_target_api_server();
    let mut notes = BufReader::new(watcher.stderr.take().unwrap());
    read_until(&mut notes, "This may be out of date").await?;
    mcm(&world, "status").await?.assert_fails_with("cannot list machinedeployments");
    world.restart_target_api_server().await?;
    world.create_machine("latecomer", json!({})).await?;
    read_until(&mut watched, "machine/latecomer").await?;
    world.finish()
}
