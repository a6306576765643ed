//! The bootstrap token with which a new VM joins.

use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use kube::config::AuthInfo;
use mcm_sim::control_plane::read_config;

use super::*;

const GROUP: &str = "system:bootstrappers:workers";

fn field(secret: &Secret, key: &str) -> String {
    String::from_utf8_lossy(&secret.data.as_ref().unwrap()[key].0).into_owned()
}

/// The token in the user data of the machine's VM.
async fn token_of(world: &World, machine: &str) -> Result<String> {
    let vm = world.eventually("a VM", async || world.cloud().vm(machine).await).await?;
    let token = vm.user_data.strip_prefix("join --token=");
    let token = token.and_then(|rest| rest.strip_suffix(&format!(" --name={machine}")));
    Ok(token.with_context(|| format!("the user data is {:?}", vm.user_data))?.to_owned())
}

/// Whom the target cluster takes the bearer of `token` for.
async fn log_in(world: &World, token: &str) -> Result<UserInfo> {
    let mut config = read_config(&world.target().kubeconfig(User::Target)).await?;
    config.auth_info = AuthInfo { token: Some(token.into()), ..AuthInfo::default() };
    let reviews = Api::<SelfSubjectReview>::all(config.try_into()?);
    let review = async || {
        let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await?;
        Ok(review.status.and_then(|status| status.user_info))
    };
    world.eventually("the token authenticates", review).await
}

async fn wait_for_tokens(world: &World, tokens: &[&String]) -> Result<()> {
    let mut wanted: Vec<_> = tokens.iter().map(|it| it.as_str()).collect();
    wanted.sort_unstable();
    let are_stored = async || {
        let token = |it| format!("{}.{}", field(it, "token-id"), field(it, "token-secret"));
        let secrets = world.bootstrap_tokens().await?;
        let stored: Vec<_> = secrets.iter().map(token).collect();
        ensure!(stored == wanted, "they are {stored:?}");
        Ok(())
    };
    world.eventually(&format!("the tokens are {wanted:?}"), are_stored).await
}

#[tokio::test]
async fn each_machine_has_a_working_token_of_its_own_until_it_joins_or_goes() -> Result<()> {
    let world = World::without_sets()
        .cloud(|it| it.host.joins = false)
        .flag(Binary::Machine, &format!("--bootstrap-token-auth-extra-groups={GROUP}"))
        .flag(Binary::Machine, "--v=9")
        .start()
        .await?;

    let before = Timestamp::now();
    world.create_machine("one-abcde", json!({"spec": {"creationTimeout": "1h"}})).await?;
    let first = token_of(&world, "one-abcde").await?;
    let secret = world.bootstrap_tokens().await?.remove(0);
    assert_eq!(secret.name_any(), "bootstrap-token-616263");
    assert_eq!(first, format!("616263.{}", field(&secret, "token-secret")));
    assert_eq!(field(&secret, "usage-bootstrap-authentication"), "true");
    assert_eq!(field(&secret, "usage-bootstrap-signing"), "true");
    assert!(field(&secret, "description").contains("\"one-abcde\""));
    let expected = seconds_after(before, 3599)..=seconds_after(Timestamp::now(), 3601);
    assert!(expected.contains(&field(&secret, "expiration").parse::<Timestamp>()?));

    // Without a timeout, the token that the VM has must last. It logs in further down.
    world.wait_for_phase("one-abcde", Phase::Pending).await?;
    world.patch::<Machine>("one-abcde", json!({"spec": {"creationTimeout": "0s"}})).await?;
    let is_lasting = async || {
        let secrets = world.bootstrap_tokens().await?;
        let lasts = |it: &Secret| !it.data.as_ref().unwrap().contains_key("expiration");
        Ok(matches!(&secrets[..], [it] if it.name_any() == secret.name_any() && lasts(it)))
    };
    world.eventually("the token has no expiry", is_lasting).await?;

    // The usual token id is the same for the first two, and undefined for the last.
    let names = ["two-abcde", "three-abcxy", "a"];
    for name in names {
        world.create_machine(name, json!({})).await?;
    }
    let second = token_of(&world, names[0]).await?;
    let third = token_of(&world, names[1]).await?;
    let short = token_of(&world, names[2]).await?;
    wait_for_tokens(&world, &[&first, &second, &third, &short]).await?;
    for token in [&first, &second, &third, &short] {
        let user = log_in(&world, token).await?;
        assert_eq!(user.username.unwrap(), format!("system:bootstrap:{}", &token[..6]));
        assert!(user.groups.unwrap().contains(&GROUP.to_owned()));
    }

    world.cloud().let_in("one-abcde").await?;
    world.wait_for_phase("one-abcde", Phase::Running).await?;
    wait_for_tokens(&world, &[&second, &third, &short]).await?;

    // The process that deletes a token need not be the one that made it.
    let log = world.replica(Binary::Machine)?.log()?;
    world.restart(Binary::Machine).await?;
    world.cloud().let_in("two-abcde").await?;
    wait_for_tokens(&world, &[&third, &short]).await?;
    world.delete::<Machine>("three-abcxy").await?;
    wait_for_removal(&world, "three-abcxy").await?;
    wait_for_tokens(&world, &[&short]).await?;

    assert_eq!(field(&world.get(CLASS).await?, "userData"), USER_DATA);
    let shown = json!([log, world.list::<Machine>().await?, world.list::<Event>().await?]);
    for secret in [&first[7..], &second[7..], &third[7..], &short[7..], CREDENTIAL] {
        assert!(!shown.to_string().contains(secret), "{secret} is shown");
    }
    world.finish()
}
