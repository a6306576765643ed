//! `status`, `preserve`, `release` and `replace`.

use mcm_api::keys::annotation;

use super::*;

async fn wait_for_preservation(world: &World, name: &str, is_wanted: bool) -> Result<()> {
    let what = format!("has an expiry: {is_wanted}");
    world.wait_for(name, &what, |it| expiry(it).is_some() == is_wanted).await.map(drop)
}

#[tokio::test]
async fn machines_are_kept_and_let_go_with_their_nodes_in_another_cluster() -> Result<()> {
    // Between whole days, so that the time left starts with "3d" however soon it is read.
    let builder = World::builder().flag(Binary::Machine, "--machine-preserve-timeout=84h");
    let world = builder.health_timeout("1ms").separate_target().start().await?;
    let target =
        format!("--target-kubeconfig={}", world.target().kubeconfig(User::Admin).display());
    let names = world.roll_out(POOL, 2, json!({})).await?;
    let (first, second) = (&names[0], &names[1]);
    let (_watcher, mut watched) = start(&world, &format!("status --watch {target}"))?;
    read_until(&mut watched, second).await?;

    let answer = stdout_of(&world, &format!("preserve {first}")).await?;
    assert_eq!(answer, format!("machine/{first} preserved\n"));
    read_until(&mut watched, "preservation").await?;
    wait_for_preservation(&world, first, true).await?;
    let tree = data(&world, &format!("status {POOL} {target}")).await?;
    let row = &tree["items"][0]["children"][0]["children"][0];
    let until = expiry(&world.get(first).await?);
    let shown = json!([row["state"], row["node"], row["preservedUntil"], row["holds"]]);
    assert_eq!(shown, json!(["Running", first, until, ["preservation"]]));
    let blind = mcm(&world, "status").await?.succeeded()?;
    assert_has(&blind.out, &["machinedeployment/pool", "2/2", "└─machineset/", "preserved for 3d"]);
    assert_has(&blind.err, &["Give --target-kubeconfig"]);
    stdout_of(&world, &format!("release {first}")).await?;
    wait_for_preservation(&world, first, false).await?;

    world.annotate::<Node>(second, annotation::PRESERVE, Some("now")).await?;
    let remembers =
        |it: &Machine| it.annotations().contains_key(annotation::LAST_APPLIED_NODE_PRESERVE);
    world.wait_for(second, "follows its Node", remembers).await?;
    mcm(&world, &format!("release {second}")).await?.assert_fails_with("give --target-kubeconfig");
    stdout_of(&world, &format!("release {second} {target}")).await?;
    wait_for_preservation(&world, second, false).await?;

    stdout_of(&world, &format!("preserve {first} --when-failed")).await?;
    world.cloud().report(first, "Ready", "False").await?;
    wait_for_preservation(&world, first, true).await?;
    read_until(&mut watched, "! Failed and preserved").await?;
    let (release, vm) = (format!("release {first}"), vm_of(&world, first).await?);
    answering(&world, &release, "n\n").await?.assert_fails_with(&vm);
    let unreleased = world.get::<Machine>(first).await?;
    assert_eq!(unreleased.annotations()[annotation::PRESERVE], "when-failed");

    // Now a release costs no VM, so nothing is asked.
    let policy = annotation::RECLAIM_POLICY;
    world.annotate::<MachineDeployment>(POOL, policy, Some("Retain")).await?;
    let has_policy =
        async || Ok(world.list::<MachineSet>().await?[0].annotations().contains_key(policy));
    world.eventually("the set has the policy", has_policy).await?;
    assert_has(&stdout_of(&world, &release).await?, &["retained with its VM"]);
    world.wait_for(first, "is retained", is_retained).await?;
    read_until(&mut watched, "is retained from pool").await?;
    assert_has(
        &stdout_of(&world, &format!("explain {first}")).await?,
        &["It failed at 2", "Ready=False"],
    );
    mcm(&world, &release).await?.assert_fails_with("a script must give --yes");
    assert_eq!(world.cloud().totals().await?.deleted, 0);
    assert_has(&answering(&world, &release, "yes\n").await?.succeeded()?.err, &[&vm, "retained"]);
    world.wait_until_gone::<Machine>(first).await?;
    assert_eq!(world.cloud().totals().await?.deleted, 1);
    world.finish()
}

#[tokio::test]
async fn a_replacement_needs_consent_to_the_machine_as_it_is() -> Result<()> {
    let world = World::builder().proxy(Binary::Set).start().await?;
    let name = &world.roll_out(POOL, 1, json!({})).await?[0];
    let (replace, vm) = (format!("replace {name}"), vm_of(&world, name).await?);
    for answer in ["", "\n", "no\n", "yes, but\n"] {
        let ended = answering(&world, &replace, answer).await?;
        ended.assert_fails_with("nothing was changed");
        assert_has(&ended.err, &[&vm, NAMESPACE]);
    }

    // Someone preserves it while the question stands.
    let mut asking = plugin(&world, &replace)?.spawn()?;
    let mut questions = BufReader::new(asking.stderr.take().unwrap());
    read_until(&mut questions, &vm).await?;
    stdout_of(&world, &format!("preserve {name}")).await?;
    wait_for_preservation(&world, name, true).await?;
    asking.stdin.as_mut().unwrap().write_all(b"y\n").await?;
    read_until(&mut questions, "Things have changed meanwhile").await?;
    read_until(&mut questions, "preserved").await?;
    assert_eq!(finish(asking, "n\n").await?.code, Some(1));
    assert!(world.is_untouched::<Machine>(name).await?);

    // A write that meets a conflict is decided again.
    let proxy = world.proxy(Binary::Set)?;
    let proxied = world.control().kubeconfig_via(User::Admin, &proxy.url())?;
    proxy.fail(Requests::matching("DELETE", name).times(2), 409);
    let done = data(&world, &format!("{replace} --yes --kubeconfig={}", proxied.display())).await?;
    assert_eq!((&done["changed"], &done["losses"][0]["vm"]), (&json!(true), &json!(vm)));
    assert_eq!(proxy.failed(), 2);
    world.wait_until_gone::<Machine>(name).await?;
    world.wait_for_running(1).await?;
    assert_ne!(&world.members(POOL).await?[0], name);
    world.finish()
}
