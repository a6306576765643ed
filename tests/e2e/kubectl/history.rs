//! `history`, and `explain` of a name that is gone.

use keys::annotation::{DISRUPTION, MAX_AGE, REPLACE, SUSPEND_UNTIL, TRIGGER_DELETION};

use super::*;

const HISTORY_SECRET: &str = "machine-history";
const HOSTILE: &str = "fan\0\u{202e}\x1b[2J\nforged";
const ESCAPED: &str = r"fan\u0000\u202e\u001b[2J\nforged";

/// Creates a pool of one machine, and returns that once it runs.
async fn lone_machine(world: &World, pool: &str, overrides: Value) -> Result<Machine> {
    world.get(&world.run_pool(pool, 1, overrides).await?[0]).await
}

async fn forget_everything(world: &World) -> Result<()> {
    for controller in [Binary::Set, Binary::Machine] {
        world.stop(controller).await?;
    }
    world.api::<Event>().delete_collection(&Default::default(), &Default::default()).await?;
    ensure_empty(&world.list::<Event>().await?)?;
    for controller in [Binary::Set, Binary::Machine] {
        world.wait_until_ready(&world.start_controller(controller).await?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_name_of_a_node_tells_why_it_went_after_all_else_is_forgotten() -> Result<()> {
    let builder = World::builder().prefixed_node_names().flag(Binary::Set, "--shortest-max-age=1s");
    let world = builder.health_timeout("24h").start().await?;
    let cloud = world.cloud();
    let template = |spec: Value| json!({"spec": {"template": {"spec": spec}}});

    // The cloud is asked twice about a VM, half a minute apart, so all else happens meanwhile.
    let vanished = lone_machine(&world, "vanished", json!({})).await?;
    cloud.vanish(&vanished.name_any()).await?;
    let plain = async |pool| lone_machine(&world, pool, json!({})).await;
    let (rolled, shrunk, scaled, aged, asked, replaced, unnoded, owned, by_hand, sick) = tokio::try_join!(
        plain("rolled"),
        plain("shrunk"),
        plain("scaled"),
        plain("aged"),
        plain("asked"),
        plain("replaced"),
        plain("unnoded"),
        plain("owned"),
        world.run_machine("ownerless"),
        lone_machine(&world, "sick", template(json!({"healthTimeout": "1s"}))),
    )?;
    let counter = "mcm_machine_disruptions_total";
    let series = |pool, reason| [("machine_deployment", pool), ("reason", reason)];
    world.wait_for_metric(Binary::Machine, counter, &series("rolled", "Rollout"), 0.0).await?;

    cloud.configure(|it| _ = it.host.conditions.insert("Ready".into(), "False".into())).await?;
    world.create_deployment("late", 1, template(json!({"creationTimeout": "8s"}))).await?;
    let late = world.wait_for_any("one is pending", |it| *it.phase() == Phase::Pending).await?;
    world.wait_for_condition(late.node_name().unwrap(), "Ready", "False").await?;
    cloud.configure(|it| _ = it.host.conditions.insert("Ready".into(), "True".into())).await?;

    // A hook keeps this one in sight while it goes.
    let hook = format!("{}test", keys::annotation::PRE_TERMINATE_HOOK_PREFIX);
    world.annotate::<Machine>(&rolled.name_any(), &hook, Some("")).await?;
    world.create_class("next", json!({})).await?;
    world.roll_to_class("rolled", "next").await?;
    world.scale::<MachineDeployment>("shrunk", 0).await?;
    let chosen = json!({"annotations": {TRIGGER_DELETION: scaled.name_any()}});
    let change = json!({"metadata": chosen, "spec": {"replicas": 0}});
    world.patch::<MachineDeployment>("scaled", change).await?;
    world.annotate::<Node>(asked.node_name().unwrap(), REPLACE, Some(HOSTILE)).await?;
    stdout_of(&world, &format!("replace {} -y", replaced.name_any())).await?;
    world.delete::<Node>(unnoded.node_name().unwrap()).await?;
    world.delete::<MachineDeployment>("owned").await?;
    world.delete::<Machine>("ownerless").await?;
    cloud.report(&sick.name_any(), "KernelDeadlock", "True").await?;
    world.annotate::<MachineDeployment>("aged", MAX_AGE, Some("5s")).await?;
    world.wait_until_gone::<Machine>(&aged.name_any()).await?;
    world.annotate::<MachineDeployment>("aged", MAX_AGE, None).await?;

    let node = world.wait_for_condition(rolled.node_name().unwrap(), "Terminating", "True").await?;
    let condition = condition(&node, "Terminating").unwrap();
    assert_eq!(condition.reason.as_deref(), Some("ScaleDown"));
    let start = "Machine Controller is scaling down machine. Reason: Rollout: set rolled-";
    assert!(condition.message.as_ref().is_some_and(|it| it.starts_with(start)), "{condition:?}");
    assert_eq!(data(&world, "history rolled").await?["history"][0]["terminating"], true);
    world.annotate::<Machine>(&rolled.name_any(), &hook, None).await?;

    let cases = [
        (&rolled, "rolled", "Rollout", "outdated template"),
        (&shrunk, "shrunk", "ScaleDown", "scaled to 0"),
        (&scaled, "scaled", "Autoscaler", ""),
        (&sick, "sick", "Unhealthy", "KernelDeadlock=True"),
        (&vanished, "vanished", "VmVanished", ""),
        (&late, "late", "CreationFailed", "failed to join"),
        (&aged, "aged", "MaxAge", "5s"),
        (&asked, "asked", "Requested", ESCAPED),
        (&replaced, "replaced", "Requested", "kubectl mcm replace"),
        (&unnoded, "unnoded", "NodeDeleted", ""),
        (&owned, "owned", "OwnerDeleted", "set owned-"),
        (&by_hand, "", "Deleted", ""),
    ];
    for (machine, pool, reason, _) in cases {
        let (name, words) = (machine.name_any(), format!("Reason: {reason}"));
        let is_gone = async || Ok(world.find::<Machine>(&name).await?.is_none());
        world.eventually_within(3 * DEADLINE, &format!("{name} is gone"), is_gone).await?;
        let is_about_it = |event: &Event| {
            let message = event.message.as_deref().unwrap_or_default();
            let is_named = event.involved_object.name.as_ref() == Some(&name);
            message.contains(&words) && (is_named || message.contains(&name))
        };
        let is_told = async || Ok(world.list::<Event>().await?.iter().any(is_about_it));
        world.eventually(&format!("an Event about {name} says {words}"), is_told).await?;
        // A successor may have reached the age limit before that was lifted.
        if pool != "aged" {
            world.wait_for_metric(Binary::Machine, counter, &series(pool, reason), 1.0).await?;
        }
    }
    world.wait_until_gone::<MachineDeployment>("owned").await?;
    forget_everything(&world).await?;

    for (machine, pool, reason, detail) in cases {
        let node = machine.node_name().unwrap();
        let answer = data(&world, &format!("history {node}")).await?;
        let [row] = &answer["history"].as_array().unwrap()[..] else { panic!("{answer}") };
        let facts = ["pool", "machine", "node", "providerID", "reason"].map(|it| row[it].as_str());
        let want = [pool, &machine.name_any(), node, &machine.spec.provider_id, reason];
        assert_eq!(facts, want.map(Some));
        assert!(row["detail"].as_str().unwrap().contains(detail), "{row}");
        assert_eq!(row["terminating"], false);
    }
    let explanation = stdout_of(&world, &format!("explain {}", sick.node_name().unwrap())).await?;
    let (name, id) = (sick.name_any(), &sick.spec.provider_id);
    assert_has(&explanation, &[&format!("machine/{name}: Gone"), "Reason: Unhealthy", id]);
    assert_has(&stdout_of(&world, "explain owned").await?, &["Gone", "Reason: OwnerDeleted"]);
    assert_has(&stdout_of(&world, &format!("history {id} -o yaml")).await?, &[&name]);
    let table = stdout_of(&world, "history").await?;
    assert!(table.contains(ESCAPED) && !table.contains(['\0', '\x1b', '\u{202e}']), "{table}");

    let unknown = mcm(&world, &format!("explain {}zzzzz", &name[..name.len() - 5])).await?;
    unknown.assert_fails_with("there is no Machine");
    assert!(!unknown.err.contains("did you mean"), "{unknown:?}");
    mcm(&world, "history nonesuch").await?.assert_fails_with("the history has no entry");
    world.finish()
}

#[tokio::test]
async fn the_history_outlasts_kills_and_damage_and_holds_up_no_deletion() -> Result<()> {
    let world = World::builder().proxy(Binary::Set).proxy(Binary::Machine).start().await?;
    let names = world.run_pool(POOL, 2, json!({})).await?;
    let reasons = async |name: &str| -> Result<Vec<Value>> {
        let answer = data(&world, &format!("history {name}")).await?;
        Ok(answer["history"].as_array().unwrap().iter().map(|it| it["reason"].clone()).collect())
    };
    assert!(reasons(POOL).await?.is_empty());

    // A scale-down is refused, and then called off. It must not label the deletion by hand.
    let is_marked = |it: &Machine| it.annotations().contains_key(DISRUPTION);
    world.proxy(Binary::Set)?.fail(Requests::matching("DELETE", "machines"), 500);
    world.scale::<MachineDeployment>(POOL, 1).await?;
    let spared = world.wait_for_any("a machine is marked", is_marked).await?.name_any();
    world.annotate::<MachineDeployment>(POOL, SUSPEND_UNTIL, Some("forever")).await?;
    world.wait_for(&spared, "has lost its mark", |it| !is_marked(it)).await?;
    world.delete::<Machine>(&spared).await?;
    world.proxy(Binary::Set)?.heal();

    let secret = json!({
        "metadata": {"name": HISTORY_SECRET},
        "type": "machine.sapcloud.io/history",
        "stringData": {POOL: "{\"time\": garbled", "other": "\0"},
    });
    world.create::<Secret>(secret).await?;
    let deletion = async {
        world.annotate::<MachineDeployment>(POOL, SUSPEND_UNTIL, None).await?;
        world.wait_until_gone::<Machine>(&spared).await
    };
    assert!(world.killing_after_each_write(Binary::Machine, deletion).await? >= 3);
    assert_eq!(reasons(POOL).await?, ["Deleted"]);

    let last = names.iter().find(|name| **name != spared).unwrap();
    world.proxy(Binary::Machine)?.fail(Requests::matching("PATCH", HISTORY_SECRET), 403);
    world.scale::<MachineDeployment>(POOL, 0).await?;
    world.wait_until_gone::<Machine>(last).await?;
    world.wait_for_warning(HISTORY_SECRET, "HistoryNotWritten", "cannot be written").await?;
    world.proxy(Binary::Machine)?.heal();
    let is_caught_up = async || Ok(reasons(POOL).await? == ["ScaleDown", "Deleted"]);
    world.eventually("the entry is made up for", is_caught_up).await?;
    world.finish()
}
