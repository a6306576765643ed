//! A driver that says `NotFound` of a VM that runs, as with the Secret of another account.

use super::*;

/// Deletes the Machine, and returns the Warning with which it stays although its VM is not found.
async fn delete_while_not_found(world: &World, name: &str) -> Result<String> {
    let not_found = Fault::error(Rpc::Delete, Code::NotFound, "no such VM in this account");
    world.cloud().inject(not_found).await?;
    world.delete::<Machine>(name).await?;
    let refusal = async {
        world.wait_for_call(Rpc::Delete, name).await?;
        world.wait_for_warning(name, "DeleteBlocked", "").await
    };
    let exists = async || world.find::<Machine>(name).await;
    world.during(refusal, "the Machine of a running VM exists", exists).await
}

#[tokio::test]
async fn not_found_is_not_believed_while_a_listing_shows_the_vm() -> Result<()> {
    let world = World::without_sets().cloud(|it| it.host.joins = false).start().await?;
    world.bring_machine_to("a", Phase::Pending).await?;
    delete_while_not_found(&world, "a").await?;

    world.cloud().clear_faults().await?;
    world.wait_until_gone::<Machine>("a").await?;
    assert_eq!(world.cloud().vms().await?, []);
    world.finish()
}

#[tokio::test]
async fn not_found_is_not_believed_while_the_node_is_ready_unless_forced() -> Result<()> {
    let world = World::without_sets().start().await?;
    world.cloud().inject(Fault::new(Rpc::Create, Effect::ListedLate(HOUR))).await?;
    world.run_machine("a").await?;
    let reason = delete_while_not_found(&world, "a").await?;

    world.wait_for("a", "gives the Event's reason", |it| description(it).contains(&reason)).await?;
    let explanation = crate::kubectl::stdout_of(&world, "explain a").await?;
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words(&explanation).contains(&words(&reason)), "{explanation}\nlacks {reason:?}");
    let is_repeated = async || Ok(world.cloud().calls_about(Rpc::Delete, "a").await?.len() > 1);
    world.eventually("the deletion is tried again", is_repeated).await?;
    world.get::<Node>("a").await?;

    world.label::<Machine>("a", keys::label::FORCE_DELETION, Some("True")).await?;
    world.wait_until_gone::<Machine>("a").await?;
    world.finish()
}
