//! `rollout history`: a deployment's revisions as a table.

use anyhow::Result;
use jiff::Timestamp;
use mcm_core::inspect::RevisionRow;
use mcm_k8s::OperatorClient;

use crate::duration;
use crate::flags::ObjectName;
use crate::output::{self, Format, HEALTHY, PLAIN, PROBLEM};
use crate::status::table::{StatusTable, TableLine};

const COLUMNS: [&str; 6] = ["REVISION", "SET", "CLASS", "MACHINES", "AGE", "STATE"];

pub(crate) async fn run(
    client: &OperatorClient,
    deployment: &ObjectName,
    format: Option<Format>,
) -> Result<()> {
    let snapshot = client.snapshot().await?;
    let history = snapshot.revisions(&deployment.name)?;
    if let Some(format) = format {
        return format.print(&history);
    }
    let mut table = StatusTable::with_columns(COLUMNS);
    history.items.iter().for_each(|row| table.add(line(row, snapshot.time())));
    table.render().print()?;
    output::print_notes(&history.notes);
    Ok(())
}

fn line(row: &RevisionRow, now: Timestamp) -> TableLine {
    let class = match row.class_missing {
        true => (PROBLEM, format!("{} (missing)", row.class)),
        false => (PLAIN, row.class.clone()),
    };
    let (style, mut state) = match (row.current, row.previous) {
        (true, _) => (HEALTHY, "Current".to_owned()),
        (_, true) => (PLAIN, "Previous".to_owned()),
        _ => (PLAIN, "Old".to_owned()),
    };
    if let Some(former) = row.former_revisions.last() {
        state += &format!(" (was revision {former})");
    }
    let cells = vec![
        (PLAIN, row.revision.map_or("<none>".to_owned(), |number| number.to_string())),
        (PLAIN, row.set.clone()),
        class,
        (PLAIN, row.machines.to_string()),
        (PLAIN, duration::between(row.created.min(now), now)),
        (style, state),
    ];
    TableLine { cells, ..TableLine::default() }
}
