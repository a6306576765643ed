//! `rollout status`: waits until a deployment has exactly its desired machines.

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mcm_core::inspect::{Rollout, RolloutStage, Snapshot};
use mcm_k8s::OperatorClient;

use crate::flags::ObjectName;
use crate::output::{self, Format, PLAIN, Text};

pub(crate) async fn run(
    client: &OperatorClient,
    deployment: &ObjectName,
    watch: bool,
    timeout: Duration,
    format: Option<Format>,
) -> Result<()> {
    let has_bar =
        watch && format.is_none() && io::stdout().is_terminal() && io::stderr().is_terminal();
    let bar = has_bar.then(new_bar).transpose()?;
    let mut display = RolloutDisplay {
        deployment,
        format,
        bar,
        shown: None,
        lines: Vec::new(),
        notes: Vec::new(),
    };
    if !watch {
        return display.show(&client.snapshot().await?).map(drop);
    }
    let following = client.follow(|snapshot| match display.show(snapshot) {
        Ok(stage) if stage != RolloutStage::Complete => ControlFlow::Continue(()),
        end => ControlFlow::Break(end.map(drop)),
    });
    let ended = match tokio::time::timeout(timeout, following).await {
        Ok(ended) => ended?,
        Err(_) => Err(anyhow!("timed out waiting for {deployment}")),
    };
    // A closed pipe must not exit with 0 here, which tells a script that the rollout is complete.
    ended.map_err(|error| match error.is::<output::StdoutClosed>() {
        true => anyhow!("{error}"),
        false => error,
    })
}

fn new_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{elapsed:>4} {bar:12.green} {wide_msg}{prefix}")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_secs(1));
    Ok(bar)
}

struct RolloutDisplay<'a> {
    deployment: &'a ObjectName,
    format: Option<Format>,
    bar: Option<ProgressBar>,
    shown: Option<Rollout>,
    /// The last block that was printed. It leaves out some of what can change in a rollout.
    lines: Vec<String>,
    notes: Vec<String>,
}

impl RolloutDisplay<'_> {
    /// Prints the rollout if it has changed. A stuck or halted rollout is an error.
    fn show(&mut self, snapshot: &Snapshot) -> Result<RolloutStage> {
        let deployment = self.deployment;
        let rollout = snapshot.rollout(&deployment.name)?;
        if rollout.stage != RolloutStage::Complete && self.notes != snapshot.notes() {
            self.notes = snapshot.notes().to_vec();
            let print = || output::print_notes(&self.notes);
            self.bar.as_ref().map_or_else(print, |bar| bar.suspend(print));
        }
        if self.shown.replace(rollout.clone()).as_ref() != Some(&rollout) {
            self.print(&rollout)?;
        }
        if let Some(problem) = &rollout.problem {
            bail!("{deployment} is stuck: {problem}; see `kubectl mcm explain {deployment}`");
        }
        Ok(rollout.stage)
    }

    fn print(&mut self, rollout: &Rollout) -> Result<()> {
        if let Some(format) = self.format {
            return format.print(rollout);
        }
        let deployment = self.deployment;
        let wait = rollout.wait.as_ref().map(|why| format!(". The rollout waits, because {why}"));
        let wait = output::sanitize(&wait.unwrap_or_default());
        let line = match rollout.stage {
            RolloutStage::Complete => format!("{deployment} is rolled out: {rollout}"),
            RolloutStage::Paused => format!("{deployment} is paused: {rollout}"),
            RolloutStage::Halted => format!("{deployment} is halted: {rollout}"),
            _ => format!("Waiting for {deployment}: {rollout}{wait}"),
        };
        self.bar.take_if(|_| rollout.stage == RolloutStage::Complete);
        let details = rollout.waits_for.iter().map(|it| format!("  {}", output::sanitize(it)));
        let Some(bar) = &self.bar else {
            let (lines, mut text) =
                (Vec::from_iter([line].into_iter().chain(details)), Text::default());
            if lines != self.lines {
                lines.iter().for_each(|line| _ = text.line(PLAIN, line));
                self.lines = lines;
            }
            return text.print();
        };
        bar.set_prefix(String::from_iter(details.flat_map(|line| ["\n".to_owned(), line])));
        // Half of the bar counts new machines, and half the deletion of old ones.
        let [wanted, available, old] =
            [rollout.wanted, rollout.available, rollout.old].map(|n| u64::from(n.unsigned_abs()));
        bar.set_length(2 * wanted);
        bar.set_position(available.min(wanted) + wanted.saturating_sub(old));
        let pause = if rollout.stage == RolloutStage::Paused { "paused: " } else { "" };
        bar.set_message(format!("{pause}{rollout}{wait}"));
        Ok(())
    }
}
