//! The commands that write. Each names the VMs that it would cost, and asks.

use std::io;

use anyhow::{Context, Result, bail};
use mcm_core::inspect::{OperatorCommand, PlannedChange};
use mcm_k8s::{OperatorClient, OperatorError};
use serde::Serialize;

use crate::flags::Target;
use crate::output::{self, AMISS, Format, HEADING, PLAIN, Text};

/// A busy controller may overtake a few.
const ATTEMPTS: usize = 10;

#[derive(Serialize)]
struct Report<'a> {
    object: String,
    changed: bool,
    #[serde(flatten)]
    action: &'a PlannedChange,
}

pub(crate) async fn run(
    client: &OperatorClient,
    order: OperatorCommand,
    target: &Target,
    yes: bool,
    format: Option<Format>,
) -> Result<()> {
    let mut agreed: Option<PlannedChange> = None;
    for attempt in 0..ATTEMPTS {
        let snapshot = client.snapshot().await?;
        let action = snapshot.action(order, &target.name)?;
        if attempt == 0 {
            output::print_notes(snapshot.notes());
        }
        if action.warning.is_some() && !agreed.as_ref().is_some_and(|it| it.covers(&action)) {
            warn(&action, agreed.is_some());
            if !yes {
                ask(snapshot.namespace())?;
            }
            agreed = Some(action.clone());
            // The answer may have taken long, and the write's precondition covers only one object.
            if !yes {
                continue;
            }
        }
        match write(client, &action).await {
            Ok(()) => return report(target, &action, format),
            Err(error) if error.is_stale() => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("{target} keeps changing; try again")
}

async fn write(client: &OperatorClient, action: &PlannedChange) -> Result<(), OperatorError> {
    for request in &action.requests {
        client.write(request).await?;
    }
    Ok(())
}

fn warn(action: &PlannedChange, is_again: bool) {
    let mut text = Text::default();
    if is_again {
        text.line(HEADING, "Things have changed meanwhile.");
    }
    text.line(HEADING, action.warning.as_deref().unwrap_or_default());
    for loss in &action.losses {
        let vm =
            if loss.vm.is_empty() { "no VM yet".to_owned() } else { format!("VM {}", loss.vm) };
        text.add(PLAIN, &format!("  {} ({}", loss.machine, loss.phase));
        if let Some(kept) = loss.kept {
            text.add(PLAIN, ", ").add(AMISS, kept);
        }
        text.line(PLAIN, &format!("): {vm}"));
    }
    text.print_aside();
}

fn ask(namespace: &str) -> Result<()> {
    Text::default().add(PLAIN, &format!("Go on, in namespace {namespace}? [y/N] ")).print_aside();
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer).context("cannot read the answer")? == 0 {
        Text::default().line(PLAIN, "").print_aside();
        bail!("there was no answer, so nothing was changed; a script must give --yes");
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => bail!("cancelled; nothing was changed"),
    }
}

fn report(target: &Target, action: &PlannedChange, format: Option<Format>) -> Result<()> {
    let (object, changed) = (target.to_string(), !action.requests.is_empty());
    match format {
        Some(format) => format.print(&Report { object, changed, action }),
        None => Text::default().line(PLAIN, &format!("{object} {}", action.outcome)).print(),
    }
}
