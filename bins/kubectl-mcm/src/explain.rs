//! `explain`: what an object waits for.

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use mcm_core::Kind;
use mcm_core::inspect::{Explanation, HistoryRow, NameError};
use mcm_k8s::OperatorClient;
use serde::Serialize;

use crate::flags::{Flags, ObjectName};
use crate::output::{self, COMMAND, HEADING, HEALTHY, PLAIN, PROBLEM, Text};
use crate::{duration, history};

#[derive(Serialize)]
struct ExplainOutput<'a> {
    #[serde(flatten)]
    explanation: &'a Explanation,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    history: &'a [HistoryRow],
    notes: &'a [String],
}

pub(crate) async fn run(client: &OperatorClient, object: &ObjectName, flags: &Flags) -> Result<()> {
    let snapshot = client.snapshot().await?;
    let (mut explanation, history) = match object.find(&snapshot) {
        Ok(found) => (snapshot.explain(found.kind, &found.name)?, Vec::new()),
        Err(NameError::NotFound(absence)) if !snapshot.has_pool(&object.name) => {
            let rows = history::rows(client, &snapshot, Some(object)).await;
            let rows =
                rows.map_err(|error| anyhow!("{absence}. It may have gone, but {error:#}"))?;
            let explanation = match rows.first() {
                // A provider ID may be that of a machine that is still going.
                Some(row) if row.terminating && row.pool != object.name => {
                    snapshot.explain(Some(Kind::Machine), &row.entry.machine)?
                }
                _ => Explanation::of_gone(&object.name, &rows).ok_or(absence)?,
            };
            (explanation, rows)
        }
        Err(error) => return Err(error.into()),
    };
    for remedy in &mut explanation.remedies {
        remedy.command = remedy.command.as_deref().map(|command| match remedy.is_for_target {
            true => flags.clusters.append_target_to(command),
            false => flags.clusters.append_to(command),
        });
    }
    if let Some(format) = flags.format() {
        return format.print(&ExplainOutput {
            explanation: &explanation,
            history: &history,
            notes: snapshot.notes(),
        });
    }
    describe(&explanation, snapshot.time()).print()?;
    output::print_notes(snapshot.notes());
    Ok(())
}

fn describe(it: &Explanation, now: Timestamp) -> Text {
    let mut text = Text::default();
    text.add(HEADING, &format!("{}/{}: ", it.kind.to_lowercase(), it.name));
    text.line(if it.is_problem { PROBLEM } else { HEALTHY }, it.reason);
    text.add(PLAIN, "  ").line(PLAIN, &it.state);

    let timeouts = it.timeouts.iter().map(|timeout| {
        let (name, ends, then) = (timeout.name, timeout.ends, &timeout.effect);
        let verb = if ends > now { "ends" } else { "ended" };
        format!("The {name} {verb} {}, at {ends}. Then {then}.", duration::relative(ends, now))
    });
    let timeouts: Vec<_> = timeouts.collect();
    let settings = it.settings.iter().map(|it| format!("{}={} ({})", it.key, it.value, it.source));
    let settings: Vec<_> = settings.collect();
    let class = Vec::from_iter(it.class.iter().map(|class| match &it.secrets[..] {
        [] => class.clone(),
        [secret] => format!("{class}, with the Secret {secret}"),
        several => format!("{class}, with the Secrets {}", several.join(" and ")),
    }));
    for (heading, lines) in [
        ("Class", &class),
        ("Warnings", &it.warnings),
        ("Waits for", &it.waits_for),
        ("Timeouts", &timeouts),
        ("What happens next", &it.next),
        ("Earlier", &it.earlier),
        ("Settings", &settings),
    ] {
        if !lines.is_empty() {
            text.line(PLAIN, "").line(HEADING, heading);
        }
        for line in lines {
            text.add(PLAIN, "  ").line(PLAIN, line);
        }
    }
    if !it.remedies.is_empty() {
        text.line(PLAIN, "").line(HEADING, "What you can do");
    }
    for remedy in &it.remedies {
        text.add(PLAIN, "  ").add(PLAIN, &remedy.advice);
        match &remedy.command {
            Some(command) => text.line(PLAIN, ":").add(PLAIN, "    ").line(COMMAND, command),
            None => text.line(PLAIN, "."),
        };
    }
    text
}
