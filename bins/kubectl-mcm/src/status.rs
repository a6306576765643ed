//! `status`: the deployments, sets and machines of one namespace or of all.

mod summary;
pub(crate) mod table;
mod tree;

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use mcm_core::inspect::{Fleet, Snapshot, StatusQuery, StatusReport, StatusRow};
use mcm_k8s::OperatorClient;
use serde::Serialize;

use crate::flags::{Flags, StatusFlags};
use crate::output::{self, PLAIN, StdoutClosed, Text};

/// `--check` has looked, and something is wrong. The program then exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct CheckFailed(String);

#[derive(Serialize)]
struct StatusOutput<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    amiss: bool,
    items: &'a [StatusRow],
    notes: &'a [String],
}

/// What one look has found.
#[derive(PartialEq)]
struct StatusFindings {
    /// `None` stands for all.
    namespace: Option<String>,
    report: StatusReport,
    notes: Vec<String>,
}

pub(crate) async fn run(client: &OperatorClient, own: &StatusFlags, flags: &Flags) -> Result<()> {
    refuse_conflicts(own, flags)?;
    let query = &own.query();
    if own.watch {
        return watch(client, query, flags).await;
    }
    let (findings, now) = if own.all_namespaces {
        let (fleet, now) = (client.fleet().await?, Timestamp::now());
        let notes = vec![Fleet::NOTE.to_owned()];
        (StatusFindings { namespace: None, report: fleet.status(query, now), notes }, now)
    } else {
        let snapshot = client.snapshot().await?;
        (StatusFindings::of(&snapshot, query)?, snapshot.time())
    };
    if findings.report.selected == 0 && (own.check || query.deployment.is_some()) {
        bail!("there is {}", findings.describe_emptiness(query));
    }
    match findings.print(query, flags, now) {
        // A pipe into `head` must not turn a failed check into a success.
        Err(error) if !(own.check && error.is::<StdoutClosed>()) => Err(error),
        _ if own.check => Ok(findings.check()?),
        _ => Ok(()),
    }
}

fn refuse_conflicts(own: &StatusFlags, flags: &Flags) -> Result<()> {
    ensure!(!(own.watch && own.check), "a watch never ends, so --check could give no exit code");
    ensure!(
        !(own.watch && own.all_namespaces),
        "--watch follows one namespace; repeat `status -A` instead, as with watch(1)"
    );
    ensure!(
        !(own.all_namespaces && flags.clusters.has_target()),
        "each namespace has its own target cluster, so -A reads none; leave out \
         --target-kubeconfig and --target-context"
    );
    Ok(())
}

async fn watch(client: &OperatorClient, query: &StatusQuery<'_>, flags: &Flags) -> Result<()> {
    let is_text = flags.format().is_none();
    let redraws = is_text && io::stdout().is_terminal();
    let mut shown = None;
    let mut show = |snapshot: &Snapshot| -> Result<()> {
        let findings = StatusFindings::of(snapshot, query)?;
        if redraws {
            output::clear_screen()?;
        } else if shown.as_ref() == Some(&findings) {
            return Ok(());
        } else if shown.is_some() && is_text {
            Text::default().line(PLAIN, "").print()?;
        }
        shown.insert(findings).print(query, flags, snapshot.time())
    };
    let on_change =
        |snapshot: &Snapshot| show(snapshot).map_or_else(ControlFlow::Break, ControlFlow::Continue);
    Err(client.follow(on_change).await?)
}

impl StatusFindings {
    fn of(snapshot: &Snapshot, query: &StatusQuery<'_>) -> Result<Self> {
        let (namespace, notes) = (snapshot.namespace().to_owned(), snapshot.notes().to_vec());
        Ok(Self { namespace: Some(namespace), report: snapshot.status(query)?, notes })
    }

    fn print(&self, query: &StatusQuery<'_>, flags: &Flags, now: Timestamp) -> Result<()> {
        let Self { namespace, report, notes } = self;
        let (namespace, items) = (namespace.as_deref(), &report.rows);
        if let Some(format) = flags.format() {
            let amiss = self.check().is_err();
            return format.print(&StatusOutput { namespace, amiss, items, notes });
        }
        if items.is_empty() {
            let what = match (report.selected, query.only_kept, query.only_problems) {
                (0, ..) if query.selector.is_some() => "pools with these labels",
                (0, ..) => "machines",
                (_, true, true) => "preserved or retained machines with problems",
                (_, true, false) => "preserved or retained machines",
                _ => "problems",
            };
            let nothing = format!("No {what} found in {} namespace.", namespace.unwrap_or("any"));
            Text::default().line(PLAIN, &nothing).eprint();
        } else if namespace.is_none() && !flags.is_wide() && !query.only_kept {
            summary::table(items, now).print()?;
        } else {
            tree::table(items, flags.is_wide(), now).print()?;
        }
        if report.selected > 0 {
            output::print_notes(notes);
        }
        Ok(())
    }

    fn describe_emptiness(&self, query: &StatusQuery<'_>) -> String {
        let what = match (query.deployment, query.selector) {
            (Some(name), _) => format!("MachineDeployment {name:?}"),
            (None, Some(selector)) => format!("pool with the labels {selector}"),
            (None, None) => "deployment, set or machine".to_owned(),
        };
        match &self.namespace {
            Some(namespace) => format!("no {what} in namespace {namespace:?}"),
            None => format!("no {what} in any namespace"),
        }
    }

    fn check(&self) -> Result<(), CheckFailed> {
        let StatusReport { selected, amiss, lacks_controller, .. } = self.report;
        let verb = if amiss == 1 { "needs" } else { "need" };
        let failures = [
            (amiss > 0).then(|| format!("{amiss} of {selected} pools {verb} attention")),
            lacks_controller.then(|| "a controller's Lease has no leader".to_owned()),
        ];
        let failures = Vec::from_iter(failures.into_iter().flatten());
        if failures.is_empty() { Ok(()) } else { Err(CheckFailed(failures.join(", and "))) }
    }
}
