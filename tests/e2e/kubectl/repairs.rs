//! `retry`, `replace --force` and `preserve --for`.

use keys::annotation::{PRE_TERMINATE_HOOK_PREFIX, PRESERVE};
use keys::label::FORCE_DELETION;

use super::explain::{explained, paste};
use super::*;

#[tokio::test]
async fn a_retry_ends_a_long_backoff_and_force_passes_what_it_names() -> Result<()> {
    let world = World::builder().proxy(Binary::Set).start().await?;
    assert_has(&stdout_of(&world, "retry --all").await?, &["nothing to retry among its 0"]);
    let name = &world.roll_out(POOL, 1, json!({})).await?[0];
    assert_eq!(data(&world, "retry pool").await?["changed"], false);

    // By itself the controller would try again only after 10 minutes.
    world.cloud().inject(Fault::error(Rpc::Create, Code::ResourceExhausted, "no cores")).await?;
    world.patch::<MachineDeployment>(POOL, json!({"spec": {"replicas": 2}})).await?;
    let is_refused = |it: &Machine| *it.phase() == Phase::CrashLoopBackOff;
    let starved = world.wait_for_any("a machine is refused", is_refused).await?.name_any();
    let waits = stdout_of(&world, "rollout status pool --watch=false").await?;
    assert_has(&waits, &[&format!("\n  {starved}: The cloud has no quota"), "no cores"]);
    world.cloud().clear_faults().await?;
    let answer = explained(&world, POOL, "Incomplete").await?;
    let retried = paste(&world, &answer, "mcm retry").await?;
    assert_eq!(retried, format!("machine/{starved} will be tried again now\n"));
    world.wait_for_running(2).await?;

    let hook = format!("{PRE_TERMINATE_HOOK_PREFIX}backup");
    world.annotate::<Machine>(name, &hook, Some("etcd")).await?;
    world.run_protected_pod("db", name, json!({})).await?;
    stdout_of(&world, "suspend pool").await?;
    let declined = answering(&world, &format!("replace --force {name}"), "n\n").await?;
    for words in ["disruption budgets", &hook, "the suspension", &vm_of(&world, name).await?] {
        declined.assert_fails_with(words);
    }

    // A command that fails halfway leaves no live machine with the label.
    let proxy = world.proxy(Binary::Set)?;
    let proxied = world.control().kubeconfig_via(User::Admin, &proxy.url())?;
    let force = format!("replace --force {name} -y --kubeconfig={}", proxied.display());
    proxy.fail(Requests::matching("DELETE", name), 403);
    mcm(&world, &force).await?.assert_fails_with("repeat it to finish");
    let machine = world.get::<Machine>(name).await?;
    assert!(!is_deleting(&machine) && !machine.labels().contains_key(FORCE_DELETION));
    proxy.heal();

    // One answer is enough, although the deletion changes the Machine before the label is set.
    answering(&world, &format!("replace --force {name}"), "y\n").await?.succeeded()?;
    world.wait_until_gone::<Machine>(name).await?;
    assert_eq!(world.cloud().totals().await?.deleted, 1);
    world.finish()
}

#[tokio::test]
async fn a_preservation_lasts_as_long_as_it_was_asked_to() -> Result<()> {
    let world = World::builder().health_timeout("1ms").start().await?;
    let names = world.roll_out(POOL, 2, json!({})).await?;
    let (first, second) = (&names[0], &names[1]);
    let hours_left = async |name: &str| {
        let until = expiry(&world.get(name).await?).context("it has no expiry")?;
        anyhow::Ok((until.duration_since(Timestamp::now()).as_mins() + 30) / 60)
    };
    mcm(&world, &format!("preserve {first} --for -1h")).await?.assert_fails_with("from 1s to");

    world.annotate::<Node>(first, PRESERVE, Some("yes")).await?;
    let checked = mcm(&world, "status --check").await?;
    assert_eq!(checked.code, Some(2));
    assert_has(&checked.out, &["on the Node is \"yes\""]);
    let has_when_failed =
        |it: &Machine| it.annotations().get(PRESERVE).is_some_and(|it| it == "when-failed");

    // A request on the Node has to reach the controller first.
    world.annotate::<Node>(first, PRESERVE, Some("false")).await?;
    let answer = stdout_of(&world, &format!("preserve {first} --for=7d")).await?;
    assert_has(&answer, &["is preserved until 2"]);
    let stays = async || Ok(hours_left(first).await? == 7 * 24);
    world.consistently("the controller keeps that expiry", stays).await?;

    stdout_of(&world, &format!("preserve {second} --when-failed --for=30d")).await?;
    let answer = stdout_of(&world, &format!("preserve {second} --for=2s")).await?;
    assert_has(&answer, &["after that for 30d whenever it has failed"]);
    let is_back = |it: &Machine| has_when_failed(it) && expiry(it).is_none();
    world.wait_for(second, "has its first request back", is_back).await?;
    world.cloud().report(second, "Ready", "False").await?;
    world.wait_for(second, "is preserved", |it| expiry(it).is_some()).await?;
    assert_eq!(hours_left(second).await?, 30 * 24);
    stdout_of(&world, &format!("preserve {second} --for=40d")).await?;
    assert!(has_when_failed(&world.get(second).await?));
    let shorten = format!("preserve {second} --for=5s");
    answering(&world, &shorten, "n\n").await?.assert_fails_with(&vm_of(&world, second).await?);
    assert_eq!(hours_left(second).await?, 40 * 24);
    stdout_of(&world, &format!("{shorten} --yes")).await?;
    world.wait_until_gone::<Machine>(second).await?;
    assert_eq!((hours_left(first).await?, world.cloud().totals().await?.deleted), (7 * 24, 1));
    world.finish()
}
