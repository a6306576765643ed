//! The commands of docs/reference/mcm-sim.md, against a cloud with real Nodes.

use std::process::Command;

use mcm_e2e::sandbox::output_of;
use mcm_provider::Driver;

use super::*;

fn mcm_sim(line: &str) -> Result<Command> {
    let mut command = Command::new(own_program("mcm-sim")?);
    command.env_clear().args(line.split_whitespace());
    Ok(command)
}

fn typed(world: &World, line: &str) -> Result<String> {
    output_of(mcm_sim(line)?.env("MCM_SIM_ENDPOINT", world.cloud().endpoint().to_string()))
}

async fn wait_for(world: &World, node: &str, type_: &str, status: &str) -> Result<()> {
    let nodes = Api::<Node>::all(world.control().client());
    let is_reported = async || {
        let conditions = nodes.get_opt(node).await?.and_then(|it| it.status?.conditions);
        Ok(conditions.iter().flatten().any(|it| it.type_ == type_ && it.status == status))
    };
    world.eventually(&format!("{node} has {type_}={status}"), is_reported).await
}

#[tokio::test]
async fn a_person_breaks_and_mends_nodes_and_the_cloud() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    let (cloud, driver, typed) = (world.cloud(), driver(&world), |line| typed(&world, line));
    let create = async |machine| driver.create_machine(&request(machine)).await;
    cloud.configure(|it| it.node_name_prefix = "n-".into()).await?;
    cloud.configure(|it| it.host.unknown_after = Some(Duration::ZERO)).await?;
    assert_eq!(typed("vms")?, "No VMs\n");
    let (id, _) = (create("a").await?.provider_id, create("b").await?);
    wait_for(&world, "n-a", "Ready", "True").await?;
    wait_for(&world, "n-b", "Ready", "True").await?;

    assert_eq!(typed("not-ready node/n-a")?, "n-a: Ready=False\n");
    assert_eq!(typed("condition a kerneldeadlock")?, "n-a: KernelDeadlock=True, Ready=False\n");
    assert_eq!(typed("silence b")?, "n-b: silent\n");
    wait_for(&world, "n-a", "Ready", "False").await?;
    wait_for(&world, "n-a", "KernelDeadlock", "True").await?;
    wait_for(&world, "n-b", "Ready", "Unknown").await?;
    let table = typed("vms")?;
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(row, ["a", "n-a", CLASS, &id, "KernelDeadlock=True,", "Ready=False"]);
    assert_eq!(typed("recover --all")?, "n-a: healthy\nn-b: healthy\n");
    wait_for(&world, "n-a", "KernelDeadlock", "False").await?;
    wait_for(&world, "n-b", "Ready", "True").await?;

    assert!(typed("vanish b typo").is_err());
    assert_eq!(cloud.totals().await?.existing, 2, "a command with a typo has had an effect");
    assert_eq!(typed("vanish b n-b")?, "n-b: its VM has vanished\n");
    assert_eq!(cloud.vm("b").await?, None);

    typed("fail create permission-denied --times=1 --message=no")?;
    let error = create("c").await.unwrap_err();
    assert_eq!((error.code, error.message.as_str()), (Code::PermissionDenied, "no"));
    assert_eq!(typed("faults")?, "No faults\n");
    typed("quota 1")?;
    assert_eq!(create("c").await.unwrap_err().code, Code::ResourceExhausted);
    typed("quota 0 --class=other")?;
    typed("quota 5")?;
    typed("never-join")?;
    assert_eq!(
        typed("faults")?,
        "fault 2: the quota of VMs is 0, for the class other\n\
         fault 3: the quota of VMs is 5\n\
         fault 4: new VMs never join\n"
    );
    create("c").await?;
    assert_eq!(typed("clear 4")?, "cleared fault 4: new VMs never join\n");
    typed("bad-image --after=100ms")?;
    create("d").await?;
    wait_for(&world, "n-d", "Ready", "False").await?;
    assert!(Api::<Node>::all(world.control().client()).get_opt("n-c").await?.is_none());
    typed("recover c d")?;
    wait_for(&world, "n-c", "Ready", "True").await?;
    wait_for(&world, "n-d", "Ready", "True").await?;
    assert_eq!(typed("clear")?.lines().count(), 3);

    for (line, complaint) in [
        ("silence nobody", "no VM belongs to \"nobody\""),
        ("silence", "<NAME|--all>"),
        ("condition a Ready=maybe", "True, False or Unknown"),
        ("fail boot Internal", "expected one of create,"),
        ("fail create Oops", "ResourceExhausted"),
        ("fail volumes Internal --class=a", "has no class"),
        ("quota many", "invalid value 'many'"),
        ("clear 4", "there is no fault 4"),
        ("--join-delay=1s vms", "takes none of the flags"),
    ] {
        let error = typed(line).unwrap_err().to_string();
        assert!(error.contains(complaint), "{line}: {error}");
    }
    assert_eq!(cloud.faults().await?, []);
    let absent = format!("--endpoint=unix://{}/none.sock vms", world.control().dir().display());
    for (line, complaint) in [("", "--listen"), ("vms", "--endpoint"), (&absent, "no answer")] {
        let error = output_of(&mut mcm_sim(line)?).unwrap_err().to_string();
        assert!(error.contains(complaint), "{line}: {error}");
    }
    world.finish()
}
