//! A large fleet whose credentials the cloud refuses.

use std::collections::BTreeMap;

use super::*;

const MACHINES: usize = 500;
/// Everything here is done 500 times.
const TIMEOUT: Duration = Duration::from_secs(600);
/// Each class, the code with which its driver reports bad credentials, and the first retry.
const DRIVERS: [(&str, Code, SignedDuration); 2] = [
    ("precise", Code::Unauthenticated, SignedDuration::from_mins(3)),
    ("vague", Code::Unknown, SignedDuration::from_secs(5)),
];

/// When each machine of the class was asked about.
async fn attempts(world: &World, class: &str) -> Result<BTreeMap<String, Vec<Timestamp>>> {
    let mut attempts = BTreeMap::<_, Vec<_>>::new();
    for call in world.cloud().calls().await? {
        if call.call == Rpc::GetStatus && call.class == class {
            attempts.entry(call.machine).or_default().push(call.received);
        }
    }
    Ok(attempts)
}

async fn wait_for_all(world: &World, count: usize, phase: Phase) -> Result<Vec<Machine>> {
    let all_are = async || {
        let mut machines = world.list::<Machine>().await?;
        machines.retain(|it| *it.phase() == phase);
        ensure!(machines.len() == count, "{} are", machines.len());
        Ok(Some(machines))
    };
    world.eventually_within(TIMEOUT, &format!("{count} machines are {phase}"), all_are).await
}

#[tokio::test]
async fn five_hundred_machines_on_bad_credentials_fall_quiet_and_recover_at_once() -> Result<()> {
    let world = World::builder().no_target().start().await?;
    let secret = json!({"secretRef": {"name": CLASS, "namespace": NAMESPACE}});
    for (class, code, _) in DRIVERS {
        let refusal = Fault::error(Rpc::GetStatus, code, "the key is refused, request {request}");
        world.cloud().inject(refusal.class(class).credential(CREDENTIAL)).await?;
        world.create_class(class, secret.clone()).await?;
        let template = json!({"spec": {"class": {"name": class}}});
        let replicas = (MACHINES / DRIVERS.len()).try_into()?;
        world.create_deployment(class, replicas, json!({"spec": {"template": template}})).await?;
    }
    for machine in wait_for_all(&world, MACHINES, Phase::CrashLoopBackOff).await? {
        assert!(description(&machine).contains("the key is refused"), "{machine:?}");
    }
    // Sets and deployments write their last status a few seconds after its cause.
    world.wait_until_quiet(Duration::from_secs(6)).await?;

    let (writes, earlier) = (world.writes()?.len(), attempts(&world, "vague").await?);
    let have_retried = async || {
        let now = attempts(&world, "vague").await?;
        Ok(earlier.iter().all(|(name, times)| now[name].len() > times.len().max(2)))
    };
    world.eventually_within(TIMEOUT, "each machine has met a new error", have_retried).await?;
    assert_eq!(world.writes()?[writes..], []);
    for (class, code, first_wait) in DRIVERS {
        let attempts = attempts(&world, class).await?;
        assert_eq!(attempts.len(), MACHINES / DRIVERS.len());
        for (name, times) in attempts {
            let mut least = first_wait;
            for pair in times.windows(2) {
                assert!(pair[1].duration_since(pair[0]) >= least, "{name}, {code}: {times:?}");
                least = (least * 2).min(SignedDuration::from_mins(3));
            }
        }
    }

    // Its own retry would come three minutes from now, which is longer than the wait for it.
    world.create_machine("latest", json!({"spec": {"class": {"name": "precise"}}})).await?;
    world.wait_for_phase("latest", Phase::CrashLoopBackOff).await?;
    world.patch::<Secret>(CLASS, json!({"stringData": {"apiKey": "the-corrected-key"}})).await?;
    let is_retried = async || Ok(attempts(&world, "precise").await?["latest"].len() > 1);
    world.eventually("the corrected Secret is tried", is_retried).await?;
    wait_for_all(&world, MACHINES + 1, Phase::Available).await?;
    assert_eq!(world.cloud().totals().await?.created, MACHINES + 1);
    world.finish()
}
