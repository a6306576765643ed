//! The command line.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgAction, Args, Parser, Subcommand};
use mcm_core::Kind;
use mcm_k8s::{ConnectOptions, OperatorClient};

use crate::output::Format;

/// Shows and steers the machines of the machine controller manager
#[derive(Parser)]
#[command(bin_name = "kubectl mcm", version)]
pub(crate) struct Flags {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print data in place of text
    #[arg(short, long, global = true, value_name = "FORMAT")]
    pub(crate) output: Option<Format>,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Clusters")]
pub(crate) struct Place {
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
    #[arg(long, global = true, value_name = "DURATION", value_parser = limit)]
    pub(crate) request_timeout: Option<Duration>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show deployments, sets and machines as a tree, with whatever is amiss
    Status {
        /// Show only this one
        #[arg(value_parser = deployment)]
        deployment: Option<Target>,
        /// Show it again whenever it changes
        #[arg(short, long)]
        watch: bool,
    },
    /// Say what a machine or deployment waits for, what happens next, and what you can do
    Explain {
        /// Its name, or machine/NAME, or machinedeployment/NAME
        #[arg(value_name = "MACHINE|DEPLOYMENT", value_parser = either)]
        object: Target,
    },
    /// Keep a machine and its VM for a while, even if it fails
    Preserve {
        #[arg(value_parser = machine)]
        machine: Target,
        /// Begin only when it fails
        #[arg(long)]
        when_failed: bool,
    },
    /// End a machine's preservation, or delete a retained machine
    Release {
        #[arg(value_parser = machine)]
        machine: Target,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drain and delete a machine, so that its set makes another
    Replace {
        #[arg(value_parser = machine)]
        machine: Target,
        #[command(flatten)]
        consent: Consent,
    },
    /// Follow or steer the rollout of a deployment
    #[command(subcommand)]
    Rollout(RolloutCommand),
}

#[derive(Subcommand)]
pub(crate) enum RolloutCommand {
    /// Wait until all machines are up to date and available
    Status {
        #[arg(value_parser = deployment)]
        deployment: Target,
        /// With false, tell how it stands and do not wait
        #[arg(short, long, action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
        #[arg(default_value = "true", default_missing_value = "true")]
        watch: bool,
        /// Give up after this long; 0 for never
        #[arg(long, default_value = "0", value_name = "DURATION", value_parser = limit)]
        timeout: Duration,
    },
    /// Replace every machine, by the deployment's strategy
    Restart {
        #[arg(value_parser = deployment)]
        deployment: Target,
        #[command(flatten)]
        consent: Consent,
    },
    /// Stop rolling; scaling and repairs go on
    Pause {
        #[arg(value_parser = deployment)]
        deployment: Target,
    },
    /// Go on rolling
    Resume {
        #[arg(value_parser = deployment)]
        deployment: Target,
        #[command(flatten)]
        consent: Consent,
    },
    /// Roll back to an earlier template
    Undo {
        #[arg(value_parser = deployment)]
        deployment: Target,
        /// The revision, as `status` shows it; 0 for the previous one
        #[arg(long, default_value_t = 0, value_name = "NUMBER")]
        to_revision: u32,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub(crate) struct Consent {
    /// Do not ask before VMs are deleted
    #[arg(short, long)]
    pub(crate) yes: bool,
}

impl Place {
    pub(crate) async fn open(&self) -> Result<OperatorClient> {
        // A script's unset variable gives an empty flag, which kubectl takes for none.
        let given = |flag: &Option<String>| flag.clone().filter(|value| !value.is_empty());
        let mut to = ConnectOptions::default();
        (to.namespace, to.context) = (given(&self.namespace), given(&self.context));
        (to.target_context, to.request_timeout) =
            (given(&self.target_context), self.request_timeout);
        to.kubeconfig.clone_from(&self.kubeconfig);
        to.target_kubeconfig.clone_from(&self.target_kubeconfig);
        Ok(OperatorClient::open(&to, concat!("kubectl-mcm/", env!("CARGO_PKG_VERSION"))).await?)
    }

    /// Adds the flags without which a pasted command would reach another cluster or namespace.
    pub(crate) fn aim(&self, command: &str) -> String {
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

/// An object as the operator has named it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    /// `None` if it may be a Machine or a MachineDeployment.
    pub(crate) kind: Option<Kind>,
    pub(crate) name: String,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kind) = self.kind {
            write!(f, "{}/", kind.resource().kind.to_lowercase())?;
        }
        f.write_str(&self.name)
    }
}

fn either(text: &str) -> Result<Target, String> {
    let Some((resource, name)) = text.split_once('/') else {
        return Ok(Target { kind: None, name: text.to_owned() });
    };
    let resource = resource.to_lowercase();
    let kind = match resource.strip_suffix(".machine.sapcloud.io").unwrap_or(&resource) {
        "machine" | "machines" | "mc" => Kind::Machine,
        "machinedeployment" | "machinedeployments" | "mcd" => Kind::MachineDeployment,
        _ => return Err("the kind must be machine or machinedeployment".to_owned()),
    };
    Ok(Target { kind: Some(kind), name: name.to_owned() })
}

fn of_kind(kind: Kind, text: &str) -> Result<Target, String> {
    match either(text)? {
        Target { kind: Some(other), .. } if other != kind => Err(format!("it must be a {kind:?}")),
        Target { name, .. } => Ok(Target { kind: Some(kind), name }),
    }
}

fn machine(text: &str) -> Result<Target, String> {
    of_kind(Kind::Machine, text)
}

fn deployment(text: &str) -> Result<Target, String> {
    of_kind(Kind::MachineDeployment, text)
}

/// As with kubectl, a bare number is seconds and zero is no limit.
fn limit(text: &str) -> Result<Duration, String> {
    let span = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let span = mcm_api::duration::parse(text).map_err(|error| error.to_string())?;
            span.try_into().map_err(|_| "it must not be negative")?
        }
    };
    Ok(if span.is_zero() { Duration::MAX } else { span })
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
    fn limits_are_read_as_kubectl_reads_them() {
        let seconds = |count| Some(Duration::from_secs(count));
        for (text, want) in
            [("5", seconds(5)), ("1m30s", seconds(90)), ("0s", Some(Duration::MAX)), ("-1s", None)]
        {
            assert_eq!(limit(text).ok(), want, "{text}");
        }
    }

    #[test]
    fn a_suggested_command_reaches_the_same_clusters() {
        let line = ["mcm", "status", "-nshoot", "--context=Jo's", "--target-kubeconfig=/t"];
        let place = Flags::parse_from(line).place;
        let common = r"--namespace=shoot --context='Jo'\''s'";
        assert_eq!(place.aim("kubectl get mc"), format!("kubectl get mc {common}"));
        let own = format!("kubectl mcm release a {common} --target-kubeconfig=/t");
        assert_eq!(place.aim("kubectl mcm release a"), own);
    }
}
