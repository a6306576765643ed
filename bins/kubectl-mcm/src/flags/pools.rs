//! The flags of the commands that take one pool, all of them, or those with certain labels.

use anyhow::{Result, bail};
use clap::Args;
use mcm_core::Kind;
use mcm_core::inspect::{PoolChange, PoolSelector, Snapshot};

use super::object_name::{ObjectName, deployment};
use crate::change::{self, Changes};

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct PoolFlags {
    #[arg(value_parser = deployment)]
    deployment: Option<ObjectName>,
    /// Every pool of the namespace
    #[arg(long)]
    all: bool,
    /// The pools whose own labels match, such as tier=db
    #[arg(short = 'l', long)]
    selector: Option<PoolSelector>,
}

impl PoolFlags {
    /// `None` if the pools are not chosen by name.
    pub(crate) fn name(&self) -> Option<&str> {
        self.deployment.as_ref().map(|deployment| deployment.name.as_str())
    }

    /// Keeps the changes to the selected pools. A command that finds none must not look like a
    /// success.
    pub(crate) fn select(&self, mut all: Vec<PoolChange>, snapshot: &Snapshot) -> Result<Changes> {
        all.retain(|(kind, name, _)| self.selects(snapshot, *kind, name));
        if all.is_empty() && self.selector.is_some() {
            return self.none_found("deployment or set", snapshot);
        }
        change::by_object(all, snapshot)
    }

    /// The names of the selected deployments, of which there is at least one.
    pub(crate) fn deployments<'a>(&'a self, snapshot: &'a Snapshot) -> Result<Vec<&'a str>> {
        let kind = Kind::MachineDeployment;
        let selected = snapshot.names(kind).filter(|name| self.selects(snapshot, kind, name));
        let names = self.name().map_or_else(|| Vec::from_iter(selected), |name| vec![name]);
        if names.is_empty() { self.none_found("deployment", snapshot) } else { Ok(names) }
    }

    fn selects(&self, snapshot: &Snapshot, kind: Kind, name: &str) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.selects(snapshot, kind, name))
    }

    fn none_found<T>(&self, kinds: &str, snapshot: &Snapshot) -> Result<T> {
        let labels = self.selector.as_ref().map(|selector| format!(" with the labels {selector}"));
        let (labels, namespace) = (labels.unwrap_or_default(), snapshot.namespace());
        bail!("there is no {kinds}{labels} in namespace {namespace:?}")
    }
}
