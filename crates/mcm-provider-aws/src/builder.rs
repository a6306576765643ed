//! Setting a driver up.

use std::sync::Arc;
use std::time::Duration;

use crate::AwsDriver;
use crate::clients::Clients;
use crate::launch::InstanceLauncher;
use crate::meter::{Ec2Outcome, Meter};

const CONSISTENCY_WINDOW: Duration = Duration::from_secs(300);

/// Sets up an [`AwsDriver`].
#[derive(Default)]
#[must_use]
pub struct Builder {
    endpoint: Option<String>,
    consistency_window: Option<Duration>,
    meter: Meter,
}

impl Builder {
    /// Sends the requests for EC2 and STS straight to `url`, whatever endpoints and proxies the
    /// environment names.
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self { endpoint: Some(url.into()), ..self }
    }

    /// How long EC2 may take to show a new instance: five minutes unless set.
    ///
    /// If EC2 says that a Machine's client token is used and shows no instance for it, nothing
    /// else is launched for that Machine for this long.
    pub fn consistency_window(self, window: Duration) -> Self {
        Self { consistency_window: Some(window), ..self }
    }

    /// Has `report` called after each request to EC2, with the metrics' `service` label.
    pub fn on_request(
        self,
        report: impl Fn(&'static str, Ec2Outcome) + Send + Sync + 'static,
    ) -> Self {
        Self { meter: Meter(Some(Arc::new(report))), ..self }
    }

    /// Reads the SDK's settings from the environment, other than credentials and region. This
    /// makes no request.
    pub async fn build(self) -> AwsDriver {
        let launcher = InstanceLauncher::new(self.consistency_window.unwrap_or(CONSISTENCY_WINDOW));
        AwsDriver::new(Clients::load(self.endpoint).await, launcher, self.meter)
    }
}
