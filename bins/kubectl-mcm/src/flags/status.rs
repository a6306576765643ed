//! The flags of `status`.

use clap::Args;
use mcm_core::inspect::{PoolSelector, StatusQuery};

use super::object_name::{ObjectName, deployment};

#[derive(Args)]
pub(crate) struct StatusFlags {
    /// Show only this deployment
    #[arg(value_parser = deployment)]
    deployment: Option<ObjectName>,
    /// Show every namespace, with one line for each pool
    #[arg(short = 'A', long)]
    pub(crate) all_namespaces: bool,
    /// Show only the pools whose own labels match, such as tier=db
    #[arg(short = 'l', long, conflicts_with = "deployment")]
    selector: Option<PoolSelector>,
    /// Hide what is well
    #[arg(long)]
    problems: bool,
    /// Show only the machines that are preserved or retained
    #[arg(long)]
    kept: bool,
    /// Exit with 2 if something needs attention, and with 1 if nothing is found
    #[arg(long)]
    pub(crate) check: bool,
    /// Watch for changes
    #[arg(short, long)]
    pub(crate) watch: bool,
}

impl StatusFlags {
    pub(crate) fn query(&self) -> StatusQuery<'_> {
        StatusQuery {
            deployment: self.deployment.as_ref().map(|deployment| deployment.name.as_str()),
            selector: self.selector.as_ref(),
            only_problems: self.problems,
            only_kept: self.kept,
        }
    }
}
