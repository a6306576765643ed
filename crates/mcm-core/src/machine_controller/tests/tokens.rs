//! A bootstrap token follows its machine's creation timeout, and keeps the value that the VM has.

use super::creation::{token_field, user_data};
use super::*;

const NAME: &str = "pool-abcde";

fn timeout(text: &str) -> Value {
    json!({"spec": {"creationTimeout": text}})
}

/// The secret and the expiry of the token with which the VM can log in.
fn token(world: &MachineWorld) -> (Option<String>, Option<String>) {
    assert_eq!(token_field(world, TOKEN, "usage-bootstrap-authentication").unwrap(), "true");
    (token_field(world, TOKEN, "token-secret"), token_field(world, TOKEN, "expiration"))
}

fn secrets_left(world: &MachineWorld) -> usize {
    let created = world.requests.iter().filter_map(|request| request.object());
    let names = created.filter(|it| it.kind == Kind::BootstrapToken).map(|it| it.name.as_str());
    BTreeSet::from_iter(names).iter().filter(|name| world.has(Kind::BootstrapToken, name)).count()
}

#[test]
fn a_longer_timeout_extends_the_token_whenever_the_controller_is_killed() {
    for (longer, want) in [("2h", Some("2030-01-01T02:10:00Z")), ("0s", None)] {
        at_every_kill_point(|plans| {
            let mut world = pending_machine_with(NAME, json!({}));
            let (secret, _) = token(&world);
            world.advance(minutes(10));
            world.apply(Kind::Machine, NAME, timeout(longer));
            let finished = world.run(plans);
            world.restart_and_run();
            assert_eq!(token(&world), (secret, want.map(str::to_owned)), "after {plans} plans");
            assert_eq!(secrets_left(&world), 1, "after {plans} plans");

            let writes = world.writes();
            world.restart_and_run();
            assert_eq!(world.writes(), writes);
            world.advance(minutes(60));
            world.register(NAME);
            assert_eq!((world.phase(NAME), secrets_left(&world)), (Phase::Running, 0));
            finished
        });
    }
}

#[test]
fn a_shorter_timeout_leaves_the_token_alone() {
    let mut world = pending_machine_with(NAME, json!({}));
    world.change_machine(NAME, timeout("5m"));
    assert_eq!((world.count("create BootstrapToken"), world.count("delete Boot")), (1, 0));
}

#[test]
fn a_token_is_extended_also_if_it_has_the_second_name() {
    let mut world = pending_machine_with(NAME, json!({}));
    let theirs = token(&world);
    world.add("two-abcxy", json!({}));
    let given = user_data(&world, "two-abcxy");
    let (id, secret) = given.split(' ').nth(1).unwrap().split_once('.').unwrap();
    world.change_machine("two-abcxy", timeout("0s"));
    let field = |key| token_field(&world, &format!("bootstrap-token-{id}"), key);
    assert_eq!((field("token-secret").as_deref(), field("expiration")), (Some(secret), None));
    assert_eq!(token(&world), theirs);
}

#[test]
fn a_machine_that_failed_to_join_gets_its_token_back_with_more_time() {
    let mut world = pending_machine_with(NAME, json!({}));
    let (secret, _) = token(&world);
    world.advance(minutes(30));
    assert_eq!(world.phase(NAME), Phase::Failed);
    // Kubernetes removes an expired token.
    world.erase(Kind::BootstrapToken, TOKEN);
    world.change_machine(NAME, timeout("0s"));
    assert_eq!(token(&world), (secret, None));
    world.register(NAME);
    assert_eq!((world.phase(NAME), secrets_left(&world)), (Phase::Running, 0));
}

#[test]
fn every_attempt_gives_the_driver_the_same_token_since_an_earlier_one_may_have_made_the_vm() {
    let mut world = failing_creation(NAME, Code::Internal, json!({}));
    let first = user_data(&world, NAME);
    world.change_machine(NAME, timeout("2h"));
    world.advance(minutes(30));
    assert_eq!(user_data(&world, NAME), first);
    assert!(token(&world).1.unwrap().as_str() >= "2030-01-01T02:00:00Z");
}

#[test]
fn a_renewal_that_is_refused_keeps_the_old_token_and_says_so() {
    let mut world = pending_machine_with(NAME, json!({}));
    let before = token(&world);
    world.refuse("create BootstrapToken", Cause::Rejected);
    world.change_machine(NAME, timeout("0s"));
    world.advance(minutes(1));
    assert_eq!(token(&world), before);
    world.assert_event("CreateBlocked", "The bootstrap token cannot be renewed");
}

#[test]
fn a_restored_machine_that_has_not_joined_gets_a_token_and_the_driver_sees_it() {
    let mut world = world();
    world.add_vm("old", NAME);
    let metadata = json!({"labels": {"node": "node-pool-abcde"}});
    world.add(NAME, json!({"metadata": metadata, "spec": {"providerID": "cloud:///old"}}));
    assert_eq!((world.phase(NAME), world.cloud().made), (Phase::Pending, 0));
    let (_, call) = world.calls.iter().rfind(|(_, call)| call.machine().is_some()).unwrap();
    let given = &call.secret().unwrap().data.as_ref().unwrap()["userData"].0;
    assert!(str::from_utf8(given).unwrap().contains(&token(&world).0.unwrap()));
}
