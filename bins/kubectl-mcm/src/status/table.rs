//! Aligned columns, and the cells that both tables of `status` have.

use anstyle::Style;
use jiff::Timestamp;
use mcm_core::inspect::StatusRow;

use crate::duration;
use crate::output::{self, DIM, HEADING, HEALTHY, PENDING, PLAIN, PROBLEM, Text};

const GAP: usize = 3;

#[derive(Default)]
pub(crate) struct StatusTable {
    lines: Vec<TableLine>,
}

#[derive(Default)]
pub(crate) struct TableLine {
    pub(crate) cells: Vec<(Style, String)>,
    /// The column under which the remarks begin, and their prefix there.
    pub(crate) indent: (usize, String),
    /// The lines below this one.
    pub(crate) remarks: Vec<(Style, String)>,
}

impl StatusTable {
    pub(crate) fn with_columns<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let cells = names.into_iter().map(|name| (HEADING, name.to_owned())).collect();
        Self { lines: vec![TableLine { cells, ..TableLine::default() }] }
    }

    pub(crate) fn add(&mut self, mut line: TableLine) {
        // An escape takes more room than the character that it stands for.
        line.cells.iter_mut().for_each(|(_, cell)| *cell = output::sanitize(cell));
        self.lines.push(line);
    }

    pub(crate) fn render(&self) -> Text {
        let width = |cell: &str| cell.chars().count();
        let widest = |column: usize| {
            let cells = self.lines.iter().filter_map(|line| line.cells.get(column));
            cells.map(|(_, cell)| width(cell) + GAP).max()
        };
        let widths = Vec::from_iter((0..).map_while(widest));
        let mut text = Text::default();
        for line in &self.lines {
            let mut gap = 0;
            for ((style, cell), column) in line.cells.iter().zip(&widths) {
                if !cell.is_empty() {
                    text.add(PLAIN, &" ".repeat(std::mem::take(&mut gap))).add(*style, cell);
                }
                gap += column - width(cell);
            }
            text.line(PLAIN, "");
            let (column, prefix) = &line.indent;
            for (style, remark) in &line.remarks {
                let margin = " ".repeat(widths.iter().take(*column).sum());
                text.add(PLAIN, &margin).add(PLAIN, prefix).line(*style, remark);
            }
        }
        text
    }
}

/// Cuts a text that is longer than `limit` bytes. `explain` shows it in full.
pub(super) fn shorten(text: &str, limit: usize) -> String {
    let (start, rest) = text.split_at(text.floor_char_boundary(limit));
    format!("{start}{}", if rest.is_empty() { "" } else { "…" })
}

pub(super) fn name_of(row: &StatusRow) -> String {
    format!("{}/{}", row.kind.to_lowercase(), row.name)
}

pub(super) fn state_style(row: &StatusRow, state: &str) -> Style {
    match state {
        _ if row.problem.is_some() => PROBLEM,
        "Running" | "Available" | "Complete" | "Current" => HEALTHY,
        "Old" | "" => DIM,
        _ => PENDING,
    }
}

pub(super) fn available_cell(row: &StatusRow) -> (Style, String) {
    let counts = row.available.zip(row.wanted).map(|(has, wants)| format!("{has}/{wants}"));
    (PLAIN, counts.unwrap_or_default())
}

pub(super) fn age_cell(row: &StatusRow, now: Timestamp) -> (Style, String) {
    (PLAIN, duration::between(row.created.min(now), now))
}
