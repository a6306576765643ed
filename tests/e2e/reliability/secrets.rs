//! A driver that repeats its Secret in every error.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// Part of every secret value. It is too short and plain to be taken for a key.
const MARK: &str = "zqxmarkjvw";
const FORMS: [&str; 4] = ["{secret}", "{secret:json}", "{secret:base64}", "{secret:json:base64}"];

/// The text itself, and what it becomes at each position within something in base64.
fn spellings(secret: &str) -> Vec<String> {
    let encoded = (0..3).map(|skipped| {
        let rest = &secret.as_bytes()[skipped..];
        BASE64_STANDARD.encode(&rest[..rest.len() / 3 * 3])
    });
    encoded.chain([secret.to_owned()]).collect()
}

#[tokio::test]
async fn what_a_driver_echoes_shows_in_no_log_status_event_or_metric() -> Result<()> {
    let verbose = World::builder().flag(Binary::Machine, "--v=10").flag(Binary::Set, "--v=10");
    let world = verbose.without_class().start().await?;
    let cloud = world.cloud();
    let data = json!({
        "password": format!("a\"{MARK}\\<&>"),
        "keyFile": format!("{{\n  \"key\": \"{MARK}0123456789\",\n  \"id\": \"{MARK}\"\n}}\n"),
        "userData": format!("#!/bin/sh\nA={MARK}\njoin \"<<BOOTSTRAP_TOKEN>>\"\necho {MARK} {MARK}\n"),
    });
    let applied = json!({keys::annotation::KUBECTL_LAST_APPLIED: data.to_string()});
    let secret = json!({"metadata": {"annotations": applied}, "stringData": data});
    world.create_secret(CLASS, secret).await?;
    let echo = |call, form: &str| Fault::error(call, Code::Unknown, &format!("echo {form} end"));
    cloud.inject(echo(Rpc::List, &FORMS.join(" "))).await?;
    let class = json!({"secretRef": {"name": CLASS, "namespace": NAMESPACE}});
    world.create_class(CLASS, class).await?;

    cloud.configure(|it| it.host.joins = false).await?;
    let mut names = Vec::new();
    for call in [Rpc::GetStatus, Rpc::Create, Rpc::Initialize, Rpc::Delete] {
        for form in FORMS {
            let name = format!("{call:?}-{}", names.len()).to_lowercase();
            cloud.inject(echo(call, form).machine(&name)).await?;
            world.create_machine(&name, json!({})).await?;
            names.push(name);
        }
    }
    for name in names.iter().filter(|name| name.starts_with("delete")) {
        world.wait_for_phase(name, Phase::Pending).await?;
        world.delete::<Machine>(name).await?;
    }
    for name in &names {
        let quotes = |it: &Machine| description(it).contains("message = [echo ");
        world.wait_for(name, "quotes the error", quotes).await?;
    }
    // Sets and deployments copy the errors of their machines.
    cloud.inject(echo(Rpc::Create, &FORMS.join(" "))).await?;
    world.create_deployment("pool", 1, json!({})).await?;
    let copies = |it: &MachineDeployment| json!(it.status).to_string().contains("[echo ");
    world.wait_for("pool", "quotes the error", copies).await?;
    world.wait_for_event(CLASS, "OrphanSweepFailed").await?;

    let mut secrets = vec![MARK.to_owned()];
    for token in world.bootstrap_tokens().await? {
        secrets.push(String::from_utf8(token.data.unwrap()["token-secret"].0.clone())?);
    }
    assert!(secrets.len() > 2 * FORMS.len(), "the tokens are missing");
    for user in [User::Control, User::Target] {
        secrets.push(std::fs::read_to_string(world.control().token_file(user))?);
    }
    // Each place is written in its own time.
    let quoting_places = async || {
        let places = vec![
            json!(world.list::<Machine>().await?).to_string(),
            json!(world.list::<MachineSet>().await?).to_string(),
            json!(world.list::<MachineDeployment>().await?).to_string(),
            json!(world.list::<Event>().await?).to_string(),
            world.replica(Binary::Machine)?.log()?,
        ];
        Ok(places.iter().all(|text| text.contains("[redacted]")).then_some(places))
    };
    let mut places = world.eventually("every place quotes an error", quoting_places).await?;
    places.push(world.replica(Binary::Set)?.log()?);
    for controller in Binary::BOTH {
        places.push(world.replica(controller)?.metrics().await?.text().to_owned());
    }
    for spelling in secrets.iter().flat_map(|secret| spellings(secret)) {
        let mut lines = places.iter().flat_map(|text| text.lines());
        assert_eq!(lines.find(|line| line.contains(&spelling)), None, "{spelling} shows");
    }
    world.finish()
}
