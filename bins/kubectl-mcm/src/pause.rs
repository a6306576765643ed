//! `rollout pause` and `rollout resume`, for one deployment or for several.

use std::cell::RefCell;

use anyhow::{Result, bail};
use mcm_core::Kind;
use mcm_core::inspect::{OperatorCommand, Snapshot};
use mcm_k8s::OperatorClient;

use crate::change::{self, Changes};
use crate::flags::{ObjectName, PoolFlags};
use crate::output::Format;

/// A deployment that refuses the command keeps no other from getting it, and fails it in the end.
pub(crate) async fn run(
    client: &OperatorClient,
    command: OperatorCommand<'_>,
    pools: &PoolFlags,
    yes: bool,
    format: Option<Format>,
) -> Result<()> {
    let refusals = RefCell::new(Vec::new());
    let plan = |snapshot: &Snapshot| {
        let (mut changes, mut refused) = (Changes::new(), Vec::new());
        for name in pools.deployments(snapshot)? {
            let object = ObjectName { kind: Some(Kind::MachineDeployment), name: name.to_owned() };
            match snapshot.plan(command, name) {
                Ok(change) => changes.push((object, change)),
                Err(error) if pools.name().is_some() => return Err(error.into()),
                Err(error) => refused.push(error.to_string()),
            }
        }
        refusals.replace(refused);
        Ok(changes)
    };
    let ended = change::run(client, plan, yes, format).await;
    let mut failures = refusals.into_inner();
    if failures.is_empty() {
        return ended;
    }
    failures.extend(ended.err().map(|error| format!("{error:#}")));
    bail!("{}", failures.join("; "))
}
