//! `explain` names the cause and the real timeout, and its remedies work when they are pasted.

use super::*;

/// None of these is the default, so a right answer comes from the running controller.
async fn world() -> Result<World> {
    let flags = [
        "--machine-drain-timeout=37m",
        "--machine-creation-timeout=17m",
        "--machine-health-timeout=13m",
        "--machine-preserve-timeout=5h",
    ];
    World::builder().flags(Binary::Machine, &flags).start().await
}

pub(super) async fn explained(world: &World, name: &str, reason: &str) -> Result<Value> {
    let has_reason = async || {
        let answer = data(world, &format!("explain {name}")).await?;
        ensure!(answer["reason"] == reason && answer["notes"] == json!([]), "{answer:#}");
        Ok(Some(answer))
    };
    world.eventually(&format!("{name} is explained as {reason}"), has_reason).await
}

#[track_caller]
fn assert_timeout(answer: &Value, name: &str, since: Timestamp, minutes: i64) {
    let timeouts = answer["timeouts"].as_array().unwrap().iter();
    let timeouts = Vec::from_iter(timeouts.map(|it| json!([it["name"], it["ends"]])));
    assert_eq!(timeouts, [json!([name, since + SignedDuration::from_mins(minutes)])]);
}

/// Runs the suggested command that has these words, as it stands.
pub(super) async fn paste(world: &World, answer: &Value, words: &str) -> Result<String> {
    let remedies = answer["remedies"].as_array().into_iter().flatten();
    let command = remedies.filter_map(|it| it["command"].as_str()).find(|it| it.contains(words));
    let line = command.and_then(|it| it.strip_prefix("kubectl ")).context("no such remedy")?;
    Ok(run(&mut kubectl(world, line)?).await?.succeeded()?.out)
}

#[tokio::test]
async fn a_quota_error_a_missing_class_a_blocked_drain_and_a_hook() -> Result<()> {
    let world = world().await?;
    let full = Fault::error(Rpc::Create, Code::ResourceExhausted, "all 64 cores are in use");
    world.cloud().inject(full.machine("starved")).await?;
    let starved = world.create_machine("starved", json!({})).await?;
    let lost = world.create_machine("lost", json!({"spec": {"class": {"name": "large"}}})).await?;
    let hook = format!("{}backup", keys::annotation::PRE_TERMINATE_HOOK_PREFIX);
    world.create_machine("hooked", json!({"metadata": {"annotations": {&hook: "etcd"}}})).await?;
    world.create_machine("guarded", json!({})).await?;

    let answer = explained(&world, "starved", "ResourceExhausted").await?;
    assert_timeout(&answer, "creation deadline", starved.creation_timestamp().unwrap().0, 17);
    let parts = [
        "all 64 cores are in use",
        "about every 10m0s",
        "Raise the quota",
        "with the Secret",
        "kubectl mcm retry machine/starved",
    ];
    assert_has(&stdout_of(&world, "explain machine/starved").await?, &parts);

    let answer = explained(&world, "lost", "ClassMissing").await?;
    assert_timeout(&answer, "creation deadline", lost.creation_timestamp().unwrap().0, 17);
    assert_has(answer["state"].as_str().unwrap(), &["\"large\" does not exist"]);
    assert_has(&paste(&world, &answer, "machineclasses").await?, &[CLASS]);
    world.create_class("large", json!({})).await?;
    explained(&world, "lost", "Running").await?;

    world.wait_for_phase("guarded", Phase::Running).await?;
    world.run_protected_pod("db", "guarded", json!({})).await?;
    world.delete::<Machine>("guarded").await?;
    let answer = explained(&world, "guarded", "DrainBlocked").await?;
    let began = crate::machines::drain_start(&world.get::<Machine>("guarded").await?).unwrap();
    assert_timeout(&answer, "drain timeout", began, 37);
    let parts = ["pod default/db by disruption budget default/db", "The drain timeout ends in"];
    assert_has(&stdout_of(&world, "explain guarded").await?, &parts);
    let status = data(&world, "status").await?;
    let row =
        status["items"].as_array().unwrap().iter().find(|it| it["name"] == "guarded").unwrap();
    assert_eq!((&row["reason"], &row["amiss"]), (&json!("DrainBlocked"), &json!(false)));
    assert_has(&row["note"].to_string(), &parts[..1]);
    assert_has(&paste(&world, &answer, "get pods").await?, &["db"]);
    let asked = paste(&world, &answer, "replace --force").await.unwrap_err().to_string();
    assert_has(&asked, &["It skips disruption budgets", "a script must give --yes"]);
    stdout_of(&world, "replace --force machine/guarded --yes").await?;
    world.wait_until_gone::<Machine>("guarded").await?;

    world.wait_for_phase("hooked", Phase::Running).await?;
    world.delete::<Machine>("hooked").await?;
    let answer = explained(&world, "hooked", "Hook").await?;
    assert_eq!(answer["timeouts"], json!([]));
    assert_has(&answer.to_string(), &["before the VM is deleted", &format!("{hook}=etcd")]);
    vm_of(&world, "hooked").await?;
    paste(&world, &answer, &hook).await?;
    world.wait_until_gone::<Machine>("hooked").await?;
    world.finish()
}

#[tokio::test]
async fn a_suspected_outage_and_a_preserved_machine() -> Result<()> {
    let world = world().await?;
    let names = world.roll_out(POOL, 3, json!({})).await?;
    let first = &names[0];
    world.cloud().silence(first).await?;
    let unknown = world.wait_for_phase(first, Phase::Unknown).await?;
    let since = unknown.status.unwrap().current_status.last_update_time.unwrap().0;
    let answer = explained(&world, first, "Unhealthy").await?;
    assert_timeout(&answer, "health timeout", since, 13);
    let parts = ["its set deletes it with its VM", "1 of 3 is unreachable; the brake needs 3"];
    assert_has(&answer["next"].to_string(), &parts);

    for name in &names[1..] {
        world.cloud().silence(name).await?;
    }
    world.wait_for_event(first, "OutageSuspected").await?;
    let answer = explained(&world, first, "OutageSuspected").await?;
    let timeouts = answer["timeouts"].as_array().unwrap().iter().map(|it| &it["name"]);
    assert_eq!(Vec::from_iter(timeouts), ["wait for the outage probe"]);
    assert!(!answer.to_string().contains("mcm replace"), "{answer:#}");
    let explanation = stdout_of(&world, "explain mcd/pool").await?;
    assert_has(&explanation, &[&format!("{}: An outage is suspected", names.join(", "))]);

    for name in &names {
        world.cloud().recover(name).await?;
    }
    explained(&world, POOL, "Complete").await?;
    let spec =
        json!({"autoPreserveFailedMachineMax": 1, "template": {"spec": {"healthTimeout": "1ms"}}});
    let victim = &world.roll_out("fragile", 1, json!({"spec": spec})).await?[0];
    world.cloud().report(victim, "Ready", "False").await?;
    let preserved = world.wait_for(victim, "is preserved", |it| expiry(it).is_some()).await?;
    let answer = explained(&world, victim, "Preserved").await?;
    assert_timeout(&answer, "preservation", expiry(&preserved).unwrap(), 0);
    let parts =
        ["Failed and preserved", "Then its set deletes it with its VM", "kubectl mcm release"];
    assert_has(&stdout_of(&world, &format!("explain {victim}")).await?, &parts);

    // The settings on a Lease without a holder may be stale, so the plugin ignores them.
    world.stop(Binary::Machine).await?;
    let ended = mcm(&world, &format!("explain {victim}")).await?.succeeded()?;
    assert_has(&ended.err, &["machine-controller has had no leader", "Default flags are assumed"]);
    world.finish()
}
