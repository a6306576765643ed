//! `status`: the tree of deployments, sets and machines.

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;

use anstyle::Style;
use anyhow::Result;
use jiff::Timestamp;
use mcm_core::inspect::{SettingOrigin, Snapshot, StatusRow};
use mcm_k8s::OperatorClient;
use serde::Serialize;

use crate::duration;
use crate::output::{self, DIM, Format, HEADING, HEALTHY, PENDING, PLAIN, PROBLEM, Text};

const COLUMNS: [&str; 7] = ["NAME", "STATE", "AVAILABLE", "NODE", "AGE", "KEPT", "HOLDS"];
/// Longer remarks are cut. `explain` shows them in full.
const MAX_REMARK_LEN: usize = 240;

#[derive(PartialEq, Serialize)]
struct StatusOutput {
    namespace: String,
    items: Vec<StatusRow>,
    notes: Vec<String>,
}

pub(crate) async fn run(
    client: &OperatorClient,
    deployment: Option<&str>,
    watch: bool,
    format: Option<Format>,
) -> Result<()> {
    let redraws = watch && format.is_none() && io::stdout().is_terminal();
    let mut shown = None;
    let mut show = |snapshot: &Snapshot| -> Result<()> {
        let (namespace, notes) = (snapshot.namespace().to_owned(), snapshot.notes().to_vec());
        let report = StatusOutput { namespace, items: snapshot.status_tree(deployment)?, notes };
        if redraws {
            output::clear_screen()?;
        } else if shown.as_ref() == Some(&report) {
            return Ok(());
        } else if shown.is_some() && format.is_none() {
            Text::default().line(PLAIN, "").print()?;
        }
        shown.insert(report).print(format, snapshot.time())
    };
    if !watch {
        return show(&client.snapshot().await?);
    }
    let on_change =
        |snapshot: &Snapshot| show(snapshot).map_or_else(ControlFlow::Break, ControlFlow::Continue);
    Err(client.follow(on_change).await?)
}

impl StatusOutput {
    fn print(&self, format: Option<Format>, now: Timestamp) -> Result<()> {
        if let Some(format) = format {
            return format.print(self);
        }
        if self.items.is_empty() {
            let nothing = format!("No machines found in {} namespace.", self.namespace);
            Text::default().line(PLAIN, &nothing).eprint();
        } else {
            table(&self.items, now).print()?;
            output::print_notes(&self.notes);
        }
        Ok(())
    }
}

struct TableLine {
    cells: [String; COLUMNS.len()],
    styles: [Style; COLUMNS.len()],
    /// The tree prefix of the remarks.
    indent: String,
    /// The lines below this one.
    remarks: Vec<(Style, String)>,
}

fn table(rows: &[StatusRow], now: Timestamp) -> Text {
    let cells = COLUMNS.map(str::to_owned);
    let mut lines =
        vec![TableLine { cells, styles: [HEADING; _], indent: String::new(), remarks: Vec::new() }];
    rows.iter().for_each(|row| add_lines(row, ("", ""), now, &mut lines));

    let width = |cell: &String| cell.chars().count();
    let widest = |column| lines.iter().filter_map(|it| it.cells.get(column)).map(width).max();
    let widths: Vec<_> = (0..COLUMNS.len()).filter_map(widest).collect();
    let mut text = Text::default();
    for line in &lines {
        let mut gap = 0;
        for ((cell, style), column) in line.cells.iter().zip(line.styles).zip(&widths) {
            if !cell.is_empty() {
                text.add(PLAIN, &" ".repeat(std::mem::take(&mut gap))).add(style, cell);
            }
            gap += column - width(cell) + 3;
        }
        text.line(PLAIN, "");
        for (style, remark) in &line.remarks {
            let (start, rest) = remark.split_at(remark.floor_char_boundary(MAX_REMARK_LEN));
            let ellipsis = if rest.is_empty() { "" } else { "…" };
            text.add(PLAIN, &line.indent).line(*style, &format!("{start}{ellipsis}"));
        }
    }
    text
}

/// `branch` is the tree prefix of the row itself, and `indent` that of the lines below it.
fn add_lines(
    row: &StatusRow,
    (branch, indent): (&str, &str),
    now: Timestamp,
    lines: &mut Vec<TableLine>,
) {
    let revision = row.revision.as_ref().map(|revision| format!("(revision {revision})"));
    let available = row.available.zip(row.wanted).map(|(has, wants)| format!("{has}/{wants}"));
    let cells = [
        format!("{branch}{}/{}", row.kind.to_lowercase(), row.name),
        format!("{} {}", row.state, revision.unwrap_or_default()).trim().to_owned(),
        available.unwrap_or_default(),
        row.node.clone().unwrap_or_default(),
        duration::between(row.created.min(now), now),
        kept_cell(row, now),
        row.holds.join(","),
    ];
    let mut styles = [PLAIN; _];
    styles[1] = match row.state.as_str() {
        _ if row.problem.is_some() => PROBLEM,
        "Running" | "Available" | "Complete" | "Current" => HEALTHY,
        "Old" | "" => DIM,
        _ => PENDING,
    };
    let trunk = if row.children.is_empty() { "  " } else { "│ " };
    let cells = cells.map(|cell| output::sanitize(&cell));
    lines.push(TableLine {
        cells,
        styles,
        indent: format!("{indent}{trunk}"),
        remarks: remarks(row),
    });

    for (position, child) in row.children.iter().enumerate() {
        let is_last = position + 1 == row.children.len();
        let (branch, trunk) = if is_last { ("└─", "  ") } else { ("├─", "│ ") };
        add_lines(child, (&format!("{indent}{branch}"), &format!("{indent}{trunk}")), now, lines);
    }
}

/// Settings at their default are left to `explain`, which keeps a plain pool to one line.
fn remarks(row: &StatusRow) -> Vec<(Style, String)> {
    let problems = row.problem.iter().chain(&row.warnings).map(|it| (PROBLEM, format!("! {it}")));
    let notes = row.note.iter().map(|note| (PENDING, format!("- {note}")));
    let given = row.settings.iter().filter(|it| it.source != SettingOrigin::Default);
    let settings = given.map(|it| {
        let name = it.key.rsplit('/').next().unwrap_or(it.key);
        (DIM, format!("- {name}={} ({})", it.value, it.source))
    });
    problems.chain(notes).chain(settings).collect()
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
mod tests {
    use super::*;

    fn row(kind: &str, name: &str, state: &str, edit: impl FnOnce(&mut StatusRow)) -> StatusRow {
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
        assert_eq!(table(&[pool], at(90)).unstyled(), want);
    }
}
