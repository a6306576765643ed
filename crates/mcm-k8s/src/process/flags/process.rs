//! The flags that both controllers have.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::FlagErrors;
use super::syntax::DurationFlag;
use crate::client::{NO_TARGET, RateLimiter};
use crate::runtime::election::LeaseTiming;
use crate::telemetry::log::LogFormat;

/// The burst that client-go uses if it is given 0.
const FALLBACK_BURST: u32 = 10;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Process")]
pub(crate) struct ProcessFlags {
    /// Kubeconfig of the cluster with the Nodes; empty for the pod's own cluster, `none` if the VMs
    /// join no cluster
    #[arg(long, value_name = "PATH", default_value = "", hide_default_value = true)]
    pub(crate) target_kubeconfig: String,
    /// Kubeconfig of the cluster with the Machines; empty for the target cluster, `inClusterConfig`
    /// for the pod's own
    #[arg(long, value_name = "PATH", default_value = "", hide_default_value = true)]
    pub(crate) control_kubeconfig: String,
    /// Namespace of the Machines in the control cluster
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub(crate) namespace: String,
    /// Address on which health and metrics are served; 0.0.0.0 and :: both mean all of IPv4 and IPv6
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    address: IpAddr,
    /// Port on which health and metrics are served
    #[arg(long, required = false)]
    port: i32,
    /// How many objects of each kind are reconciled at once; driver calls and drains do not count
    #[arg(long, value_name = "N", required = false)]
    concurrent_syncs: i32,
    /// Requests per second to each cluster
    #[arg(long, value_name = "RATE", default_value_t = 20.0)]
    kube_api_qps: f32,
    /// Requests that may go to each cluster in a burst, beyond --kube-api-qps
    #[arg(long, value_name = "N", default_value_t = 30)]
    kube_api_burst: i32,
    /// Log what would be done, change nothing, and take no Lease
    #[arg(long)]
    dry_run: bool,
    /// Do a dry run for this long, then print a summary and exit with its verdict as the status
    #[arg(long, value_name = "DURATION")]
    dry_run_for: Option<DurationFlag>,
    /// Act only as the leader, so that several replicas can run
    #[arg(long, default_value = "true")]
    leader_elect: bool,
    /// How long a standby waits for the leader to renew the Lease, before it takes over
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    leader_elect_lease_duration: DurationFlag,
    /// How long the leader goes on when it cannot renew the Lease, before it ends with status 1
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    leader_elect_renew_deadline: DurationFlag,
    /// How often the leader renews the Lease, and a standby tries to take it
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    leader_elect_retry_period: DurationFlag,
    /// Verbosity: 2 logs each write and driver call, 4 adds reads and details
    #[arg(
        long = "v",
        short,
        value_name = "LEVEL",
        default_value_t = 0,
        allow_negative_numbers = true
    )]
    pub(crate) verbosity: i32,
    /// Format of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value = "klog")]
    pub(crate) log_format: LogFormat,

    /// The names of the environment variables that have set a flag.
    #[arg(skip)]
    pub(super) variables: Vec<String>,
    #[arg(skip)]
    pub(super) warnings: Vec<String>,

    // These have no effect. They are read so that existing manifests keep working.
    #[arg(long, hide = true, default_value = "leases")]
    leader_elect_resource_lock: String,
    #[arg(long, hide = true, default_value = "12h")]
    min_resync_period: DurationFlag,
    #[arg(long, hide = true, default_value = "0s")]
    controller_start_interval: DurationFlag,
    #[arg(long, hide = true, default_value = "application/vnd.kubernetes.protobuf")]
    kube_api_content_type: String,
    #[arg(long, hide = true)]
    profiling: bool,
    #[arg(long, hide = true)]
    contention_profiling: bool,
    #[arg(long, hide = true)]
    cloud_provider: Option<String>,
    #[arg(long, hide = true)]
    vmodule: Option<String>,
    #[arg(long, hide = true)]
    log_flush_frequency: Option<DurationFlag>,
}

impl ProcessFlags {
    pub(super) fn check(&self, errors: &mut FlagErrors) {
        errors.require((1..=65535).contains(&self.port), "port", "must be from 1 to 65535");
        errors.positive("concurrent-syncs", self.concurrent_syncs);
        errors.positive("kube-api-qps", self.kube_api_qps);
        if let Some(duration) = self.dry_run_for {
            errors.positive("dry-run-for", duration);
        }
        errors.not_negative("kube-api-burst", self.kube_api_burst);
        errors.not_negative("min-resync-period", self.min_resync_period);
        errors.not_negative("controller-start-interval", self.controller_start_interval);
        errors.require(
            is_namespace(&self.namespace),
            "namespace",
            "must be 1 to 63 lower-case letters, digits and inner hyphens",
        );
        errors.require(
            is_media_type(&self.kube_api_content_type),
            "kube-api-content-type",
            "must be a media type",
        );
        errors.require(
            self.profiling || !self.contention_profiling,
            "contention-profiling",
            "needs --profiling",
        );
        errors.require(
            self.has_target() || !self.control_kubeconfig.is_empty(),
            "control-kubeconfig",
            "is needed with --target-kubeconfig=none",
        );
        let Some(timing) = self.election() else { return };
        errors.positive("leader-elect-retry-period", timing.retry_period);
        errors.require(
            timing.lease_duration > timing.renew_deadline,
            "leader-elect-lease-duration",
            "must exceed --leader-elect-renew-deadline",
        );
        errors.require(
            timing.renew_deadline.as_secs_f64() > 1.2 * timing.retry_period.as_secs_f64(),
            "leader-elect-renew-deadline",
            "must exceed 1.2 times --leader-elect-retry-period",
        );
        errors.require(
            self.leader_elect_resource_lock == "leases",
            "leader-elect-resource-lock",
            "must be leases",
        );
    }

    /// An image's variables show in no manifest, so the log names them.
    pub(crate) fn log_environment(&self) {
        if !self.variables.is_empty() {
            tracing::info!("flags from the environment: {}", self.variables.join(", "));
        }
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.dry_run || self.dry_run_for.is_some()
    }

    pub(crate) fn dry_run_duration(&self) -> Option<Duration> {
        self.dry_run_for.map(DurationFlag::unsigned)
    }

    pub(crate) fn has_target(&self) -> bool {
        self.target_kubeconfig != NO_TARGET
    }

    pub(crate) fn listen_address(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port.try_into().unwrap_or_default())
    }

    pub(crate) fn workers(&self) -> usize {
        self.concurrent_syncs.try_into().unwrap_or(1)
    }

    pub(crate) fn limiter(&self) -> RateLimiter {
        let burst = u32::try_from(self.kube_api_burst).ok().filter(|burst| *burst > 0);
        RateLimiter::new(self.kube_api_qps.min(f32::MAX).into(), burst.unwrap_or(FALLBACK_BURST))
    }

    pub(crate) fn election(&self) -> Option<LeaseTiming> {
        (self.leader_elect && !self.is_dry_run()).then(|| LeaseTiming {
            lease_duration: self.leader_elect_lease_duration.unsigned(),
            renew_deadline: self.leader_elect_renew_deadline.unsigned(),
            retry_period: self.leader_elect_retry_period.unsigned(),
        })
    }
}

fn is_namespace(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len()) && name.chars().all(allowed) && name.trim_matches('-') == name
}

fn is_media_type(text: &str) -> bool {
    let essence = text.split(';').next().unwrap_or_default().trim();
    let is_token = |part: &str| http::HeaderName::try_from(part).is_ok();
    text.is_empty() || essence.splitn(2, '/').all(is_token)
}
