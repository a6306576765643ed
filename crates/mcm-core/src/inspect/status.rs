//! Builds the tree of deployments, sets and machines.

use std::collections::{BTreeMap, BTreeSet};

use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineClass, MachineDeployment, MachineSet, MachineSpec, Phase};

use super::{NotFound, Snapshot, StatusRow, deployment, fleet, gate};
use crate::domain::hold::HoldReason;
use crate::domain::node_identity::node_of;
use crate::domain::planned_request::is_exempt;
use crate::domain::preservation::PreserveMode;
use crate::domain::readiness::is_cordoned;
use crate::domain::suspension::Suspension;
use crate::domain::{hold, preservation, retention, stand_in};
use crate::object::{Meta, Typed};
use crate::set_controller::machine_deployment::summary::SetSummary;
use crate::set_controller::planned::decide::{PlannedReplacement, PlannedStep};

impl Snapshot {
    /// The named deployment, or else all deployments and then the sets and machines outside them.
    pub fn status_tree(&self, deployment: Option<&str>) -> Result<Vec<StatusRow>, NotFound> {
        let mut rows = match deployment {
            Some(name) => vec![self.deployment_row(self.get(name)?)],
            None => self.all_rows(),
        };
        rows.iter_mut().for_each(StatusRow::sum_up);
        Ok(rows)
    }

    fn all_rows(&self) -> Vec<StatusRow> {
        let deployments = self.store.all::<MachineDeployment>();
        let mut rows: Vec<_> = deployments.map(|it| self.deployment_row(it)).collect();
        self.add_unlisted(&mut rows, |set: &MachineSet| {
            let summary = SetSummary::of_set(set, &self.set_settings, &self.store);
            let mut row = self.set_row(&summary, "", &self.plans_for(set).replacements);
            let suspension = Suspension::of_set(set, self.view()).map(gate::describe_suspension);
            if row.problem.is_none() && suspension.is_some() {
                (row.reason, row.problem) = ("Suspended", suspension);
            }
            row.problem = row.problem.or_else(|| self.stall_of_set(&summary));
            row
        });
        self.add_unlisted(&mut rows, |machine| self.machine_row(machine, None));
        rows
    }

    fn add_unlisted<K: Typed>(&self, rows: &mut Vec<StatusRow>, row: impl Fn(&K) -> StatusRow) {
        let of_kind =
            rows.iter().flat_map(StatusRow::descendants).filter(|it| it.kind == K::kind(&()));
        let shown = BTreeSet::from_iter(of_kind.map(|it| it.name.as_str()));
        let others =
            self.store.all::<K>().map(AsRef::as_ref).filter(|it: &&K| !shown.contains(it.name()));
        let mut others = Vec::from_iter(others.map(row));
        rows.append(&mut others);
    }

    /// The fields that every kind has. `spec` is a machine's own, or that of a template.
    fn row_of<K: Typed>(&self, object: &K, spec: &MachineSpec, state: &str) -> StatusRow {
        let class = self.store.get::<MachineClass>(&spec.class.name);
        let of_class = class.and_then(|it| it.spec.node_template.as_ref()).map(|it| &it.zone);
        let zone = spec.node_template.metadata.labels.get(label::ZONE).or(of_class);
        StatusRow {
            kind: K::kind(&()).into_owned(),
            name: object.name().to_owned(),
            created: object.created(),
            state: state.to_owned(),
            class: unless_empty(&spec.class.name),
            zone: zone.and_then(|zone| unless_empty(zone)),
            ..StatusRow::default()
        }
    }

    /// The explanation of a deletion does not mention a field that cannot be read.
    fn unreadable<K: Typed>(&self, object: &K) -> Option<String> {
        self.store.decode_error(object).map(|error| format!("It cannot be read: {error}."))
    }

    fn deployment_row(&self, deployment: &MachineDeployment) -> StatusRow {
        let summary = &self.summary(deployment);
        let explanation = self.explain_pool_state(deployment, summary);
        let sets = summary.sets.iter().rev();
        let planned = &summary.pacing.replacements.all;
        let sets =
            sets.map(|set| self.set_row(set, if set.is_new { "Current" } else { "Old" }, planned));
        let retained = summary.retained.iter().map(|machine| self.machine_row(machine, None));
        let waits =
            !explanation.is_problem && matches!(explanation.reason, "RolloutWaiting" | "Soaking");
        let mut row = StatusRow {
            reason: explanation.reason,
            wanted: Some(deployment.spec.replicas),
            available: Some(summary.sets.iter().map(|set| set.available).sum()),
            note: waits.then(|| explanation.state.clone()),
            problem: explanation
                .is_problem
                .then_some(explanation.state)
                .or(self.unreadable(deployment)),
            warnings: self.deployment_warnings(deployment),
            settings: self.settings_of(deployment),
            children: sets.chain(retained).collect(),
            ..self.row_of(deployment, &deployment.spec.template.spec, explanation.reason)
        };
        if self.is_of_fleet {
            fleet::add_stored_wait(deployment, &mut row);
        }
        row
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
        let failures = deployment::describe_failures(set, self.now);
        let has_its_size = usize::try_from(set.spec.replicas) == Ok(summary.replicas);
        let reason = match &summary.problem {
            Some(problem) if problem.starts_with("Invalid:") => "Invalid",
            Some(_) if summary.is_frozen => "Frozen",
            Some(_) => "ReplicaFailure",
            None if failures.is_some() => "MachinesKeepFailing",
            None if set.is_deleting() => "Deleting",
            None if has_its_size && summary.available == set.spec.replicas => "Complete",
            None => "Incomplete",
        };
        StatusRow {
            reason,
            wanted: Some(set.spec.replicas),
            available: Some(summary.available),
            revision: set.annotation(annotation::REVISION).map(str::to_owned),
            problem: summary.problem.clone().or(failures),
            warnings: self.set_warnings(set),
            children: summary.machines.iter().map(row).collect(),
            ..self.row_of(
                set,
                &set.spec.template.spec,
                if set.is_deleting() { "Deleting" } else { state },
            )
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
        let is_preserved = preservation::expiry(machine).is_some() && !machine.is_deleting();
        let reason = match (explanation.reason, planned.map(|it| &it.step)) {
            (reason, _) if explanation.is_problem => reason,
            _ if is_preserved => "Preserved",
            ("Running" | "Available", Some(PlannedStep::Wait(_))) => "ReplacementPlanned",
            ("Running" | "Available", Some(_)) => "Replacing",
            (reason, _) => reason,
        };
        let (note, problem) = match (explanation.is_routine, note) {
            (true, Some(note)) => (Some(format!("{note} {}", explanation.state)), None),
            (true, None) => (Some(explanation.state), None),
            (false, note) => (note, explanation.is_problem.then_some(explanation.state)),
        };
        let row = self.row_of(machine, &machine.spec, phase_of(machine));
        let node = node.filter(|_| self.has_nodes);
        StatusRow {
            reason,
            note,
            replaces: original.map(str::to_owned),
            warnings: self.machine_warnings(machine),
            node: node.map(Meta::name).or(machine.node_name()).map(str::to_owned),
            zone: node.and_then(|node| unless_empty(node.label(label::ZONE)?)).or(row.zone),
            provider_id: unless_empty(&machine.spec.provider_id),
            cordoned: node.map(is_cordoned),
            preserve: mode.filter(|mode| mode.preserves()).map(PreserveMode::as_str),
            preserved_until: preservation::expiry(machine),
            retention,
            holds,
            problem: problem.or(self.unreadable(machine)),
            ..row
        }
    }
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

pub(super) fn phase_of(machine: &Machine) -> &str {
    match machine.phase() {
        _ if machine.is_deleting() => "Terminating",
        Phase::Unset => "Creating",
        phase => phase.as_str(),
    }
}
