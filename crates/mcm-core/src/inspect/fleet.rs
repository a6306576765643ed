//! The status of all namespaces, from the lists of deployments, sets and machines alone.
//!
//! Nodes, classes and the controllers' flags are unknown here. Where they would decide whether
//! something is wrong, the verdict that the controller has stored counts instead.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use mcm_api::MachineDeployment;

use super::{Snapshot, SnapshotInput, StatusQuery, StatusReport, StatusRow};
use crate::domain::pool_settings::SettingOrigin;
use crate::object::{DecodeError, Kind, Object};

/// The deployments, sets and machines of all namespaces.
#[derive(Debug, Default)]
pub struct Fleet {
    namespaces: BTreeMap<String, [Vec<Object>; Self::KINDS.len()]>,
    unreadable: Vec<(Kind, DecodeError)>,
    /// See [`SnapshotInput::edited`].
    edited: BTreeMap<String, Timestamp>,
}

impl Fleet {
    /// The kinds to list, each once for the whole cluster.
    pub const KINDS: [Kind; 3] = [Kind::MachineDeployment, Kind::MachineSet, Kind::Machine];

    /// What every answer about a fleet rests on.
    pub const NOTE: &str = "Nodes, classes and the controllers' Leases were not read. For those, \
        run status in one namespace.";

    /// Adds an item of a list. One that cannot be read at all gets a row that says so.
    /// `edited` is its [`last_edit`](super::last_edit).
    pub fn add(
        &mut self,
        kind: Kind,
        item: Result<Object, DecodeError>,
        edited: Option<Timestamp>,
    ) {
        match item {
            Ok(object) => {
                self.edited.extend(object.metadata().uid.clone().zip(edited));
                let namespace = object.metadata().namespace.clone().unwrap_or_default();
                let lists = self.namespaces.entry(namespace).or_default();
                if let Some((list, _)) = lists.iter_mut().zip(Self::KINDS).find(|it| it.1 == kind) {
                    list.push(object);
                }
            }
            Err(error) => self.unreadable.push((kind, error)),
        }
    }

    /// The rows of every namespace, in order of name. A deployment's name selects it in each.
    pub fn status(self, query: &StatusQuery<'_>, now: Timestamp) -> StatusReport {
        let mut all = StatusReport::default();
        for (namespace, lists) in self.namespaces {
            let lists = Vec::from_iter(Self::KINDS.into_iter().zip(lists));
            let uids = lists.iter().flat_map(|(_, list)| list).flat_map(|it| &it.metadata().uid);
            let edited =
                uids.filter_map(|uid| Some((uid.clone(), *self.edited.get(uid)?))).collect();
            let input =
                SnapshotInput { namespace, lists, edited, is_of_fleet: true, ..Default::default() };
            let mut snapshot = Snapshot::new(input, now);
            // A limit that a flag may have raised must not make a deployment look invalid.
            snapshot.set_settings.max_replicas = i32::MAX;
            snapshot.set_settings.disruption.shortest_max_age = SignedDuration::ZERO;
            let Ok(report) = snapshot.status(query) else { continue };
            all.selected += report.selected;
            all.amiss += report.amiss;
            for mut row in report.rows {
                row.settings.retain(|setting| setting.source != SettingOrigin::Default);
                all.rows
                    .push(StatusRow { namespace: Some(snapshot.namespace().to_owned()), ..row });
            }
        }
        // Nothing tells whether the query would select these.
        for (kind, error) in self.unreadable {
            all.selected += 1;
            all.amiss += 1;
            all.rows.push(StatusRow {
                kind: kind.resource().kind,
                created: now,
                reason: "Invalid",
                amiss: true,
                problem: Some(format!("It cannot be read: {error}")),
                ..StatusRow::default()
            });
        }
        all
    }
}

/// Takes over a wait or a halt that comes from a flag or a Node, and so shows only in the status.
pub(super) fn add_stored_wait(deployment: &MachineDeployment, row: &mut StatusRow) {
    let mut conditions = deployment.status_or_empty().conditions.iter();
    let waiting = conditions.find(|condition| condition.reason == "RolloutWaiting");
    let Some(waiting) = waiting.filter(|_| row.reason == "RollingOut") else { return };
    let text = Some(format!("{}.", waiting.message));
    if waiting.message.contains("is halted") {
        (row.reason, row.problem) = ("RolloutHalted", text);
    } else if waiting.message.contains(mcm_api::keys::annotation::DO_NOT_DISRUPT) {
        (row.reason, row.problem) = ("RolloutWaiting", text);
    } else {
        (row.reason, row.note) = ("RolloutWaiting", text);
    }
    row.state = row.reason.to_owned();
}
