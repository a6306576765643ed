//! `kubectl mcm`. The decisions are made in `mcm_core::inspect`; this program does the I/O.

mod change;
mod completion;
mod duration;
mod explain;
mod flags;
mod history;
mod output;
mod pause;
mod reference;
mod retry;
mod revisions;
mod rollout;
mod status;
mod suspend;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use jiff::Timestamp;
use mcm_core::Kind;
use mcm_core::inspect::OperatorCommand::*;
use mcm_core::inspect::Snapshot;

use crate::flags::{Command, Flags, RolloutCommand};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match completion::words_to_complete() {
        Some(words) => completion::run(&words).await,
        None if reference::is_asked_for() => reference::print(),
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
            ExitCode::from(if error.is::<status::CheckFailed>() { 2 } else { 1 })
        }
    }
}

async fn run(flags: &Flags) -> Result<()> {
    let is_status = matches!(flags.command, Command::Status(_));
    ensure!(is_status || !flags.is_wide(), "only `status` has -o wide");
    let (client, format) = (&flags.clusters.open().await?, flags.format());
    let (command, target, yes) = match &flags.command {
        Command::Status(own) => return status::run(client, own, flags).await,
        Command::History { object } => return history::run(client, object.as_ref(), format).await,
        Command::Explain { object } => return explain::run(client, object, flags).await,
        Command::Rollout(RolloutCommand::Status { deployment, watch, timeout }) => {
            return rollout::run(client, deployment, *watch, *timeout, format).await;
        }
        Command::Suspend { pools, length } => {
            return suspend::run(client, pools, *length, format).await;
        }
        Command::Unsuspend { pools, confirm } => {
            let plan =
                |snapshot: &Snapshot| pools.select(snapshot.unsuspend(pools.name())?, snapshot);
            return change::run(client, plan, confirm.yes, format).await;
        }
        Command::Rollout(RolloutCommand::History { deployment }) => {
            return revisions::run(client, deployment, format).await;
        }
        Command::Retry { object, confirm, .. } => {
            return retry::run(client, object.as_ref(), confirm.yes, format).await;
        }
        Command::Preserve { machine, when_failed, length: Some(length), confirm } => {
            let (from, when_failed) = (Timestamp::now(), *when_failed);
            (PreserveFor { length, from, when_failed }, machine, confirm.yes)
        }
        Command::Preserve { machine, when_failed: false, .. } => (Preserve, machine, false),
        Command::Preserve { machine, .. } => (PreserveWhenFailed, machine, false),
        Command::Release { machine, confirm } => (Release, machine, confirm.yes),
        Command::Replace { machine, force: true, confirm, .. } => {
            (ReplaceByForce, machine, confirm.yes)
        }
        Command::Replace { machine, surge: false, confirm, .. } => (Replace, machine, confirm.yes),
        Command::Replace { machine, reason, confirm, .. } => {
            let reason = reason.as_deref().filter(|reason| !reason.trim().is_empty());
            (ReplaceWithSurge(reason.unwrap_or("kubectl mcm replace")), machine, confirm.yes)
        }
        Command::Rollout(RolloutCommand::Pause { pools }) => {
            return pause::run(client, Pause, pools, false, format).await;
        }
        Command::Rollout(RolloutCommand::Resume { pools, confirm }) => {
            return pause::run(client, Resume, pools, confirm.yes, format).await;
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
