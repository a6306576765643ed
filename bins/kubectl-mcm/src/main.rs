//! `kubectl mcm`. The decisions are made in `mcm_core::inspect`; this program does the I/O.

mod change;
mod completion;
mod duration;
mod explain;
mod flags;
mod output;
mod rollout;
mod status;
mod suspend;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use mcm_core::Kind;
use mcm_core::inspect::OperatorCommand::*;
use mcm_core::inspect::Snapshot;

use crate::flags::{Command, Flags, RolloutCommand};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match completion::words_to_complete() {
        Some(words) => completion::run(&words).await,
        None => match Flags::try_parse() {
            Ok(flags) => run(&flags).await,
            // clap would exit with 2 on a usage error, and kubectl exits with 1.
            Err(error) => {
                let _ = error.print();
                return ExitCode::from(u8::from(error.use_stderr()));
            }
        },
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", output::sanitize(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: &Flags) -> Result<()> {
    let (client, format) = (&flags.clusters.open().await?, flags.output);
    let (command, target, yes) = match &flags.command {
        Command::Status { deployment, watch } => {
            let name = deployment.as_ref().map(|deployment| deployment.name.as_str());
            return status::run(client, name, *watch, format).await;
        }
        Command::Explain { object } => return explain::run(client, object, flags).await,
        Command::Rollout(RolloutCommand::Status { deployment, watch, timeout }) => {
            return rollout::run(client, deployment, *watch, *timeout, format).await;
        }
        Command::Suspend { pools, length } => {
            return suspend::run(client, pools.name(), *length, format).await;
        }
        Command::Unsuspend { pools, confirm } => {
            let plan = |snapshot: &Snapshot| {
                let changes = snapshot.unsuspend(pools.name())?;
                change::by_object(changes, snapshot)
            };
            return change::run(client, plan, confirm.yes, format).await;
        }
        Command::Preserve { machine, when_failed: false } => (Preserve, machine, false),
        Command::Preserve { machine, .. } => (PreserveWhenFailed, machine, false),
        Command::Release { machine, confirm } => (Release, machine, confirm.yes),
        Command::Replace { machine, surge: false, confirm, .. } => (Replace, machine, confirm.yes),
        Command::Replace { machine, reason, confirm, .. } => {
            let reason = reason.as_deref().filter(|reason| !reason.trim().is_empty());
            (ReplaceWithSurge(reason.unwrap_or("kubectl mcm replace")), machine, confirm.yes)
        }
        Command::Rollout(RolloutCommand::Pause { deployment }) => (Pause, deployment, false),
        Command::Rollout(RolloutCommand::Resume { deployment, confirm }) => {
            (Resume, deployment, confirm.yes)
        }
        Command::Rollout(RolloutCommand::Restart { deployment, confirm }) => {
            (Restart, deployment, confirm.yes)
        }
        Command::Rollout(RolloutCommand::Undo { deployment, to_revision, confirm }) => {
            (Undo((*to_revision).into()), deployment, confirm.yes)
        }
    };
    let plan = |snapshot: &Snapshot| {
        let object = match target.kind {
            Some(Kind::MachineDeployment) => target.clone(),
            _ => target.find_machine(snapshot)?,
        };
        let change = snapshot.plan(command, &object.name)?;
        Ok(vec![(object, change)])
    };
    change::run(client, plan, yes, format).await
}
