//! `rollout status`: follows a deployment until it has exactly the machines that it wants.

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mcm_core::inspect::{Rollout, RolloutStage, Snapshot};
use mcm_k8s::OperatorClient;

use crate::flags::Target;
use crate::output::{self, Format, PLAIN, Text};

pub(crate) struct Waiting {
    pub(crate) watch: bool,
    pub(crate) timeout: Duration,
}

pub(crate) async fn run(
    client: &OperatorClient,
    deployment: &Target,
    Waiting { watch, timeout }: Waiting,
    format: Option<Format>,
) -> Result<()> {
    let has_bar =
        watch && format.is_none() && io::stdout().is_terminal() && io::stderr().is_terminal();
    let bar = has_bar.then(new_bar).transpose()?;
    let mut progress = Progress { deployment, format, bar, shown: None, notes: Vec::new() };
    if !watch {
        return progress.show(&client.snapshot().await?).map(drop);
    }
    let following = client.follow(|snapshot| match progress.show(snapshot) {
        Ok(false) => ControlFlow::Continue(()),
        end => ControlFlow::Break(end.map(drop)),
    });
    let ended = match tokio::time::timeout(timeout, following).await {
        Ok(ended) => ended?,
        Err(_) => Err(anyhow!("timed out waiting for {deployment}")),
    };
    // A script takes success to mean that the rollout is complete.
    ended.map_err(|error| match error.is::<output::ReaderGone>() {
        true => anyhow!("{error}"),
        false => error,
    })
}

fn new_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{elapsed:>4} {bar:12.green} {wide_msg}")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_secs(1));
    Ok(bar)
}

struct Progress<'a> {
    deployment: &'a Target,
    format: Option<Format>,
    bar: Option<ProgressBar>,
    shown: Option<Rollout>,
    notes: Vec<String>,
}

impl Progress<'_> {
    /// True once the rollout is complete. One that is stuck is an error.
    fn show(&mut self, snapshot: &Snapshot) -> Result<bool> {
        let deployment = self.deployment;
        let rollout = snapshot.rollout(&deployment.name)?;
        let is_complete = rollout.stage == RolloutStage::Complete;
        if !is_complete && self.notes != snapshot.notes() {
            self.notes = snapshot.notes().to_vec();
            let print = || output::print_notes(&self.notes);
            self.bar.as_ref().map_or_else(print, |bar| bar.suspend(print));
        }
        if self.shown.replace(rollout.clone()).as_ref() != Some(&rollout) {
            self.print(&rollout)?;
        }
        if let Some(problem) = &rollout.problem {
            bail!("{deployment} is stuck: {problem}; `kubectl mcm explain {deployment}` has more");
        }
        Ok(is_complete)
    }

    fn print(&mut self, rollout: &Rollout) -> Result<()> {
        if let Some(format) = self.format {
            return format.print(rollout);
        }
        let deployment = self.deployment;
        let line = match rollout.stage {
            RolloutStage::Complete => format!("{deployment} is rolled out: {rollout}"),
            RolloutStage::Paused => format!("{deployment} is paused: {rollout}"),
            _ => format!("Waiting for {deployment}: {rollout}"),
        };
        self.bar.take_if(|_| rollout.stage == RolloutStage::Complete);
        let Some(bar) = &self.bar else { return Text::default().line(PLAIN, &line).print() };
        // It is full only when the last old machine has gone too.
        let [wanted, available, old] =
            [rollout.wanted, rollout.available, rollout.old].map(|n| u64::from(n.unsigned_abs()));
        bar.set_length(2 * wanted);
        bar.set_position(available.min(wanted) + wanted.saturating_sub(old));
        let pause = if rollout.stage == RolloutStage::Paused { "paused: " } else { "" };
        bar.set_message(format!("{pause}{rollout}"));
        Ok(())
    }
}
