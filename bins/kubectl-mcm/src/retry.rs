//! `retry`: ends the back-off of failing creations and deletions.

use anyhow::Result;
use mcm_core::Kind;
use mcm_core::inspect::{PlannedChange, Snapshot};
use mcm_k8s::OperatorClient;

use crate::change;
use crate::flags::ObjectName;
use crate::output::Format;

/// Without an object, it is for every machine of the namespace.
pub(crate) async fn run(
    client: &OperatorClient,
    object: Option<&ObjectName>,
    yes: bool,
    format: Option<Format>,
) -> Result<()> {
    let plan = |snapshot: &Snapshot| {
        let changes = match object.map(|object| object.find(snapshot)).transpose()? {
            Some(found) => snapshot.retry(found.kind.unwrap_or(Kind::Machine), &found.name)?,
            None => snapshot.retry_all(),
        };
        if !changes.is_empty() {
            return change::by_object(changes, snapshot);
        }
        let count = snapshot.names(Kind::Machine).count();
        let outcome = format!("has nothing to retry among its {count} machines");
        let name = format!("namespace/{}", snapshot.namespace());
        let nothing = PlannedChange { outcome, ..PlannedChange::default() };
        Ok(vec![(ObjectName { kind: None, name }, nothing)])
    };
    change::run(client, plan, yes, format).await
}
