//! One row of the tree that `status` shows, as it is printed in JSON.

use jiff::Timestamp;
use serde::Serialize;

use super::SettingInForce;
use crate::domain::preservation::PreserveMode;

/// One object of the tree. Its texts include unescaped cluster data.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusRow {
    /// Only a top-level row of a [`Fleet`](super::Fleet) has it.
    pub namespace: Option<String>,
    pub kind: String,
    pub name: String,
    pub created: Timestamp,
    /// A machine's phase, `Current` or `Old` for a deployment's set, or a deployment's reason.
    pub state: String,
    /// The state as one CamelCase word. For a machine or deployment it is that of `explain`.
    pub reason: &'static str,
    /// Whether this object, or one below it, has a problem or a warning.
    pub amiss: bool,
    /// The desired replicas of a set or deployment.
    pub wanted: Option<i32>,
    /// The available machines of a set or deployment.
    pub available: Option<i32>,
    /// A set's revision.
    pub revision: Option<String>,
    /// The name of a machine's Node.
    pub node: Option<String>,
    /// The class of a machine, or of a template.
    pub class: Option<String>,
    /// From the Node, or else from the node template, or else from the class.
    pub zone: Option<String>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// Whether a machine's Node is cordoned. `None` if there is no Node to be seen.
    pub cordoned: Option<bool>,
    /// How many machines of a set or deployment are preserved or retained, if any are.
    pub kept_machines: Option<usize>,
    /// A machine's effective preserve mode, unless that is `false`.
    pub preserve: Option<&'static str>,
    /// When a machine's preservation expires.
    pub preserved_until: Option<Timestamp>,
    /// `retained`, or `awaiting-retention` while the machine is still in its set.
    pub retention: Option<&'static str>,
    /// Why scale-down is disabled on a machine's Node. `other` means that someone else disabled it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<&'static str>,
    /// What needs an operator's attention.
    pub problem: Option<String>,
    /// The first machine of the namespace that has the same problem, if that is another one.
    pub same_as: Option<String>,
    /// What is planned or waits, and needs no attention.
    pub note: Option<String>,
    /// The machine whose stand-in this one is.
    pub replaces: Option<String>,
    /// Invalid values, and keys that are nearly ours.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// A deployment's settings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<SettingInForce>,
    /// A deployment's sets and retained machines, or a set's machines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<StatusRow>,
}

impl StatusRow {
    /// This row and all rows below it, in the order of the tree.
    pub fn descendants(&self) -> impl Iterator<Item = &Self> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            let row = unvisited.pop()?;
            unvisited.extend(row.children.iter().rev());
            Some(row)
        })
    }

    /// The machines among [`Self::descendants`].
    pub fn machines(&self) -> impl Iterator<Item = &Self> {
        self.descendants().filter(|row| row.is_machine())
    }

    pub fn is_machine(&self) -> bool {
        self.kind == "Machine"
    }

    /// Whether this is a machine that is preserved or retained now, and not only once it fails.
    pub fn is_kept(&self) -> bool {
        self.retention.is_some()
            || self.preserved_until.is_some()
            || self.preserve.is_some_and(|mode| mode != PreserveMode::WhenFailed.as_str())
    }

    /// Fills in what follows from the rows below.
    pub(super) fn sum_up(&mut self) {
        self.children.iter_mut().for_each(Self::sum_up);
        self.amiss = self.problem.is_some()
            || !self.warnings.is_empty()
            || self.children.iter().any(|child| child.amiss);
        let kept = |child: &Self| child.kept_machines.unwrap_or(child.is_kept().into());
        self.kept_machines = Some(self.children.iter().map(kept).sum()).filter(|count| *count > 0);
    }
}
