//! The tree of deployments, sets and machines, with each problem under its object.

use std::collections::BTreeMap;

use anstyle::Style;
use jiff::Timestamp;
use mcm_core::inspect::{SettingOrigin, StatusRow};

use super::table::{self, StatusTable, TableLine};
use crate::duration;
use crate::output::{DIM, PENDING, PLAIN, PROBLEM, Text};

const COLUMNS: [&str; 7] = ["NAME", "STATE", "AVAILABLE", "NODE", "AGE", "KEPT", "HOLDS"];
const WIDE_COLUMNS: [&str; 4] = ["CLASS", "ZONE", "PROVIDER-ID", "CORDONED"];
const MAX_REMARK_LEN: usize = 240;

/// Writes the lines of the top-level rows of one namespace.
struct TreeWriter<'a> {
    table: &'a mut StatusTable,
    /// `None` if the table has no column for it.
    namespace: Option<&'a str>,
    /// How many further machines have the error of the machine with this name.
    repeats: BTreeMap<&'a str, usize>,
    is_wide: bool,
    now: Timestamp,
}

pub(super) fn table(rows: &[StatusRow], is_wide: bool, now: Timestamp) -> Text {
    let has_namespaces = rows.iter().any(|row| row.namespace.is_some());
    let columns = has_namespaces.then_some("NAMESPACE").into_iter().chain(COLUMNS);
    let wide = WIDE_COLUMNS.into_iter().filter(|_| is_wide);
    let mut table = StatusTable::with_columns(columns.chain(wide));
    for rows in rows.chunk_by(|one, other| one.namespace == other.namespace) {
        let namespace = rows.first().and_then(|row| row.namespace.as_deref());
        let namespace = has_namespaces.then(|| namespace.unwrap_or_default());
        let mut repeats = BTreeMap::new();
        let machines = rows.iter().flat_map(StatusRow::machines);
        for first in machines.filter_map(|machine| machine.same_as.as_deref()) {
            *repeats.entry(first).or_default() += 1;
        }
        let mut writer = TreeWriter { table: &mut table, namespace, repeats, is_wide, now };
        rows.iter().for_each(|row| writer.add(row, "", ""));
    }
    table.render()
}

impl TreeWriter<'_> {
    /// `branch` is the tree prefix of the row itself, and `indent` that of the lines below it.
    fn add(&mut self, row: &StatusRow, branch: &str, indent: &str) {
        let revision = row.revision.as_ref().map(|revision| format!("(revision {revision})"));
        let state = format!("{} {}", row.state, revision.unwrap_or_default()).trim().to_owned();
        let plain = |cell: &Option<String>| (PLAIN, cell.clone().unwrap_or_default());
        let mut cells = Vec::from_iter(self.namespace.map(|name| (PLAIN, name.to_owned())));
        let name_column = cells.len();
        cells.extend([
            (PLAIN, format!("{branch}{}", table::name_of(row))),
            (table::state_style(row, &row.state), state),
            table::available_cell(row),
            plain(&row.node),
            table::age_cell(row, self.now),
            (PLAIN, kept_cell(row, self.now)),
            (PLAIN, row.holds.join(",")),
        ]);
        if self.is_wide {
            cells.extend([&row.class, &row.zone, &row.provider_id].map(plain));
            cells.push((PLAIN, cordon_cell(row).to_owned()));
        }
        cells.extend(row.same_as.as_ref().map(|first| (PROBLEM, format!("! same as {first}"))));
        let trunk = if row.children.is_empty() { "  " } else { "│ " };
        let remarks = self.remarks(row);
        self.table.add(TableLine {
            cells,
            indent: (name_column, format!("{indent}{trunk}")),
            remarks,
        });

        for (position, child) in row.children.iter().enumerate() {
            let is_last = position + 1 == row.children.len();
            let (branch, trunk) = if is_last { ("└─", "  ") } else { ("├─", "│ ") };
            self.add(child, &format!("{indent}{branch}"), &format!("{indent}{trunk}"));
        }
    }

    /// Settings at their default are left to `explain`, which keeps a plain pool to one line.
    fn remarks(&self, row: &StatusRow) -> Vec<(Style, String)> {
        let repeats = self.repeats.get(row.name.as_str()).filter(|_| row.is_machine());
        let count = repeats.map(|more| format!("({} machines) ", more + 1)).unwrap_or_default();
        let problem = row.problem.iter().filter(|_| row.same_as.is_none());
        let problem = problem.map(|problem| (PROBLEM, format!("! {count}{problem}")));
        let warnings = row.warnings.iter().map(|warning| (PROBLEM, format!("! {warning}")));
        let notes = row.note.iter().map(|note| (PENDING, format!("- {note}")));
        let given = row.settings.iter().filter(|it| it.source != SettingOrigin::Default);
        let settings = given.map(|it| {
            let name = it.key.rsplit('/').next().unwrap_or(it.key);
            (DIM, format!("- {name}={} ({})", it.value, it.source))
        });
        let all = problem.chain(warnings).chain(notes).chain(settings);
        all.map(|(style, remark)| (style, table::shorten(&remark, MAX_REMARK_LEN))).collect()
    }
}

fn cordon_cell(row: &StatusRow) -> &'static str {
    match row.cordoned {
        Some(true) => "yes",
        Some(false) => "no",
        None if row.node.is_some() => "unknown",
        None => "",
    }
}

fn kept_cell(row: &StatusRow, now: Timestamp) -> String {
    let preservation = match (row.preserved_until, row.preserve) {
        (Some(until), _) if mcm_core::is_until_released(until) => {
            Some("preserved until released".to_owned())
        }
        (Some(until), _) if until > now => {
            Some(format!("preserved for {}", duration::between(now, until)))
        }
        (Some(_), _) => Some("preservation over".to_owned()),
        (None, mode) => mode.map(|mode| format!("preserve={mode}")),
    };
    Vec::from_iter(row.retention.map(str::to_owned).into_iter().chain(preservation)).join(",")
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::status) fn row(
        kind: &str,
        name: &str,
        state: &str,
        edit: impl FnOnce(&mut StatusRow),
    ) -> StatusRow {
        let mut row = StatusRow::default();
        (row.kind, row.name, row.state) = (kind.into(), name.into(), state.into());
        edit(&mut row);
        row
    }

    #[test]
    fn columns_are_aligned_and_a_problem_is_shown_under_its_object() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let failed = row("Machine", "a", "Failed", |it| {
            (it.node, it.preserved_until) = (Some("n1".into()), Some(at(3690)));
            (it.holds, it.problem) = (vec!["preservation"], Some("It\nbroke.".into()));
        });
        let set = row("MachineSet", "s", "Current", |it| {
            (it.available, it.wanted, it.revision) = (Some(1), Some(2), Some("3".into()));
            it.children = vec![failed, row("Machine", "b", "Running", |_| {})];
        });
        let retained = row("Machine", "c", "Failed", |it| it.retention = Some("retained"));
        let pool = row("MachineDeployment", "d", "Paused", |it| it.children = vec![set, retained]);
        let want = "\
NAME                  STATE                  AVAILABLE   NODE   AGE     KEPT               HOLDS
machinedeployment/d   Paused                                    1m30s
├─machineset/s        Current (revision 3)   1/2                1m30s
│ ├─machine/a         Failed                             n1     1m30s   preserved for 1h   preservation
│ │   ! It broke.
│ └─machine/b         Running                                   1m30s
└─machine/c           Failed                                    1m30s   retained
";
        assert_eq!(table(&[pool], false, at(90)).unstyled(), want);
    }

    #[test]
    fn a_repeated_error_is_told_once_in_each_namespace() {
        let machine = |namespace: &str, name, first: Option<&str>| {
            row("Machine", name, "Failed", |it| {
                (it.namespace, it.problem) = (Some(namespace.into()), Some("No quota.".into()));
                (it.same_as, it.class, it.cordoned) =
                    (first.map(Into::into), Some("c".into()), Some(true));
            })
        };
        let rows = [machine("x", "a", None), machine("x", "b", Some("a")), machine("y", "a", None)];
        let want = "\
NAMESPACE   NAME        STATE    AVAILABLE   NODE   AGE   KEPT   HOLDS   CLASS   ZONE   PROVIDER-ID   CORDONED
x           machine/a   Failed                      0s                   c                            yes
              ! (2 machines) No quota.
x           machine/b   Failed                      0s                   c                            yes        ! same as a
y           machine/a   Failed                      0s                   c                            yes
              ! No quota.
";
        assert_eq!(table(&rows, true, Timestamp::UNIX_EPOCH).unstyled(), want);
    }
}
