//! `replace --surge`, `suspend`, `unsuspend`, and the end of a halt by `rollout resume`.

use keys::annotation::{MAX_AGE, ROLLOUT_CANARY, ROLLOUT_SOAK, SUSPEND_UNTIL};

use super::explain::{explained, paste};
use super::*;

#[tokio::test]
async fn a_replacement_with_surge_keeps_the_machine_until_its_stand_in_runs() -> Result<()> {
    let world = World::start().await?;
    let name = &world.roll_out(POOL, 1, json!({})).await?[0];
    let (replace, vm) =
        (format!("replace --surge {name} --reason=fan"), vm_of(&world, name).await?);
    let declined = answering(&world, &replace, "n\n").await?;
    declined.assert_fails_with("once a stand-in is available");
    declined.assert_fails_with(&vm);

    world.cloud().inject(Fault::error(Rpc::Create, Code::Unavailable, "try later")).await?;
    assert_has(&stdout_of(&world, &format!("{replace} -y")).await?, &["a stand-in comes first"]);
    let is_retrying = |it: &Machine| *it.phase() == Phase::CrashLoopBackOff;
    let stand_in = world.wait_for_any("the stand-in is refused", is_retrying).await?.name_any();
    let answer = explained(&world, name, "Replacing").await?;
    assert_has(&answer.to_string(), &["fan", &stand_in, "try later"]);
    assert_has(&stdout_of(&world, "status").await?, &[&format!("the stand-in for {name}")]);
    let second = format!("replace --surge {stand_in} -y");
    mcm(&world, &second).await?.assert_fails_with("is the stand-in for");
    assert!(world.is_untouched::<Machine>(name).await?);

    world.cloud().clear_faults().await?;
    world.wait_until_gone::<Machine>(name).await?;
    assert_eq!(world.members(POOL).await?, [stand_in]);
    world.finish()
}

#[tokio::test]
async fn the_emergency_stop_works_without_the_set_controller() -> Result<()> {
    let world = World::builder().proxy(Binary::Set).start().await?;
    mcm(&world, "suspend --all").await?.assert_fails_with("no deployment or set");
    let name = &world.roll_out(POOL, 1, json!({})).await?[0];
    world.roll_out("other", 1, json!({})).await?;
    world.stop(Binary::Set).await?;

    // A pool whose writes keep failing keeps no other from being suspended.
    let proxy = world.proxy(Binary::Set)?;
    let proxied = world.control().kubeconfig_via(User::Admin, &proxy.url())?;
    let all = format!("suspend --all --for=2h --kubeconfig={}", proxied.display());
    proxy.fail(Requests::matching("PATCH", "machinedeployments/other").times(7), 409);
    let partly = mcm(&world, &all).await?;
    partly.assert_fails_with("machinedeployment/other is incomplete");
    assert_has(&partly.out, &["machinedeployment/pool suspended until 2"]);
    assert_has(&stdout_of(&world, &all).await?, &["machinedeployment/other suspended until 2"]);

    assert_has(&stdout_of(&world, "suspend pool").await?, &["until it is unsuspended"]);
    assert_has(&stdout_of(&world, "suspend pool --for=1m").await?, &["for longer already"]);
    world.let_controllers_work(MOMENT).await?;
    let replaced = mcm(&world, &format!("replace {name} -y")).await?.succeeded()?;
    assert_has(&replaced.err, &["is suspended", "before its successor exists"]);
    world.wait_for_event(name, "Suspended").await?;
    assert_eq!(data(&world, &format!("explain {name}")).await?["reason"], "Suspended");
    assert_has(&stdout_of(&world, "status").await?, &["suspend-until=forever (annotation)"]);

    mcm(&world, "unsuspend --all").await?.assert_fails_with(&vm_of(&world, name).await?);
    assert_eq!(world.cloud().totals().await?.deleted, 0);
    let lifted = answering(&world, "unsuspend --all", "y\n").await?.succeeded()?;
    assert_eq!(
        lifted.out,
        "machinedeployment/other unsuspended\nmachinedeployment/pool unsuspended\n"
    );
    world.wait_until_gone::<Machine>(name).await?;
    let sets = world.list::<MachineSet>().await?;
    assert!(sets.iter().all(|set| !set.annotations().contains_key(SUSPEND_UNTIL)));
    world.finish()
}

#[tokio::test]
async fn a_halt_fails_rollout_status_and_ends_with_resume() -> Result<()> {
    let world = World::start().await?;
    let settings = json!({ROLLOUT_CANARY: "1", ROLLOUT_SOAK: "1h", MAX_AGE: "soon"});
    let old = world.roll_out(POOL, 2, json!({"metadata": {"annotations": settings}})).await?;
    world.create_class("next", json!({})).await?;
    world.roll_to_class(POOL, "next").await?;
    let (following, mut progress) = start(&world, "rollout status pool")?;
    read_until(&mut progress, "the canaries must keep running until").await?;
    let parts =
        ["Soaking", "The soak ends in", "rollout-soak=1h (annotation)", "no age limit applies"];
    assert_has(&stdout_of(&world, "explain pool").await?, &parts);

    let canary = world.members(POOL).await?.into_iter().find(|name| !old.contains(name)).unwrap();
    world.cloud().report(&canary, "Ready", "False").await?;
    finish(following, "").await?.assert_fails_with("the rollout is halted");
    let answer = explained(&world, POOL, "RolloutHalted").await?;
    let asked = paste(&world, &answer, "rollout resume").await.unwrap_err().to_string();
    assert_has(&asked, &[&vm_of(&world, &old[0]).await?, "a script must give --yes"]);

    world.cloud().report(&canary, "Ready", "True").await?;
    assert_has(&stdout_of(&world, "rollout resume pool -y").await?, &["no longer halted"]);
    world.annotate::<MachineDeployment>(POOL, ROLLOUT_SOAK, Some("1s")).await?;
    stdout_of(&world, "rollout status pool").await?;
    assert_eq!(world.vm_classes().await?, ["next"; 2]);
    world.finish()
}
