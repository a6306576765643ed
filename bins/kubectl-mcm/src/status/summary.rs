//! The table of `status -A`, with one line for each pool.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use mcm_core::inspect::StatusRow;

use super::table::{self, StatusTable, TableLine};
use crate::output::{PLAIN, PROBLEM, Text};

const COLUMNS: [&str; 7] = ["NAMESPACE", "NAME", "STATE", "AVAILABLE", "AGE", "KEPT", "PROBLEM"];
const MAX_MESSAGE_LEN: usize = 160;

pub(super) fn table(rows: &[StatusRow], now: Timestamp) -> Text {
    let mut table = StatusTable::with_columns(COLUMNS);
    for row in rows {
        let state = if row.state.is_empty() { row.reason } else { &row.state };
        let kept = row.kept_machines.or(row.is_kept().then_some(1));
        let cells = vec![
            (PLAIN, row.namespace.clone().unwrap_or_default()),
            (PLAIN, table::name_of(row)),
            (if row.amiss { PROBLEM } else { table::state_style(row, state) }, state.to_owned()),
            table::available_cell(row),
            table::age_cell(row, now),
            (PLAIN, kept.map(|count| count.to_string()).unwrap_or_default()),
            (PROBLEM, problem_cell(row)),
        ];
        table.add(TableLine { cells, ..TableLine::default() });
    }
    table.render()
}

/// Quotes one message: the pool's own, or else one for its machines' most frequent reason, after the
/// count of that. The counts of all other reasons follow the message.
fn problem_cell(pool: &StatusRow) -> String {
    let mut by_reason = BTreeMap::<&str, (usize, &String)>::new();
    for (machine, problem) in pool.machines().filter_map(|it| Some((it, it.problem.as_ref()?))) {
        by_reason.entry(machine.reason).or_insert((0, problem)).0 += 1;
    }
    let mut reasons = Vec::from_iter(by_reason);
    reasons.sort_by_key(|(_, (count, _))| Reverse(*count));
    let of_machines = reasons.first().map(|(_, (_, problem))| *problem);
    let message = pool.problem.as_ref().or(of_machines).or_else(|| {
        pool.descendants().find_map(|row| row.problem.as_ref().or(row.warnings.first()))
    });
    let message = table::shorten(message.map_or("", String::as_str), MAX_MESSAGE_LEN);
    let mut counts = reasons.iter().map(|(reason, (count, _))| format!("{count} {reason}"));
    let label = pool.problem.is_none().then(|| counts.next()).flatten();
    let label = label.map(|it| format!("{it}: ")).unwrap_or_default();
    match Vec::from_iter(counts).join(", ") {
        others if others.is_empty() => format!("{label}{message}"),
        others => format!("{label}{message} (also {others})"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::tree::tests::row;
    use super::*;

    #[test]
    fn a_pool_has_one_line_whatever_its_machines_have() {
        let failing = |reason, problem: &str| {
            row("Machine", "m", "", |it| (it.reason, it.problem) = (reason, Some(problem.into())))
        };
        let sick = row("MachineDeployment", "d", "Incomplete", |it| {
            (it.namespace, it.kept_machines) = (Some("shoot".into()), Some(1));
            (it.available, it.wanted) = (Some(0), Some(3));
            let quota = failing("ResourceExhausted", "No\nquota.");
            it.children = vec![failing("Hook", "A hook."), quota.clone(), quota];
        });
        let warned = row("MachineSet", "s", "", |it| {
            (it.namespace, it.reason) = (Some("b".into()), "Complete");
            it.children = vec![row("Machine", "m", "", |it| it.warnings = vec!["A slip.".into()])];
        });
        let want = "\
NAMESPACE   NAME                  STATE        AVAILABLE   AGE   KEPT   PROBLEM
shoot       machinedeployment/d   Incomplete   0/3         0s    1      2 ResourceExhausted: No quota. (also 1 Hook)
b           machineset/s          Complete                 0s           A slip.
";
        let stuck = row("MachineDeployment", "d", "", |it| {
            it.problem = Some("It keeps failing.".into());
            it.children = vec![failing("DrainBlocked", "A budget.")];
        });
        assert_eq!(problem_cell(&stuck), "It keeps failing. (also 1 DrainBlocked)");
        assert_eq!(table(&[sick, warned], Timestamp::UNIX_EPOCH).unstyled(), want);
    }
}
