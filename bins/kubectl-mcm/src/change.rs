//! The commands that write. Each lists the VMs that it may delete, and asks for confirmation.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcm_core::inspect::{PlannedChange, PoolChange, Snapshot};
use mcm_k8s::OperatorClient;
use serde::Serialize;

use crate::flags::ObjectName;
use crate::output::{self, Format, HEADING, PLAIN, PROBLEM, Text};

/// Each conflict with a controller's write takes one attempt, and so does each confirmation.
const MAX_ATTEMPTS: usize = 10;
/// A change that has to wait for a controller looks this often, with a pause between.
const MAX_POLLS: usize = 60;
const POLL_PAUSE: Duration = Duration::from_millis(250);
const HALF_DONE: &str = ". The command may be half done; repeat it to finish";

#[derive(Serialize)]
struct ChangeOutput<'a> {
    object: String,
    changed: bool,
    #[serde(flatten)]
    change: &'a PlannedChange,
}

/// The change to each object that a command is for.
pub(crate) type Changes = Vec<(ObjectName, PlannedChange)>;

/// Makes the changes that `plan` finds, after one confirmation for all of them. An object whose
/// write fails keeps no other from being changed.
pub(crate) async fn run(
    client: &OperatorClient,
    plan: impl Fn(&Snapshot) -> Result<Changes>,
    yes: bool,
    format: Option<Format>,
) -> Result<()> {
    let mut confirmed = BTreeMap::<String, PlannedChange>::new();
    let (mut done, mut changes) = (Changes::new(), Changes::new());
    let mut failed = BTreeMap::new();
    // The first plan of each change that takes several.
    let mut begun = BTreeMap::<String, PlannedChange>::new();
    let attempts = async {
        let (mut attempt, mut polls) = (0, 0);
        while attempt < MAX_ATTEMPTS + polls {
            attempt += 1;
            let snapshot = client.snapshot().await?;
            changes = plan(&snapshot)?;
            changes.retain(|(object, _)| done.iter().all(|(other, _)| other != object));
            changes.retain(|(object, _)| !failed.contains_key(&object.to_string()));
            if attempt == 1 {
                output::print_notes(snapshot.notes());
            }
            // What a change risks is judged by the state before its own first write.
            for (object, change) in &mut changes {
                if let Some(first) = begun.get(&object.to_string()) {
                    change.warning.clone_from(&first.warning);
                    change.at_risk.clone_from(&first.at_risk);
                }
            }
            if warn(&changes, &mut confirmed) && !yes {
                confirm(snapshot.namespace())?;
                // Plan again: the prompt may have taken long, and a precondition covers one object.
                continue;
            }
            for (object, change) in std::mem::take(&mut changes) {
                match client.apply(&change).await {
                    Ok(()) if change.is_partial => {
                        polls += 1;
                        ensure!(
                            polls < MAX_POLLS,
                            "{object} has the request, but machine-controller has not taken it up, \
                             so the default length applies; repeat the command once that runs"
                        );
                        if change.requests.is_empty() {
                            tokio::time::sleep(POLL_PAUSE).await;
                        }
                        begun.entry(object.to_string()).or_insert_with(|| change.clone());
                        changes.push((object, change));
                    }
                    Ok(()) => done.push((object, change)),
                    Err(error) if error.is_stale() => changes.push((object, change)),
                    Err(error) => {
                        let name = object.to_string();
                        let has_parts = change.requests.len() > 1 || begun.contains_key(&name);
                        let advice = if has_parts { HALF_DONE } else { "" };
                        failed.insert(name, format!("{error}{advice}"));
                    }
                }
            }
            if changes.is_empty() {
                return Ok(());
            }
        }
        let names = Vec::from_iter(changes.iter().map(|(object, _)| object.to_string()));
        bail!("{} keeps changing; try again", names.join(", "))
    };
    let mut ended = attempts.await;
    if !failed.is_empty() {
        let causes = failed.into_values().chain(ended.err().map(|error| format!("{error:#}")));
        ended = Err(anyhow!(Vec::from_iter(causes).join("; ")));
    }
    // A closed pipe ends the program, so nothing is printed before the last write.
    ended.and(done.iter().try_for_each(|(object, change)| report(object, change, format)))
}

/// Names each pool. An emergency stop that has found none must not look like a success.
pub(crate) fn by_object(changes: Vec<PoolChange>, snapshot: &Snapshot) -> Result<Changes> {
    if changes.is_empty() {
        bail!("there is no deployment or set in namespace {:?}", snapshot.namespace());
    }
    let named = |(kind, name, change)| (ObjectName { kind: Some(kind), name }, change);
    Ok(changes.into_iter().map(named).collect())
}

/// Prints each preface and warning that `confirmed` does not cover, adds it there, and says if there
/// was a warning.
fn warn(changes: &Changes, confirmed: &mut BTreeMap<String, PlannedChange>) -> bool {
    let (was_asked, mut has_warned) = (!confirmed.is_empty(), false);
    let has_text = |change: &PlannedChange| change.warning.is_some() || !change.preface.is_empty();
    for (object, change) in changes.iter().filter(|(_, change)| has_text(change)) {
        if !confirmed.get(&object.to_string()).is_some_and(|it| it.covers(change)) {
            print_warning(change, was_asked && !has_warned);
            confirmed.insert(object.to_string(), change.clone());
            has_warned |= change.warning.is_some();
        }
    }
    has_warned
}

fn print_warning(change: &PlannedChange, is_again: bool) {
    let mut text = Text::default();
    if is_again {
        text.line(HEADING, "Things have changed meanwhile.");
    }
    for line in change.preface.iter().chain(&change.warning) {
        text.line(HEADING, line);
    }
    for machine in &change.at_risk {
        text.add(PLAIN, &format!("  {} ({}", machine.machine, machine.phase));
        if let Some(protection) = machine.describe_protection() {
            text.add(PLAIN, ", ").add(PROBLEM, protection);
        }
        let label = if machine.vm.is_empty() { "no VM yet" } else { "VM " };
        text.line(PLAIN, &format!("): {label}{}", machine.vm));
    }
    text.eprint();
}

fn confirm(namespace: &str) -> Result<()> {
    Text::default().add(PLAIN, &format!("Continue in namespace {namespace}? [y/N] ")).eprint();
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer).context("cannot read the answer")? == 0 {
        Text::default().line(PLAIN, "").eprint();
        bail!("there was no answer, so nothing was changed; a script must give --yes");
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => bail!("cancelled; nothing was changed"),
    }
}

pub(crate) fn report(
    target: &ObjectName,
    change: &PlannedChange,
    format: Option<Format>,
) -> Result<()> {
    let (object, changed) = (target.to_string(), !change.requests.is_empty());
    match format {
        Some(format) => format.print(&ChangeOutput { object, changed, change }),
        None => Text::default().line(PLAIN, &format!("{object} {}", change.outcome)).print(),
    }
}
