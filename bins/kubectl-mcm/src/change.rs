//! The commands that write. Each lists the VMs that it may delete, and asks for confirmation.

use std::io;

use anyhow::{Context, Result, bail};
use mcm_core::inspect::{OperatorCommand, PlannedChange};
use mcm_k8s::{OperatorClient, OperatorError};
use serde::Serialize;

use crate::flags::ObjectName;
use crate::output::{self, Format, HEADING, PLAIN, PROBLEM, Text};

/// Each conflict with a controller's write takes one attempt, and so does each confirmation.
const MAX_ATTEMPTS: usize = 10;

#[derive(Serialize)]
struct ChangeOutput<'a> {
    object: String,
    changed: bool,
    #[serde(flatten)]
    change: &'a PlannedChange,
}

pub(crate) async fn run(
    client: &OperatorClient,
    command: OperatorCommand,
    target: &ObjectName,
    yes: bool,
    format: Option<Format>,
) -> Result<()> {
    let mut confirmed: Option<PlannedChange> = None;
    for attempt in 0..MAX_ATTEMPTS {
        let snapshot = client.snapshot().await?;
        let change = snapshot.plan(command, &target.name)?;
        if attempt == 0 {
            output::print_notes(snapshot.notes());
        }
        if change.warning.is_some() && !confirmed.as_ref().is_some_and(|it| it.covers(&change)) {
            print_warning(&change, confirmed.is_some());
            confirmed = Some(change.clone());
            if !yes {
                confirm(snapshot.namespace())?;
                // Plan again: the prompt may have taken long, and a precondition covers one object.
                continue;
            }
        }
        match write(client, &change).await {
            Ok(()) => return report(target, &change, format),
            Err(error) if error.is_stale() => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("{target} keeps changing; try again")
}

async fn write(client: &OperatorClient, change: &PlannedChange) -> Result<(), OperatorError> {
    for request in &change.requests {
        client.write(request).await?;
    }
    Ok(())
}

fn print_warning(change: &PlannedChange, is_again: bool) {
    let mut text = Text::default();
    if is_again {
        text.line(HEADING, "Things have changed meanwhile.");
    }
    text.line(HEADING, change.warning.as_deref().unwrap_or_default());
    for machine in &change.at_risk {
        text.add(PLAIN, &format!("  {} ({}", machine.machine, machine.phase));
        if let Some(protection) = machine.protection {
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

fn report(target: &ObjectName, change: &PlannedChange, format: Option<Format>) -> Result<()> {
    let (object, changed) = (target.to_string(), !change.requests.is_empty());
    match format {
        Some(format) => format.print(&ChangeOutput { object, changed, change }),
        None => Text::default().line(PLAIN, &format!("{object} {}", change.outcome)).print(),
    }
}
