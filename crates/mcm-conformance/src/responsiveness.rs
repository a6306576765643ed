//! Watches a call for blocking, and tells the user when it takes long.

use std::convert::Infallible;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use mcm_provider::VolumeRequest;
use tokio::time::{Instant, sleep};

use crate::Rule;
use crate::run::CheckRun;

/// A stall of this length is forgiven once, since a busy host or a first connection causes one.
const STALL: Duration = Duration::from_secs(1);
const UNFORGIVEN_STALL: Duration = Duration::from_secs(2);
/// `GetVolumeIDs` serves as a probe only if it has answered this quickly by itself.
pub(crate) const QUICK_ANSWER: Duration = Duration::from_millis(250);
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

impl CheckRun<'_> {
    /// Runs `call`, and judges whether it holds up other calls. In this process that shows as a
    /// long poll, and in a remote provider as a probe that gets no answer meanwhile.
    pub(crate) async fn watch<T>(&mut self, name: &str, call: impl Future<Output = T>) -> T {
        let (mut longest_poll, mut longest_probe, mut probing_since) =
            (Duration::ZERO, Duration::ZERO, None);
        let mut call = pin!(call);
        let timed = poll_fn(|context| {
            let begun = std::time::Instant::now();
            let poll = call.as_mut().poll(context);
            longest_poll = longest_poll.max(begun.elapsed());
            poll
        });
        let answer = tokio::select! {
            biased;
            answer = timed => answer,
            never = self.probe(&mut probing_since, &mut longest_probe) => match never {},
            never = self.report_waiting(name) => match never {},
        };
        let unanswered = probing_since.map_or(Duration::ZERO, |since| since.elapsed());
        let stall = longest_poll.max(longest_probe).max(unanswered);
        let is_blocking = stall >= if self.has_stalled { STALL } else { UNFORGIVEN_STALL };
        self.has_stalled |= stall >= STALL;
        let how = format!("{name} delayed every other call for {:.1} s", stall.as_secs_f32());
        self.judge(Rule::NoBlocking, if is_blocking { Err(how) } else { Ok(()) });
        answer
    }

    async fn probe(&self, since: &mut Option<Instant>, longest: &mut Duration) -> Infallible {
        if !self.can_probe {
            return std::future::pending().await;
        }
        let request = VolumeRequest::new(Vec::new(), self.options.call_timeout);
        let mut pause = PROBE_INTERVAL;
        loop {
            sleep(pause).await;
            let begun = *since.insert(Instant::now());
            let _ = AssertUnwindSafe(self.driver.get_volume_ids(&request)).catch_unwind().await;
            (*since, *longest) = (None, begun.elapsed().max(*longest));
            pause = pause.saturating_mul(2).min(PROGRESS_INTERVAL);
        }
    }

    async fn report_waiting(&self, name: &str) -> Infallible {
        loop {
            sleep(PROGRESS_INTERVAL).await;
            self.progress(&format!("Still waiting for {name}"));
        }
    }
}
