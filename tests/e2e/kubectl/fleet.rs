//! `status` across namespaces and with its filters, and the commands that take several pools.

use mcm_e2e::seed;

use super::*;

fn names_in(status: &Value) -> Vec<&str> {
    status["items"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str()).collect()
}

#[tokio::test]
async fn all_namespaces_cost_three_lists_and_a_selector_means_what_it_does_to_kubectl() -> Result<()>
{
    let world = World::builder().without_controllers().start().await?;
    mcm(&world, "status -A --check").await?.assert_fails_with("in any namespace");
    // More than a page of the client that the controllers use.
    seed::fill(world.control(), 3, 108).await?;
    let audited = format!("--kubeconfig={}", world.control().kubeconfig(User::Control).display());
    mcm(&world, &format!("status -A {audited}")).await?.assert_fails_with("needs a ClusterRole");
    let requests = |code: u16| -> Result<Vec<String>> {
        let entries = world.audit_log()?.into_iter().filter(|it| (it.code == 403) == (code == 403));
        let mut all = Vec::from_iter(entries.map(|it| format!("{} {}", it.verb, it.uri)));
        all.sort();
        Ok(all)
    };

    seed::grant_listing(world.control()).await?;
    let table = stdout_of(&world, &format!("status -A {audited}")).await?;
    assert_eq!(table.lines().count(), 1 + 9, "{table}");
    assert_eq!(table.matches(" Complete ").count(), 8, "{table}");
    let sick = "shoot--fleet--0-worker-z1";
    assert_has(table.lines().nth(1).unwrap(), &[sick, "11/12", "1 Unhealthy: ", "Ready=False"]);

    let problems = mcm(&world, "status -A --problems --check -o json").await?;
    assert_eq!(problems.code, Some(2), "{problems:?}");
    assert_has(&problems.err, &["1 of 9 pools needs attention"]);
    let problems: Value = serde_json::from_str(&problems.out)?;
    assert_eq!(names_in(&problems), [sick]);
    assert_eq!(problems["items"][0]["namespace"], "shoot--fleet--0");
    stdout_of(&world, "status -A --check -l zone!=z1").await?;
    let wide = stdout_of(&world, "status -A -o wide shoot--fleet--2-worker-z3").await?;
    assert_has(&wide, &["zone-3", "sim:///i-00000002200000000", "worker-z3-5f3a9", "unknown"]);

    let deployments = Api::<MachineDeployment>::all(world.control().client());
    for selector in [
        "zone=z2",
        "zone notin(z1, z2),!a",
        "zone in (z1,),a!=b",
        "a",
        "zone>1",
        "zone z1",
        "zone=,",
    ] {
        let theirs = deployments.list(&ListParams::default().labels(selector)).await;
        let ours = run(kubectl(&world, "mcm status -A -o json -l")?.arg(selector)).await?;
        match theirs {
            Ok(list) => {
                assert_eq!(names_in(&serde_json::from_str(&ours.out)?), names_of(&list.items))
            }
            Err(_) => ours.assert_fails_with("is none of KEY"),
        }
    }
    for (line, why) in [
        ("status --check", "no deployment, set or machine in namespace"),
        ("status -A --check -l zone=typo", "no pool with the labels zone=typo"),
        ("status -A typo", "no MachineDeployment \"typo\" in any namespace"),
        ("status -A --watch", "follows one namespace"),
        ("status --watch --check", "never ends"),
        (&format!("status -A {}", audited.replace("--kube", "--target-kube")), "reads none"),
        ("explain a -o wide", "only `status` has -o wide"),
    ] {
        mcm(&world, line).await?.assert_fails_with(why);
    }

    // By now the API server has recorded all that the two audited runs have asked.
    let lists = ["machinedeployments", "machines", "machinesets"];
    let lists = lists
        .map(|kind| format!("list /apis/machine.sapcloud.io/v1alpha1/{kind}?resourceVersion=0"));
    assert_eq!((requests(403)?, requests(200)?), (lists.to_vec(), lists.to_vec()));
    world.finish_despite_refusals()
}

#[tokio::test]
async fn status_shows_what_is_asked_for_and_takes_the_names_of_nodes() -> Result<()> {
    let world = World::builder().separate_target().prefixed_node_names().start().await?;
    let target =
        format!("--target-kubeconfig={}", world.target().kubeconfig(User::Admin).display());
    let names = world.roll_out(POOL, 2, json!({})).await?;
    let (first, second) = (&names[0], &names[1]);
    let node = world.get::<Machine>(first).await?.node_name().unwrap().to_owned();
    assert_ne!(&node, first);
    stdout_of(&world, "status --check").await?;
    assert_has(&mcm(&world, "status --problems").await?.succeeded()?.err, &["No problems found"]);

    for line in [format!("explain {node}"), format!("explain no/{node} {target}")] {
        assert_eq!(data(&world, &line).await?["name"], json!(first));
    }
    let preserved = stdout_of(&world, &format!("preserve node/{node}")).await?;
    assert_eq!(preserved, format!("machine/{first} preserved\n"));
    world.patch::<Node>(&node, json!({"spec": {"unschedulable": true}})).await?;
    let kept = stdout_of(&world, &format!("status --kept -o wide {target}")).await?;
    assert_has(&kept, &[&node, CLASS, &vm_of(&world, first).await?, " yes\n"]);
    assert!(!kept.contains(second.as_str()), "{kept}");
    let link = world.control().dir().join("kubectl_complete-mcm");
    std::os::unix::fs::symlink(own_program("kubectl-mcm")?, link)?;
    for (typed, want) in
        [(&*format!("release -n {NAMESPACE} {node}"), &*node), ("status --pr", "--problems")]
    {
        let offered = run(&mut kubectl(&world, &format!("__complete mcm {typed}"))?).await?;
        assert_eq!(offered.out, format!("{want}\n:4\n"));
    }

    world.cloud().inject(Fault::error(Rpc::Create, Code::Internal, "the cloud is down")).await?;
    world.scale::<MachineDeployment>(POOL, 5).await?;
    world.wait_for_count_in(Phase::CrashLoopBackOff, 3).await?;
    let problems = mcm(&world, "status --problems --check").await?;
    let counts = ["the cloud is down", "(3 machines)", "! same as", "Running"];
    assert_eq!(counts.map(|it| problems.out.matches(it).count()), [1, 1, 2, 0], "{problems:?}");
    assert_eq!(problems.code, Some(2));

    // Its controller would mend a wrong label at once.
    world.stop(Binary::Machine).await?;
    world.label::<Machine>(second, "node", Some(&node)).await?;
    let replace = format!("replace {node} --yes");
    mcm(&world, &replace).await?.assert_fails_with("could mean");
    world.label::<Machine>(first, "node", None).await?;
    mcm(&world, &replace).await?.assert_fails_with("its controller did not write that label");
    assert_has(&stdout_of(&world, &format!("{replace} {target}")).await?, &[first]);
    assert!(world.is_untouched::<Machine>(second).await?);
    world.finish()
}

#[tokio::test]
async fn several_pools_are_paused_and_resumed_whatever_one_of_them_does() -> Result<()> {
    let world = World::builder().proxy(Binary::Set).start().await?;
    mcm(&world, "rollout pause --all").await?.assert_fails_with("there is no deployment");
    let db = json!({"metadata": {"labels": {"tier": "db"}}});
    let (a, b, c) = tokio::try_join!(
        world.roll_out("a", 1, db.clone()),
        world.roll_out("b", 1, db),
        world.roll_out("c", 1, json!({})),
    )?;
    let paused = stdout_of(&world, "rollout pause -l tier=db").await?;
    assert_eq!(paused, "machinedeployment/a paused\nmachinedeployment/b paused\n");
    mcm(&world, "suspend -l tier=bd").await?.assert_fails_with("with the labels tier=bd");
    let suspended = stdout_of(&world, "suspend -l tier!=db").await?;
    assert_eq!(suspended, "machinedeployment/c suspended until it is unsuspended\n");
    assert_eq!(stdout_of(&world, "unsuspend -l !tier").await?, "machinedeployment/c unsuspended\n");

    stdout_of(&world, "rollout pause --all").await?;
    world.create_class("next", json!({})).await?;
    for name in ["a", "b", "c"] {
        world.roll_to_class(name, "next").await?;
    }
    let invalid = json!({"spec": {"paused": true, "revisionHistoryLimit": -1}});
    world.create_deployment("broken", 0, invalid).await?;
    let proxy = world.proxy(Binary::Set)?;
    let proxied = world.control().kubeconfig_via(User::Admin, &proxy.url())?;
    world.stop(Binary::Set).await?;
    proxy.fail(Requests::matching("PATCH", "machinedeployments/a"), 422);
    let resume = format!("rollout resume --all --kubeconfig={}", proxied.display());
    let resumed = answering(&world, &resume, "y\n").await?;
    resumed.assert_fails_with("broken is invalid");
    assert_has(&resumed.err, &[&a[0], &b[0], &c[0], "cannot patch"]);
    assert_eq!(resumed.err.matches("[y/N]").count(), 1, "{resumed:?}");
    assert_eq!(resumed.out, "machinedeployment/b resumed\nmachinedeployment/c resumed\n");
    let deployments = world.list::<MachineDeployment>().await?;
    let paused = deployments.iter().filter(|it| it.spec.paused).map(ResourceExt::name_any);
    assert_eq!(Vec::from_iter(paused), ["a", "broken"]);
    world.finish()
}
