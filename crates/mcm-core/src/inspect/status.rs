//! The tree of deployments, sets and machines.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use mcm_api::keys::annotation;
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};
use serde::Serialize;

use super::{NotFound, SettingInForce, Snapshot, deployment, gate};
use crate::domain::hold::HoldReason;
use crate::domain::node_identity::node_of;
use crate::domain::planned_request::is_exempt;
use crate::domain::preservation::PreserveMode;
use crate::domain::suspension::Suspension;
use crate::domain::{hold, preservation, retention, stand_in};
use crate::object::{Meta, Typed};
use crate::set_controller::machine_deployment::summary::SetSummary;
use crate::set_controller::planned::decide::PlannedReplacement;

/// One object of the tree. Its texts include unescaped cluster data.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusRow {
    pub kind: String,
    pub name: String,
    pub created: Timestamp,
    /// A machine's phase, `Current` or `Old` for a deployment's set, or a deployment's reason.
    pub state: String,
    /// The desired replicas of a set or deployment.
    pub wanted: Option<i32>,
    /// The available machines of a set or deployment.
    pub available: Option<i32>,
    /// A set's revision.
    pub revision: Option<String>,
    /// The name of a machine's Node.
    pub node: Option<String>,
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
    fn of<K: Typed>(object: &K, state: &str) -> Self {
        Self {
            kind: K::kind(&()).into_owned(),
            name: object.name().to_owned(),
            created: object.created(),
            state: state.to_owned(),
            ..Self::default()
        }
    }

    fn collect_names(&self, names: &mut BTreeSet<(String, String)>) {
        names.insert((self.kind.clone(), self.name.clone()));
        self.children.iter().for_each(|child| child.collect_names(names));
    }
}

impl Snapshot {
    /// The named deployment, or else all deployments and then the sets and machines outside them.
    pub fn status_tree(&self, deployment: Option<&str>) -> Result<Vec<StatusRow>, NotFound> {
        if let Some(name) = deployment {
            return Ok(vec![self.deployment_row(self.get(name)?)]);
        }
        let deployments = self.store.all::<MachineDeployment>();
        let mut rows: Vec<_> = deployments.map(|it| self.deployment_row(it)).collect();
        self.add_unlisted(&mut rows, |set: &MachineSet| {
            let summary = SetSummary::of_set(set, &self.set_settings, &self.store);
            let mut row = self.set_row(&summary, "", &self.plans_for(set).replacements);
            let suspension = Suspension::of_set(set, self.view()).map(gate::describe_suspension);
            row.problem = row.problem.or(suspension);
            row
        });
        self.add_unlisted(&mut rows, |machine| self.machine_row(machine, None));
        Ok(rows)
    }

    fn add_unlisted<K: Typed>(&self, rows: &mut Vec<StatusRow>, row: impl Fn(&K) -> StatusRow) {
        let mut shown = BTreeSet::new();
        rows.iter().for_each(|row| row.collect_names(&mut shown));
        let is_new = |it: &&K| !shown.contains(&(K::kind(&()).into_owned(), it.name().to_owned()));
        rows.extend(self.store.all::<K>().map(AsRef::as_ref).filter(is_new).map(row));
    }

    fn deployment_row(&self, deployment: &MachineDeployment) -> StatusRow {
        let summary = &self.summary(deployment);
        let explanation = deployment::explain_state(deployment, summary);
        let sets = summary.sets.iter().rev();
        let planned = &summary.pacing.replacements.all;
        let sets =
            sets.map(|set| self.set_row(set, if set.is_new { "Current" } else { "Old" }, planned));
        let retained = summary.retained.iter().map(|machine| self.machine_row(machine, None));
        let waits =
            !explanation.is_problem && matches!(explanation.reason, "RolloutWaiting" | "Soaking");
        StatusRow {
            wanted: Some(deployment.spec.replicas),
            available: Some(summary.sets.iter().map(|set| set.available).sum()),
            note: waits.then(|| explanation.state.clone()),
            problem: explanation.is_problem.then_some(explanation.state),
            warnings: self.deployment_warnings(deployment),
            settings: self.settings_of(deployment),
            children: sets.chain(retained).collect(),
            ..StatusRow::of(deployment, explanation.reason)
        }
    }

    fn set_row(
        &self,
        summary: &SetSummary<'_>,
        state: &str,
        planned: &[PlannedReplacement<'_>],
    ) -> StatusRow {
        let set = summary.set;
        let planned = BTreeMap::from_iter(planned.iter().map(|it| (it.machine.id(), it)));
        let row =
            |machine: &&Machine| self.machine_row(machine, planned.get(machine.id()).copied());
        StatusRow {
            wanted: Some(set.spec.replicas),
            available: Some(summary.available),
            revision: set.annotation(annotation::REVISION).map(str::to_owned),
            problem: summary
                .problem
                .clone()
                .or_else(|| deployment::describe_failures(set, self.now)),
            warnings: self.set_warnings(set),
            children: summary.machines.iter().map(row).collect(),
            ..StatusRow::of(set, if set.is_deleting() { "Deleting" } else { state })
        }
    }

    fn machine_row(
        &self,
        machine: &Machine,
        planned: Option<&PlannedReplacement<'_>>,
    ) -> StatusRow {
        let (explanation, node) = (self.explain_state(machine), node_of(&self.store, machine));
        let mut holds = Vec::new();
        if let Some(node) = node {
            let ours =
                HoldReason::ALL.into_iter().filter(|it| hold::is_held_for(node, machine, *it));
            holds.extend(ours.map(HoldReason::as_str));
            if holds.is_empty() && node.annotation(annotation::SCALE_DOWN_DISABLED) == Some("true")
            {
                holds.push("other");
            }
        }
        let mode = preservation::effective(machine, node).filter(|_| !machine.is_deleting());
        let retention = match retention::is_retained(machine) {
            true => Some("retained"),
            false => retention::is_retained_or_pending(machine).then_some("awaiting-retention"),
        };
        let original = stand_in::original_of(machine, &self.store).map(Meta::name);
        let note = match (planned, original) {
            (Some(planned), _) => Some(self.describe_replacement(planned)),
            (None, Some(original)) => Some(format!("It is the stand-in for {original}.")),
            (None, None) => (is_exempt(machine, node) && !machine.is_deleting())
                .then(|| "It is exempt from planned disruption.".to_owned()),
        };
        StatusRow {
            note,
            replaces: original.map(str::to_owned),
            warnings: self.machine_warnings(machine),
            node: machine.node_name().map(str::to_owned),
            preserve: mode.filter(|mode| mode.preserves()).map(PreserveMode::as_str),
            preserved_until: preservation::expiry(machine),
            retention,
            holds,
            problem: explanation.is_problem.then_some(explanation.state),
            ..StatusRow::of(machine, phase_of(machine))
        }
    }
}

pub(super) fn phase_of(machine: &Machine) -> &str {
    match machine.phase() {
        _ if machine.is_deleting() => "Terminating",
        Phase::Unset => "Creating",
        phase => phase.as_str(),
    }
}
