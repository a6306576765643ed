//! Records every change of every Machine, so that a bound is checked at each instant.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};
use mcm_e2e::prelude::*;

/// The Machines after one change.
pub(super) struct AfterChange {
    pub(super) machines: Vec<Machine>,
    /// Whether the change was a creation.
    pub(super) created: bool,
}

impl AfterChange {
    fn available(&self) -> usize {
        let serves = |it: &&Machine| {
            let mut conditions = it.status_or_empty().conditions.iter();
            let selected = conditions.any(|c| c.reason.as_deref() == Some("SelectedForUpdate"));
            is_in_service(it) && !selected
        };
        self.machines.iter().filter(serves).count()
    }
}

/// Runs `work`, and returns how the Machines stood before it and after each change during it.
pub(super) async fn record(
    world: &World,
    work: impl Future<Output = Result<()>>,
) -> Result<Vec<AfterChange>> {
    let api = world.api::<Machine>();
    let start = api.list(&ListParams::default()).await?;
    work.await?;
    // Everything before this Machine in the watch has happened by now. Without a class name it is
    // deleted at once. With a missing class, a deletion before its first status would wait.
    world.create_machine("end", json!({"spec": {"class": {"name": ""}}})).await?;

    let mut machines: BTreeMap<_, _> =
        start.items.into_iter().map(|it| (it.name_any(), it)).collect();
    let version = start.metadata.resource_version.context("the list has no version")?;
    let mut events = Box::pin(api.watch(&WatchParams::default(), &version).await?);
    let mut history =
        vec![AfterChange { machines: machines.values().cloned().collect(), created: false }];
    loop {
        let event = events.try_next().await?.context("the watch ended early")?;
        let created = matches!(event, WatchEvent::Added(_));
        match event {
            WatchEvent::Added(machine) if machine.name_any() == "end" => break,
            WatchEvent::Added(machine) | WatchEvent::Modified(machine) => {
                machines.insert(machine.name_any(), machine)
            }
            WatchEvent::Deleted(machine) => machines.remove(&machine.name_any()),
            WatchEvent::Bookmark(_) => continue,
            WatchEvent::Error(error) => anyhow::bail!("the watch failed: {error:?}"),
        };
        history.push(AfterChange { machines: machines.values().cloned().collect(), created });
    }
    world.delete_and_wait::<Machine>("end").await?;
    Ok(history)
}

/// Runs `work`, and fails if a creation took the Machines above the end of `bounds`, or any change
/// took the available ones below its start.
pub(super) async fn within(
    world: &World,
    bounds: RangeInclusive<usize>,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let history = record(world, work).await?;
    ensure!(history.len() > 1, "no Machine changed");
    for (before, after) in history.iter().zip(&history[1..]) {
        let (count, available) = (after.machines.len(), after.available());
        ensure!(
            !after.created || count <= *bounds.end(),
            "{count} machines are outside {bounds:?}"
        );
        let floor = before.available().min(*bounds.start());
        ensure!(available >= floor, "{available} available machines are outside {bounds:?}");
    }
    Ok(())
}
