//! Checks a [`Driver`] for what the machine controller relies on.
//!
//! The check makes a few real VMs with the given class, and deletes them again. Their machines
//! have random names that start with `conformance-`. It asks for the deletion of no other VM.
//!
//! ```
//! # use mcm_provider::api::{MachineClass, k8s_openapi::api::core::v1::Secret};
//! # async fn test(driver: &dyn mcm_provider::Driver, class: MachineClass, secret: Secret) {
//! let report = mcm_conformance::check(driver, class, secret).await;
//! assert!(report.passed(), "{report}");
//! # }
//! ```
//!
//! [`Check`] has the options, and [`Rule`] says what is checked. A driver fails only for what the
//! controller cannot make up for. A lesser quirk is a [`Verdict::Warning`].

#![warn(missing_docs)]

mod calls;
mod cleanup;
mod creation;
mod credentials;
mod deletion;
mod lookup;
mod report;
mod responsiveness;
mod rule;
mod run;
mod twins;

use std::time::Duration;

use mcm_api::MachineClass;
use mcm_api::k8s_openapi::api::core::v1::Secret;
use mcm_provider::Driver;

pub use report::{Report, Verdict};
pub use rule::Rule;
use run::CheckRun;

/// Checks `driver` with the default options of [`Check`]. Needs a tokio runtime with timers.
///
/// `secret` is what the controller would pass: the data of both of the class's Secrets.
pub async fn check(driver: &dyn Driver, class: MachineClass, secret: Secret) -> Report {
    Check::new().run(driver, class, secret).await
}

/// A [`check`] with options.
#[derive(Clone, Debug)]
#[must_use]
pub struct Check {
    patience: Duration,
    call_timeout: Duration,
    interrupt_after: Duration,
    needs_node_names: bool,
    spoils_credentials: bool,
    on_progress: fn(&str),
}

impl Default for Check {
    fn default() -> Self {
        Self {
            patience: Duration::from_secs(60),
            call_timeout: Duration::from_secs(20 * 60),
            interrupt_after: Duration::from_millis(200),
            needs_node_names: true,
            spoils_credentials: true,
            on_progress: |_| {},
        }
    }
}

impl Check {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long the cloud may take to show a new VM or to forget a deleted one, and how long a
    /// call is repeated after a transient error. One minute by default.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// How long one call may take. 20 minutes by default, as in the controller.
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        Self { call_timeout, ..self }
    }

    /// The deadline of the one creation that is meant to be cut short. 200 ms by default.
    pub fn interrupt_after(self, interrupt_after: Duration) -> Self {
        Self { interrupt_after, ..self }
    }

    /// Gives no warning for VMs without a node name, as suits a driver for no target cluster.
    pub fn without_nodes(self) -> Self {
        Self { needs_node_names: false, ..self }
    }

    /// Makes no call with wrong credentials, for an account that a refusal would lock.
    pub fn without_wrong_credentials(self) -> Self {
        Self { spoils_credentials: false, ..self }
    }

    /// Calls `on_progress` with a line of text at each step, and every 30 s during a long call.
    pub fn on_progress(self, on_progress: fn(&str)) -> Self {
        Self { on_progress, ..self }
    }

    /// Runs the check. Dropping the future leaves VMs behind; see [`run_until`](Self::run_until).
    pub async fn run(self, driver: &dyn Driver, class: MachineClass, secret: Secret) -> Report {
        self.run_until(std::future::pending(), driver, class, secret).await
    }

    /// Runs the check, but goes straight to the clean-up once `stop` is ready.
    pub async fn run_until(
        self,
        stop: impl Future<Output = ()>,
        driver: &dyn Driver,
        class: MachineClass,
        secret: Secret,
    ) -> Report {
        let mut run = CheckRun::new(self, driver, class, secret);
        let finished = tokio::select! {
            biased;
            () = stop => false,
            () = run.check_rules() => true,
        };
        if finished {
            run.check_that_a_lost_reply_is_survived();
        }
        run.report.stopped = !finished;
        run.clean_up().await;
        run.report
    }
}
