//! `rollout history`: a deployment's revisions, which are its sets.

use jiff::Timestamp;
use mcm_api::keys::annotation::REVISION_HISTORY;
use mcm_api::{MachineClass, MachineDeployment};
use serde::Serialize;

use super::{NotFound, Snapshot};
use crate::object::{Kind, Meta, Scope};
use crate::set_controller::machine_deployment::summary::{DeploymentSummary, SetSummary};
use crate::set_controller::template::revision;

/// The revisions that a deployment still has.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RevisionHistory {
    /// Lowest revision first.
    pub items: Vec<RevisionRow>,
    /// Why revisions are missing.
    pub notes: Vec<String>,
}

/// One template of a deployment.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionRow {
    /// `None` until the controller has numbered the set.
    pub revision: Option<i64>,
    /// The numbers that it had before it became current again.
    pub former_revisions: Vec<i64>,
    pub set: String,
    pub class: String,
    /// Whether the class is known not to exist, so that no machine could be made from it.
    pub class_missing: bool,
    /// How many machines it has, including those being deleted.
    pub machines: usize,
    pub created: Timestamp,
    /// Whether it is the deployment's template.
    pub current: bool,
    /// Whether `rollout undo` leads to it by default.
    pub previous: bool,
}

/// Says that the deployment keeps few old sets or none, if it has reached that limit.
pub(super) fn describe_limit(deployment: &MachineDeployment, old_sets: usize) -> Option<String> {
    let limit = usize::try_from(deployment.spec.revision_history_limit?).ok()?;
    match limit {
        0 => Some(
            "spec.revisionHistoryLimit is 0, so an old revision is deleted when its rollout is \
             complete. After that, only a change of the template rolls back"
                .to_owned(),
        ),
        _ if old_sets < limit => None,
        _ => Some(format!("spec.revisionHistoryLimit keeps only {limit} of the old revisions")),
    }
}

impl Snapshot {
    /// Whether the class is known not to exist. The user may have no right to list classes.
    fn is_class_missing(&self, class: &str) -> bool {
        self.store.watched(&Scope::All(Kind::MachineClass)).is_some()
            && self.store.get::<MachineClass>(class).is_none()
    }

    /// Says where a rollback to `target`, which has this number, leads, and what speaks against it.
    pub(super) fn describe_rollback(
        &self,
        summary: &DeploymentSummary<'_>,
        number: i64,
        target: &SetSummary<'_>,
    ) -> Vec<String> {
        let class_of = |it: &SetSummary<'_>| it.set.spec.template.spec.class.name.clone();
        let class = class_of(target);
        let mut lines =
            vec![format!("This goes back to revision {number}, with the class {class:?}.")];
        if self.is_class_missing(&class) {
            lines.push(format!(
                "Warning: the class {class:?} does not exist, so no machine can be made from it."
            ));
        }
        // Beside an earlier revision that runs more, the current one is what the user wants to leave.
        let rivals = summary.sets.iter().filter(|it| it.available > target.available);
        let rivals = rivals.filter(|it| !it.is_new || target.available == 0);
        let running = rivals.filter_map(|it| Some((it, revision(it.set)?)));
        let running = running.max_by_key(|(it, other)| (!it.is_new, it.available, *other));
        lines.extend(running.map(|(it, other)| match it.is_new {
            true => format!(
                "Warning: no machine of revision {number} is running. The running machines have \
                 the current revision, {other}."
            ),
            false => format!(
                "Warning: revision {other}, with the class {:?}, has more running machines. To go \
                 back to that one, use --to-revision={other}.",
                class_of(it)
            ),
        }));
        lines
    }

    /// The revisions of the named deployment.
    pub fn revisions(&self, name: &str) -> Result<RevisionHistory, NotFound> {
        let deployment: &MachineDeployment = self.get(name)?;
        let summary = self.summary(deployment);
        let previous = summary.rollback(0).map(|(_, target)| target.set.id());
        let row = |SetSummary { set, machines, is_new, .. }: &SetSummary<'_>| {
            let class = &set.spec.template.spec.class.name;
            let former = set.annotation(REVISION_HISTORY).unwrap_or_default().split(',');
            RevisionRow {
                revision: revision(set),
                former_revisions: former.filter_map(|it| it.parse().ok()).collect(),
                set: set.name().to_owned(),
                class: class.clone(),
                class_missing: self.is_class_missing(class),
                machines: machines.len(),
                created: set.created(),
                current: *is_new,
                previous: previous == Some(set.id()),
            }
        };
        let mut items = Vec::from_iter(summary.sets.iter().map(row));
        items.sort_by_key(|row| row.revision);
        let old_sets = items.iter().filter(|row| !row.current).count();
        let mut notes = Vec::from_iter(describe_limit(deployment, old_sets).map(|it| it + "."));
        if old_sets == items.len() {
            let class = &deployment.spec.template.spec.class.name;
            let until = if deployment.spec.paused { "until it is resumed" } else { "yet" };
            notes.push(format!(
                "The deployment's template, with the class {class}, has no revision {until}."
            ));
        }
        Ok(RevisionHistory { items, notes })
    }
}
