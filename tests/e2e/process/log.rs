//! The fields of the JSON log.

use super::*;

#[tokio::test]
async fn lines_name_their_object_a_calls_purpose_and_a_deletions_reason() -> Result<()> {
    let json = "--log-format=json";
    let world =
        World::builder().flag(Binary::Machine, json).flag(Binary::Set, json).start().await?;
    let machine = world.run_pool("pool", 1, json!({})).await?.remove(0);
    world.scale::<MachineDeployment>("pool", 0).await?;
    for (controller, field, value) in
        [(Binary::Machine, "purpose", "Creation"), (Binary::Set, "reason", "ScaleDown")]
    {
        let replica = world.replica(controller)?;
        let marker = format!(r#""{field}":"{value}""#);
        world.wait_for_log(&replica, &marker).await?;
        let log = replica.log()?;
        let line = log.lines().find(|line| line.contains(&marker)).context("no line")?;
        let line: serde_json::Value = serde_json::from_str(line)?;
        let object = ["kind", "namespace", "name"].map(|field| &line[field]);
        assert_eq!(object, ["Machine", NAMESPACE, &machine], "{line}");
    }
    world.finish()
}
