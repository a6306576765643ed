//! The command line.

mod clusters;
mod object_name;
mod pools;
mod status;

use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand};
use jiff::SignedDuration;
use mcm_core::inspect::PreservationLength;

pub(crate) use self::clusters::ClusterFlags;
pub(crate) use self::object_name::ObjectName;
use self::object_name::{any_kind, deployment, machine, name_or_provider_id};
pub(crate) use self::pools::PoolFlags;
pub(crate) use self::status::StatusFlags;
use crate::output::Format;

/// Inspect and manage the machines of the machine controller manager
#[derive(Parser)]
#[command(bin_name = "kubectl mcm", version)]
pub(crate) struct Flags {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Output format; wide adds class, zone, provider ID and cordon to `status`
    #[arg(short, long, global = true, value_name = "FORMAT")]
    output: Option<OutputChoice>,
    #[command(flatten)]
    pub(crate) clusters: ClusterFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OutputChoice {
    Json,
    Yaml,
    Wide,
}

impl Flags {
    /// `None` stands for text.
    pub(crate) fn format(&self) -> Option<Format> {
        match self.output? {
            OutputChoice::Json => Some(Format::Json),
            OutputChoice::Yaml => Some(Format::Yaml),
            OutputChoice::Wide => None,
        }
    }

    pub(crate) fn is_wide(&self) -> bool {
        self.output == Some(OutputChoice::Wide)
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show deployments, sets and machines as a tree, with any problems
    Status(StatusFlags),
    /// Explain what a machine or deployment waits for, what happens next, and what you can do
    Explain {
        /// A name, or machine/NAME, node/NAME or machinedeployment/NAME
        #[arg(value_name = "MACHINE|NODE|DEPLOYMENT", value_parser = any_kind)]
        object: ObjectName,
    },
    /// Show when and why machines went, newest first
    History {
        /// Show only this pool, machine or Node, which need not exist any longer, or this provider ID
        #[arg(value_name = "DEPLOYMENT|MACHINE|NODE", value_parser = name_or_provider_id)]
        object: Option<ObjectName>,
    },
    /// Preserve a machine and its VM for a time, even if it fails
    Preserve {
        /// The name of the machine or of its Node
        #[arg(value_parser = machine)]
        machine: ObjectName,
        /// Start the preservation only when the machine fails
        #[arg(long)]
        when_failed: bool,
        /// Preserve it for this long from now, such as 12h or 7d, even if that shortens a running
        /// preservation. With --when-failed the time counts from a failure that is yet to come
        /// [default: the preserve timeout]
        #[arg(long = "for", value_name = "DURATION", allow_hyphen_values = true)]
        length: Option<PreservationLength>,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
    /// End a machine's preservation, or delete a retained machine
    Release {
        /// The name of the machine or of its Node
        #[arg(value_parser = machine)]
        machine: ObjectName,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
    /// Drain and delete a machine, so that its set creates another
    Replace {
        /// The name of the machine or of its Node
        #[arg(value_parser = machine)]
        machine: ObjectName,
        /// Make the successor first, and delete the machine once that is available
        #[arg(long)]
        surge: bool,
        /// Why it is replaced, as Events and `explain` show it
        #[arg(long, requires = "surge", value_name = "TEXT")]
        reason: Option<String>,
        /// Skip disruption budgets, hooks and a suspension; also for a deletion that is stuck
        #[arg(long, conflicts_with_all = ["surge", "reason"])]
        force: bool,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
    /// Try failing creations and deletions again now, as after a quota was raised
    Retry {
        /// A name, or machine/NAME, node/NAME or machinedeployment/NAME
        #[arg(value_name = "MACHINE|NODE|DEPLOYMENT", value_parser = any_kind)]
        #[arg(required_unless_present = "all")]
        object: Option<ObjectName>,
        /// Every machine of the namespace
        #[arg(long, conflicts_with = "object")]
        all: bool,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
    /// Stop everything that fails, drains or deletes a machine: the emergency stop
    Suspend {
        #[command(flatten)]
        pools: PoolFlags,
        /// End the suspension after this long, such as 2h or 3d [default: at `unsuspend`]
        #[arg(long = "for", value_name = "DURATION", value_parser = parse_length)]
        length: Option<SignedDuration>,
    },
    /// End a suspension
    Unsuspend {
        #[command(flatten)]
        pools: PoolFlags,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
    /// Manage the rollout of a deployment
    #[command(subcommand)]
    Rollout(RolloutCommand),
}

#[derive(Subcommand)]
pub(crate) enum RolloutCommand {
    /// Wait until all machines are up to date and available
    Status {
        #[arg(value_parser = deployment)]
        deployment: ObjectName,
        /// Wait for the rollout; with false, print its status once
        #[arg(short, long, action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
        #[arg(default_value = "true", default_missing_value = "true")]
        watch: bool,
        /// Give up after this long; 0 for never
        #[arg(long, default_value = "0", value_name = "DURATION", value_parser = parse_timeout)]
        timeout: Duration,
    },
    /// List the revisions, each with its class and its machines
    History {
        #[arg(value_parser = deployment)]
        deployment: ObjectName,
    },
    /// Replace every machine, by the deployment's strategy
    Restart {
        #[arg(value_parser = deployment)]
        deployment: ObjectName,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
    /// Pause the rollout; scaling and repairs continue
    Pause {
        #[command(flatten)]
        pools: PoolFlags,
    },
    /// Resume a paused or halted rollout
    Resume {
        #[command(flatten)]
        pools: PoolFlags,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
    /// Roll back to an earlier template
    Undo {
        #[arg(value_parser = deployment)]
        deployment: ObjectName,
        /// The revision, as `rollout history` shows it; 0 for the previous one
        #[arg(long, default_value_t = 0, value_name = "NUMBER")]
        to_revision: u32,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
}

#[derive(Args)]
pub(crate) struct ConfirmFlag {
    /// Do not ask for confirmation before VMs are deleted
    #[arg(short, long)]
    pub(crate) yes: bool,
}

/// As with kubectl, a bare number is seconds and zero is no limit.
fn parse_timeout(text: &str) -> Result<Duration, String> {
    let span = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let span = mcm_api::duration::parse(text).map_err(|error| error.to_string())?;
            span.try_into().map_err(|_| "it must not be negative")?
        }
    };
    Ok(if span.is_zero() { Duration::MAX } else { span })
}

/// Reads a duration as the annotations are read.
fn parse_length(text: &str) -> Result<SignedDuration, String> {
    let length = mcm_core::inspect::parse_duration(text)?;
    if length.as_secs() > 0 { Ok(length) } else { Err("it must be at least 1s".to_owned()) }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Flags::command().debug_assert();
    }

    #[test]
    fn timeouts_are_parsed_as_kubectl_parses_them() {
        let seconds = |count| Some(Duration::from_secs(count));
        for (text, want) in
            [("5", seconds(5)), ("1m30s", seconds(90)), ("0s", Some(Duration::MAX)), ("-1s", None)]
        {
            assert_eq!(parse_timeout(text).ok(), want, "{text}");
        }
    }

    #[test]
    fn a_suspension_names_its_pools_and_has_a_clear_length() {
        for (line, is_valid) in [
            ("suspend a --for=1h30m", true),
            ("suspend --all --for 3d", true),
            ("suspend", false),
            ("suspend -l tier=db", true),
            ("rollout resume", false),
            ("rollout resume --all -l tier=db", false),
            ("rollout pause a -l tier=db", false),
            ("rollout resume --selector=", false),
            ("unsuspend a --all", false),
            ("suspend a --for=0s", false),
            ("suspend a --for=30", false),
            ("suspend a --for=30M", false),
            ("replace a --reason=x", false),
            ("replace a --force --surge", false),
            ("retry", false),
            ("retry a --all", false),
            ("retry --all -y", true),
            ("preserve a --when-failed --for 7d", true),
        ] {
            let words = ["mcm"].into_iter().chain(line.split_whitespace());
            assert_eq!(Flags::try_parse_from(words).is_ok(), is_valid, "{line}");
        }
    }
}
