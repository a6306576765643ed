//! `suspend`: the emergency stop. It asks nothing, and no failed write keeps it from the others.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use mcm_core::inspect::PlannedChange;
use mcm_k8s::OperatorClient;

use crate::change;
use crate::flags::{ObjectName, PoolFlags};
use crate::output::Format;

const MAX_ROUNDS: usize = 5;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// Writes until a fresh read shows the suspension everywhere. That also covers a set that was
/// created meanwhile, and a write whose answer was lost.
pub(crate) async fn run(
    client: &OperatorClient,
    pools: &PoolFlags,
    length: Option<SignedDuration>,
    format: Option<Format>,
) -> Result<()> {
    let end = length.map(end_after).transpose()?;
    // The first plan for each pool is the one to report, since a later one finds it suspended.
    let mut first = Vec::<(ObjectName, PlannedChange)>::new();
    let (mut lacking, mut failures) = (Vec::new(), Vec::new());
    for round in 0..=MAX_ROUNDS {
        if !failures.is_empty() {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
        let snapshot = match client.snapshot_of_pools().await {
            Ok(snapshot) => snapshot,
            Err(error) if round == MAX_ROUNDS => bail!("the suspension is not confirmed: {error}"),
            Err(error) => {
                failures = vec![error.to_string()];
                continue;
            }
        };
        let changes = pools.select(snapshot.suspend(pools.name(), end)?, &snapshot)?;
        let unfinished = changes.iter().filter(|(_, change)| !change.requests.is_empty());
        lacking = unfinished.map(|(object, _)| object.clone()).collect();
        if round < MAX_ROUNDS {
            failures.clear();
            for request in changes.iter().flat_map(|(_, change)| &change.requests) {
                failures.extend(client.write(request).await.err().map(|it| it.to_string()));
            }
        }
        for (object, change) in changes {
            if first.iter().all(|(known, _)| *known != object) {
                first.push((object, change));
            }
        }
        if lacking.is_empty() {
            break;
        }
    }
    let mut suspended = first.iter().filter(|(object, _)| !lacking.contains(object));
    let printed = suspended.try_for_each(|(object, it)| change::report(object, it, format));
    if !lacking.is_empty() {
        let names = Vec::from_iter(lacking.iter().map(ObjectName::to_string)).join(", ");
        let why = failures.first().map_or("something takes the annotation back", String::as_str);
        bail!("the suspension of {names} is incomplete: {why}");
    }
    printed
}

/// Rounds up to a second, so that the suspension is never shorter than asked for.
fn end_after(length: SignedDuration) -> Result<Timestamp> {
    let second = Timestamp::now().as_second().saturating_add(length.as_secs()).saturating_add(1);
    Timestamp::from_second(second).or_else(|_| bail!("--for is too long; leave it out for no end"))
}
