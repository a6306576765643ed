//! `kubectl mcm`. Its answers come from `mcm_core::inspect`; this program asks, shows and writes.

mod change;
mod completion;
mod duration;
mod explain;
mod flags;
mod output;
mod rollout;
mod status;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use mcm_core::inspect::OperatorCommand;

use crate::flags::{Command, Flags, RolloutCommand};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match completion::words_to_complete() {
        Some(words) => completion::answer(&words).await,
        None => match Flags::try_parse() {
            Ok(flags) => run(&flags).await,
            // kubectl ends with 1 on a mistake in its arguments too.
            Err(error) => {
                let _ = error.print();
                return ExitCode::from(u8::from(error.use_stderr()));
            }
        },
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::ReaderGone>() => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", output::harmless(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: &Flags) -> Result<()> {
    let (client, format) = (&flags.place.open().await?, flags.output);
    let (order, target, yes) = match &flags.command {
        Command::Status { deployment, watch } => {
            let name = deployment.as_ref().map(|deployment| deployment.name.as_str());
            return status::run(client, name, *watch, format).await;
        }
        Command::Explain { object } => return explain::run(client, object, flags).await,
        Command::Rollout(RolloutCommand::Status { deployment, watch, timeout }) => {
            let waiting = rollout::Waiting { watch: *watch, timeout: *timeout };
            return rollout::run(client, deployment, waiting, format).await;
        }
        Command::Preserve { machine, when_failed: false } => {
            (OperatorCommand::Preserve, machine, false)
        }
        Command::Preserve { machine, .. } => (OperatorCommand::PreserveWhenFailed, machine, false),
        Command::Release { machine, consent } => (OperatorCommand::Release, machine, consent.yes),
        Command::Replace { machine, consent } => (OperatorCommand::Replace, machine, consent.yes),
        Command::Rollout(RolloutCommand::Pause { deployment }) => {
            (OperatorCommand::Pause, deployment, false)
        }
        Command::Rollout(RolloutCommand::Resume { deployment, consent }) => {
            (OperatorCommand::Resume, deployment, consent.yes)
        }
        Command::Rollout(RolloutCommand::Restart { deployment, consent }) => {
            (OperatorCommand::Restart, deployment, consent.yes)
        }
        Command::Rollout(RolloutCommand::Undo { deployment, to_revision, consent }) => {
            (OperatorCommand::Undo((*to_revision).into()), deployment, consent.yes)
        }
    };
    change::run(client, order, target, yes, format).await
}
