//! `rollout`.

use super::*;

#[tokio::test]
async fn a_rollout_is_restarted_paused_resumed_followed_and_undone() -> Result<()> {
    let world = World::start().await?;
    let before = world.roll_out(POOL, 2, json!({})).await?;
    let vms = [vm_of(&world, &before[0]).await?, vm_of(&world, &before[1]).await?];
    let generation =
        async || anyhow::Ok(world.get::<MachineDeployment>(POOL).await?.metadata.generation);
    let untouched = generation().await?;
    mcm(&world, "rollout undo pool").await?.assert_fails_with("no earlier revision");
    let declined = answering(&world, "rollout restart pool", "n\n").await?;
    vms.iter().for_each(|vm| declined.assert_fails_with(vm));
    assert_eq!(generation().await?, untouched);

    answering(&world, "rollout restart mcd/pool", "y\n").await?.succeeded()?;
    let done = "machinedeployment/pool is rolled out: 2 of 2 up-to-date machines are available\n";
    assert!(stdout_of(&world, "rollout status pool").await?.ends_with(done));
    let after = world.members(POOL).await?;
    assert!(after.len() == 2 && after.iter().all(|name| !before.contains(name)), "{after:?}");

    let paused = mcm(&world, "rollout pause pool").await?.succeeded()?;
    assert_eq!(paused.out, "machinedeployment/pool paused\n");
    assert!(!paused.err.contains("Default flags are assumed"), "{paused:?}");
    assert_eq!(data(&world, "rollout pause pool").await?["changed"], false);
    world.create_class("large", json!({})).await?;
    world.roll_to_class(POOL, "large").await?;
    world.wait_for(POOL, "has seen the new class", is_observed).await?;
    let mut stage = data(&world, "rollout status pool --watch=false").await?;
    let waits = stage.as_object_mut().and_then(|it| it.remove("waitsFor")).unwrap_or_default();
    assert_has(&waits.to_string(), &["Yet to be created: 2", &after[0], "must be resumed"]);
    let want = json!({"stage": "Paused", "wanted": 2, "available": 0, "old": 2, "surplus": 0});
    assert_eq!(stage, want);
    mcm(&world, "rollout status pool --timeout=1s").await?.assert_fails_with("timed out");
    mcm(&world, "rollout restart pool --yes").await?.assert_fails_with("resume it first");

    let (following, mut progress) = start(&world, "rollout status pool")?;
    read_until(&mut progress, "is paused").await?;
    mcm(&world, "rollout resume pool").await?.assert_fails_with(&vm_of(&world, &after[0]).await?);
    stdout_of(&world, "rollout resume pool --yes").await?;
    read_until(&mut progress, done).await?;
    finish(following, "").await?.succeeded()?;
    assert_eq!(world.vm_classes().await?, ["large"; 2]);

    let history = stdout_of(&world, "rollout history pool").await?;
    let cells =
        |line: &str| [0, 2, 3, 5].map(|n| line.split_whitespace().nth(n).unwrap()).join(" ");
    let want = format!(
        "REVISION CLASS MACHINES STATE, 1 {CLASS} 0 Old, 2 {CLASS} 0 Previous, 3 large 2 Current"
    );
    assert_eq!(Vec::from_iter(history.lines().map(cells)).join(", "), want);
    mcm(&world, "rollout undo pool --to-revision=9").await?.assert_fails_with("only [1, 2, 3]");
    let undone = mcm(&world, "rollout undo pool -y").await?.succeeded()?;
    let (destination, _) = undone.err.split_once("This replaces").unwrap();
    assert_has(destination, &["goes back to revision 2", CLASS, "the current revision, 3"]);
    assert_has(&undone.out, &["rolled back to revision 2"]);
    stdout_of(&world, "rollout status pool").await?;
    assert_eq!(world.vm_classes().await?, [CLASS; 2]);

    let template = json!({"spec": {"class": {"name": "missing"}}});
    let stalling = json!({"spec": {"progressDeadlineSeconds": 1, "template": template}});
    world.patch::<MachineDeployment>(POOL, stalling).await?;
    mcm(&world, "rollout status pool").await?.assert_fails_with("no progress within its deadline");
    world.finish()
}
