//! `history`: when and why machines went.

use anyhow::{Context, Result, bail};
use mcm_core::inspect::{HistoryRow, NameError, Snapshot};
use mcm_core::{HISTORY_SECRET, HistoryEntry, Kind};
use mcm_k8s::OperatorClient;
use serde::Serialize;

use crate::flags::ObjectName;
use crate::output::{Format, HEADING, PLAIN, Text, sanitize};

#[derive(Serialize)]
struct HistoryOutput<'a> {
    history: &'a [HistoryRow],
}

pub(crate) async fn run(
    client: &OperatorClient,
    object: Option<&ObjectName>,
    format: Option<Format>,
) -> Result<()> {
    // The history is read second, so a Machine that goes in between is in one of the two.
    let snapshot = client.snapshot().await?;
    let rows = rows(client, &snapshot, object).await?;
    if let Some(object) = object.filter(|_| rows.is_empty()) {
        let is_pool = matches!(object.kind, None | Some(Kind::MachineDeployment))
            && snapshot.has_pool(&object.name);
        if let (Err(NameError::NotFound(error)), false) = (object.find(&snapshot), is_pool) {
            bail!("the history has no entry for {:?}, and {error}", object.name);
        }
    }
    match (format, object) {
        (Some(format), _) => return format.print(&HistoryOutput { history: &rows }),
        _ if !rows.is_empty() => return table(&rows).print(),
        (_, Some(it)) => note(&format!("{} exists, and has no entry in the history.", it.name)),
        (_, None) => note(&format!("The history of namespace {} is empty.", snapshot.namespace())),
    }
    Ok(())
}

fn note(words: &str) {
    Text::default().line(PLAIN, words).eprint();
}

/// The rows about `object`, or all.
pub(crate) async fn rows(
    client: &OperatorClient,
    snapshot: &Snapshot,
    object: Option<&ObjectName>,
) -> Result<Vec<HistoryRow>> {
    let stored = client.history().await.with_context(|| {
        format!("the history is in the Secret {HISTORY_SECRET}, and reading it needs `get` on that")
    })?;
    Ok(snapshot.history(stored.as_ref(), object.map(|it| (it.kind, it.name.as_str()))))
}

fn table(rows: &[HistoryRow]) -> Text {
    let cells = |row: &HistoryRow| {
        let HistoryEntry { time, machine, node, provider_id, reason, detail, .. } = &row.entry;
        let detail = match (row.terminating, detail.as_str()) {
            (true, "") => "(terminating)".to_owned(),
            (true, _) => format!("(terminating) {detail}"),
            (false, _) => detail.clone(),
        };
        let cell = |text: &str| if text.is_empty() { "<none>".to_owned() } else { sanitize(text) };
        ([&time.to_string(), machine, node, provider_id, reason].map(|it| cell(it)), detail)
    };
    let titles = ["TIME", "MACHINE", "NODE", "PROVIDER-ID", "REASON"].map(str::to_owned);
    let mut lines = vec![(titles, "DETAIL".to_owned())];
    lines.extend(rows.iter().map(cells));
    let widths = lines.iter().fold([0; 5], |mut widths, (cells, _)| {
        widths.iter_mut().zip(cells).for_each(|(it, cell)| *it = cell.chars().count().max(*it));
        widths
    });
    let mut text = Text::default();
    for (index, (cells, detail)) in lines.iter().enumerate() {
        let padded = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        let line = String::from_iter(padded) + detail;
        text.line(if index == 0 { HEADING } else { PLAIN }, line.trim_end());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_aligned_and_none_is_left_blank_before_the_detail() {
        let row = |machine: &str, node: &str, detail: &str, terminating| {
            let entry = serde_json::json!({
                "time": "2030-01-01T00:00:00Z", "machine": machine, "uid": "u", "node": node,
                "reason": "Deleted", "detail": detail,
            });
            let entry = serde_json::from_value(entry).unwrap();
            HistoryRow { pool: String::new(), entry, terminating }
        };
        let rows = [row("a-long-name", "n\x1b", "why", true), row("b", "", "", false)];
        let want = "\
TIME                  MACHINE      NODE     PROVIDER-ID  REASON   DETAIL
2030-01-01T00:00:00Z  a-long-name  n\\u001b  <none>       Deleted  (terminating) why
2030-01-01T00:00:00Z  b            <none>   <none>       Deleted
";
        assert_eq!(table(&rows).unstyled(), want);
    }
}
