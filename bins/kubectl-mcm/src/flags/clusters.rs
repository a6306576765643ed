//! The flags that choose the clusters and the namespace.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use mcm_k8s::{ConnectOptions, OperatorClient};

use super::parse_timeout;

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

    pub(crate) fn has_target(&self) -> bool {
        self.target_kubeconfig.is_some()
            || self.target_context.as_ref().is_some_and(|it| !it.is_empty())
    }

    /// Adds the flags without which a pasted command would reach another cluster or namespace.
    pub(crate) fn append_to(&self, command: &str) -> String {
        let mut flags = vec![
            ("--namespace", self.namespace.clone()),
            ("--context", self.context.clone()),
            ("--kubeconfig", path(&self.kubeconfig)),
        ];
        if command.starts_with("kubectl mcm ") {
            flags.push(("--target-context", self.target_context.clone()));
            flags.push(("--target-kubeconfig", path(&self.target_kubeconfig)));
        }
        with_flags(command, flags)
    }

    /// Like [`Self::append_to`], for a kubectl command that is meant for the cluster of the Nodes.
    pub(crate) fn append_target_to(&self, command: &str) -> String {
        let context = if self.has_target() { &self.target_context } else { &self.context };
        let kubeconfig = path(&self.target_kubeconfig).or(path(&self.kubeconfig));
        with_flags(command, vec![("--context", context.clone()), ("--kubeconfig", kubeconfig)])
    }
}

fn path(flag: &Option<PathBuf>) -> Option<String> {
    flag.as_ref().map(|path| path.display().to_string())
}

fn with_flags(command: &str, flags: Vec<(&str, Option<String>)>) -> String {
    let given = flags.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
    given
        .fold(command.to_owned(), |line, (flag, value)| format!("{line} {flag}={}", quoted(&value)))
}

fn quoted(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::flags::Flags;

    #[test]
    fn a_suggested_command_reaches_the_same_clusters() {
        let line = ["mcm", "status", "-nshoot", "--context=Jo's", "--target-kubeconfig=/t"];
        let clusters = Flags::parse_from(line).clusters;
        let common = r"--namespace=shoot --context='Jo'\''s'";
        assert_eq!(clusters.append_to("kubectl get mc"), format!("kubectl get mc {common}"));
        let own = format!("kubectl mcm release a {common} --target-kubeconfig=/t");
        assert_eq!(clusters.append_to("kubectl mcm release a"), own);
        assert_eq!(clusters.append_target_to("kubectl get csr"), "kubectl get csr --kubeconfig=/t");
    }
}
