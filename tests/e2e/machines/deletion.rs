//! The steps of a deletion other than the drain, and taking a deletion over.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::*;

/// What upstream writes into a description to name the next step, in their order.
const MARKERS: [&str; 6] = [
    "Set machine status to termination. Now, getting VM Status",
    "Initiate node drain",
    "Delete Volume Attachments",
    "Initiate VM deletion",
    "Initiate node object deletion",
    "Initiate machine object finalizer removal",
];

fn markers(machine: &Machine) -> Vec<&'static str> {
    MARKERS.into_iter().filter(|marker| description(machine).contains(marker)).collect()
}

#[tokio::test]
async fn hooks_hold_their_step_until_they_are_removed_or_the_deletion_is_forced() -> Result<()> {
    let world = World::without_sets().start().await?;
    let before_drain = format!("{}evacuate", keys::annotation::PRE_DRAIN_HOOK_PREFIX);
    let before_vm = format!("{}snapshot", keys::annotation::PRE_TERMINATE_HOOK_PREFIX);
    join(&world, &["a", "forced"]).await?;
    for name in ["a", "forced"] {
        world.run_pod(name, name, json!({})).await?;
        world.annotate::<Machine>(name, &before_drain, Some("backup")).await?;
        world.annotate::<Machine>(name, &before_vm, Some("")).await?;
        world.delete::<Machine>(name).await?;
        let machine = wait_for_description(&world, name, "evacuate").await?;
        assert_eq!((machine.phase(), markers(&machine).len()), (&Phase::Terminating, 1));
    }
    let is_undisturbed =
        async || Ok(world.is_untouched::<Pod>("a").await? && !is_cordoned(&world.get("a").await?));
    world.consistently("the drain has not begun", is_undisturbed).await?;

    world.annotate::<Machine>("a", &before_drain, None).await?;
    let machine = wait_for_description(&world, "a", "snapshot").await?;
    assert_eq!(markers(&machine), ["Initiate VM deletion"]);
    assert!(world.find::<Pod>("a").await?.is_none());
    world.consistently("the VM stays", async || has_vm(&world, "a").await).await?;
    world.annotate::<Machine>("a", &before_vm, None).await?;
    wait_for_removal(&world, "a").await?;

    world.label::<Machine>("forced", keys::label::FORCE_DELETION, Some("True")).await?;
    wait_for_removal(&world, "forced").await?;
    world.finish()
}

#[tokio::test]
async fn a_deletion_resumes_from_each_of_upstream_s_markers() -> Result<()> {
    let builder = World::without_sets().flag(Binary::Machine, "--machine-pv-reattach-timeout=1s");
    let world = builder.start().await?;
    let names = ["find", "drain", "attachments", "vm", "node", "release"];
    join(&world, &names).await?;
    for name in names {
        // They show which steps run: only a drain removes the pod.
        world.create_volume(name, json!({})).await?;
        let mut pod = World::using_volumes(&[name]);
        if name == "attachments" {
            pod["spec"]["terminationGracePeriodSeconds"] = json!(0);
        }
        world.run_pod(name, name, pod).await?;
    }
    world.kill(Binary::Machine)?;

    for (name, marker) in names.into_iter().zip(MARKERS) {
        world.delete::<Machine>(name).await?;
        let (now, description) = (Time(Timestamp::now()), format!("So far, so good. {marker}"));
        let status = json!({
            "currentStatus": {"phase": "Terminating", "lastUpdateTime": now},
            "lastOperation": {"type": "Delete", "state": "Processing", "description": description},
        });
        world.patch_status::<Machine>(name, status).await?;
    }
    world.label::<Machine>("find", keys::label::NODE, None).await?;
    // This is what a forced drain leaves. A kubelet that still ran would unmount the volume.
    world.cloud().silence("attachments").await?;
    world.patch::<Node>("attachments", json!({"spec": {"unschedulable": true}})).await?;
    world.delete::<Pod>("attachments").await?;
    world.cloud().vanish("node").await?;
    world.wait_for_condition("node", "Ready", "Unknown").await?;
    world.cloud().vanish("release").await?;
    world.patch::<Node>("release", json!({"metadata": {"finalizers": null}})).await?;
    world.delete::<Node>("release").await?;

    world.start_controller(Binary::Machine).await?;
    for (step, name) in names.into_iter().enumerate() {
        wait_for_removal(&world, name).await?;
        let attachments = world.list::<VolumeAttachment>().await?;
        let done = [
            world.find::<Pod>(name).await?.is_none(),
            attachments.iter().all(|it| it.spec.node_name != name),
            !world.cloud().calls_about(Rpc::Delete, name).await?.is_empty(),
        ];
        // The marker of "vm" is wrong about its drain, which the guard sees for itself.
        assert_eq!(done, [step <= 3; 3], "pod, attachment and VM of {name}");
    }
    world.finish()
}

#[tokio::test]
async fn what_appears_after_a_deletion_has_begun_is_deleted_too() -> Result<()> {
    let world = World::without_sets().proxy(Binary::Machine).start().await?;
    let (cloud, proxy) = (world.cloud(), world.proxy(Binary::Machine)?);

    cloud.inject(Fault::new(Rpc::Create, Effect::Hang)).await?;
    world.create_machine("late-vm", json!({})).await?;
    world.wait_for_call(Rpc::Create, "late-vm").await?;
    world.delete::<Machine>("late-vm").await?;
    let waits = async || world.get::<Machine>("late-vm").await.map(drop);
    world.consistently("the deletion waits for the creation", waits).await?;
    cloud.clear_faults().await?;
    wait_for_removal(&world, "late-vm").await?;

    cloud.configure(|it| it.host.joins = false).await?;
    cloud.inject(Fault::new(Rpc::Delete, Effect::Hang)).await?;
    world.bring_machine_to("late-node", Phase::Pending).await?;
    world.delete::<Machine>("late-node").await?;
    world.wait_for_call(Rpc::Delete, "late-node").await?;
    // The controller's cache never shows this Node.
    proxy.hold_watch("nodes");
    cloud.let_in("late-node").await?;
    world.wait_for_condition("late-node", "Ready", "True").await?;
    cloud.clear_faults().await?;
    wait_for_removal(&world, "late-node").await?;

    assert_eq!(cloud.totals().await?.deleted, 2);
    assert!(world.bootstrap_tokens().await?.is_empty());
    world.finish()
}

#[tokio::test]
async fn a_refused_vm_deletion_is_shown_and_retried() -> Result<()> {
    let world = World::without_sets().start().await?;
    world.create_machine("a", json!({"metadata": {"finalizers": ["example.com/audit"]}})).await?;
    world.wait_for_phase("a", Phase::Running).await?;

    // A marker in the cloud's words must not be taken for progress.
    let message = format!("protected, request {{request}}. {}", MARKERS[4]);
    world.cloud().inject(Fault::error(Rpc::Delete, Code::PermissionDenied, &message)).await?;
    world.delete::<Machine>("a").await?;
    let refused =
        wait_for_description(&world, "a", "[PermissionDenied] message = [protected").await?;
    assert_eq!(operation(&refused)[..2], ["Delete", "Failed"]);
    assert_eq!(markers(&refused), ["Initiate VM deletion"]);

    world.wait_for_more_calls(1, Rpc::Delete, "a").await?;
    let is_unchanged = async || Ok(world.get::<Machine>("a").await? == refused);
    world.consistently("the same error is not written again", is_unchanged).await?;
    assert!(world.find::<Node>("a").await?.is_some());

    world.cloud().clear_faults().await?;
    let is_released = |it: &Machine| !has_finalizer(it, keys::finalizer::MANAGER);
    let machine = world.wait_for("a", "is released", is_released).await?;
    assert_eq!(machine.finalizers(), ["example.com/audit"]);
    assert!(!has_vm(&world, "a").await? && world.find::<Node>("a").await?.is_none());
    world.finish()
}
