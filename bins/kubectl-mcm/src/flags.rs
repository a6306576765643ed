//! The command line.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgAction, Args, Parser, Subcommand};
use jiff::SignedDuration;
use mcm_core::Kind;
use mcm_k8s::{ConnectOptions, OperatorClient};

use crate::output::Format;

/// Inspect and manage the machines of the machine controller manager
#[derive(Parser)]
#[command(bin_name = "kubectl mcm", version)]
pub(crate) struct Flags {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Output format, instead of text
    #[arg(short, long, global = true, value_name = "FORMAT")]
    pub(crate) output: Option<Format>,
    #[command(flatten)]
    pub(crate) clusters: ClusterFlags,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Clusters")]
pub(crate) struct ClusterFlags {
    /// The namespace of the Machines [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The kubeconfig of the Machines [default: KUBECONFIG, then ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in that kubeconfig
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig of the Nodes, if they are in another cluster
    #[arg(long, global = true, value_name = "FILE")]
    target_kubeconfig: Option<PathBuf>,
    /// The context of the Nodes, if they are in another cluster
    #[arg(long, global = true, value_name = "CONTEXT")]
    target_context: Option<String>,
    /// How long one request may take; 0 for no limit [default: 1m]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_timeout)]
    pub(crate) request_timeout: Option<Duration>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show deployments, sets and machines as a tree, with any problems
    Status {
        /// Show only this deployment
        #[arg(value_parser = deployment)]
        deployment: Option<ObjectName>,
        /// Watch for changes
        #[arg(short, long)]
        watch: bool,
    },
    /// Explain what a machine or deployment waits for, what happens next, and what you can do
    Explain {
        /// Its name, or machine/NAME, or machinedeployment/NAME
        #[arg(value_name = "MACHINE|DEPLOYMENT", value_parser = any_kind)]
        object: ObjectName,
    },
    /// Preserve a machine and its VM for a time, even if it fails
    Preserve {
        #[arg(value_parser = machine)]
        machine: ObjectName,
        /// Start the preservation only when the machine fails
        #[arg(long)]
        when_failed: bool,
    },
    /// End a machine's preservation, or delete a retained machine
    Release {
        #[arg(value_parser = machine)]
        machine: ObjectName,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
    /// Drain and delete a machine, so that its set creates another
    Replace {
        #[arg(value_parser = machine)]
        machine: ObjectName,
        /// Make the successor first, and delete the machine once that is available
        #[arg(long)]
        surge: bool,
        /// Why it is replaced, as Events and `explain` show it
        #[arg(long, requires = "surge", value_name = "TEXT")]
        reason: Option<String>,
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
    /// Replace every machine, by the deployment's strategy
    Restart {
        #[arg(value_parser = deployment)]
        deployment: ObjectName,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
    /// Pause the rollout; scaling and repairs continue
    Pause {
        #[arg(value_parser = deployment)]
        deployment: ObjectName,
    },
    /// Resume a paused or halted rollout
    Resume {
        #[arg(value_parser = deployment)]
        deployment: ObjectName,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
    /// Roll back to an earlier template
    Undo {
        #[arg(value_parser = deployment)]
        deployment: ObjectName,
        /// The revision, as `status` shows it; 0 for the previous one
        #[arg(long, default_value_t = 0, value_name = "NUMBER")]
        to_revision: u32,
        #[command(flatten)]
        confirm: ConfirmFlag,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct PoolFlags {
    #[arg(value_parser = deployment)]
    deployment: Option<ObjectName>,
    /// Every deployment of the namespace, and every set that has none
    #[arg(long)]
    all: bool,
}

impl PoolFlags {
    /// `None` stands for all.
    pub(crate) fn name(&self) -> Option<&str> {
        self.deployment.as_ref().map(|deployment| deployment.name.as_str())
    }
}

#[derive(Args)]
pub(crate) struct ConfirmFlag {
    /// Do not ask for confirmation before VMs are deleted
    #[arg(short, long)]
    pub(crate) yes: bool,
}

impl ClusterFlags {
    pub(crate) async fn open(&self) -> Result<OperatorClient> {
        // An unset variable in a script gives an empty flag, which kubectl treats as absent.
        let given = |flag: &Option<String>| flag.clone().filter(|value| !value.is_empty());
        let to = ConnectOptions {
            kubeconfig: self.kubeconfig.clone(),
            context: given(&self.context),
            namespace: given(&self.namespace),
            target_kubeconfig: self.target_kubeconfig.clone(),
            target_context: given(&self.target_context),
            request_timeout: self.request_timeout,
        };
        Ok(OperatorClient::open(&to, concat!("kubectl-mcm/", env!("CARGO_PKG_VERSION"))).await?)
    }

    /// Adds the flags without which a pasted command would reach another cluster or namespace.
    pub(crate) fn append_to(&self, command: &str) -> String {
        let path = |flag: &Option<PathBuf>| flag.as_ref().map(|path| path.display().to_string());
        let mut flags = vec![
            ("--namespace", self.namespace.clone()),
            ("--context", self.context.clone()),
            ("--kubeconfig", path(&self.kubeconfig)),
        ];
        if command.starts_with("kubectl mcm ") {
            flags.push(("--target-context", self.target_context.clone()));
            flags.push(("--target-kubeconfig", path(&self.target_kubeconfig)));
        }
        let given = flags.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
        given.fold(command.to_owned(), |line, (flag, value)| {
            format!("{line} {flag}={}", quoted(&value))
        })
    }
}

fn quoted(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// A command-line argument of the form `NAME` or `KIND/NAME`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ObjectName {
    /// `None` if it may be a Machine or a MachineDeployment.
    pub(crate) kind: Option<Kind>,
    pub(crate) name: String,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kind) = self.kind {
            write!(f, "{}/", kind.resource().kind.to_lowercase())?;
        }
        f.write_str(&self.name)
    }
}

fn any_kind(text: &str) -> Result<ObjectName, String> {
    let Some((resource, name)) = text.split_once('/') else {
        return Ok(ObjectName { kind: None, name: text.to_owned() });
    };
    let resource = resource.to_lowercase();
    let kind = match resource.strip_suffix(".machine.sapcloud.io").unwrap_or(&resource) {
        "machine" | "machines" | "mc" => Kind::Machine,
        "machinedeployment" | "machinedeployments" | "mcd" => Kind::MachineDeployment,
        _ => return Err("the kind must be machine or machinedeployment".to_owned()),
    };
    Ok(ObjectName { kind: Some(kind), name: name.to_owned() })
}

fn of_kind(kind: Kind, text: &str) -> Result<ObjectName, String> {
    match any_kind(text)? {
        ObjectName { kind: Some(other), .. } if other != kind => {
            Err(format!("it must be a {kind:?}"))
        }
        ObjectName { name, .. } => Ok(ObjectName { kind: Some(kind), name }),
    }
}

fn machine(text: &str) -> Result<ObjectName, String> {
    of_kind(Kind::Machine, text)
}

fn deployment(text: &str) -> Result<ObjectName, String> {
    of_kind(Kind::MachineDeployment, text)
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
    fn a_name_may_have_its_kind_but_no_other() {
        for (text, want) in [
            ("a", Some("machine/a")),
            ("mc/a", Some("machine/a")),
            ("Machine.machine.sapcloud.io/a.b", Some("machine/a.b")),
            ("mcd/a", None),
            ("node/a", None),
            ("machine.cluster.x-k8s.io/a", None),
        ] {
            assert_eq!(machine(text).ok().map(|it| it.to_string()).as_deref(), want, "{text}");
        }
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
            ("unsuspend a --all", false),
            ("suspend a --for=0s", false),
            ("suspend a --for=30", false),
            ("suspend a --for=30M", false),
            ("replace a --reason=x", false),
        ] {
            let words = ["mcm"].into_iter().chain(line.split_whitespace());
            assert_eq!(Flags::try_parse_from(words).is_ok(), is_valid, "{line}");
        }
    }

    #[test]
    fn a_suggested_command_reaches_the_same_clusters() {
        let line = ["mcm", "status", "-nshoot", "--context=Jo's", "--target-kubeconfig=/t"];
        let clusters = Flags::parse_from(line).clusters;
        let common = r"--namespace=shoot --context='Jo'\''s'";
        assert_eq!(clusters.append_to("kubectl get mc"), format!("kubectl get mc {common}"));
        let own = format!("kubectl mcm release a {common} --target-kubeconfig=/t");
        assert_eq!(clusters.append_to("kubectl mcm release a"), own);
    }
}
