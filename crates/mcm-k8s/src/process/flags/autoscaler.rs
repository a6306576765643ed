//! The flags of the endpoint for the stock cluster-autoscaler.

use std::net::{AddrParseError, SocketAddr};
use std::path::PathBuf;

use mcm_autoscaler::TlsFiles;
use mcm_core::autoscaler::AutoscalerTimeouts;

use super::syntax::DurationFlag;
use super::{FlagErrors, ProcessFlags};
use crate::runtime::runner::AutoscalerEndpoint;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cluster autoscaler")]
pub(crate) struct AutoscalerFlags {
    /// Where the leader serves cluster-autoscaler's externalgrpc protocol; off if not given
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    autoscaler_address: Option<SocketAddr>,
    /// Certificate for --autoscaler-address, in PEM; read again when it changes
    #[arg(long, value_name = "PATH")]
    autoscaler_tls_cert: Option<PathBuf>,
    /// Private key of --autoscaler-tls-cert, in PEM
    #[arg(long, value_name = "PATH")]
    autoscaler_tls_key: Option<PathBuf>,
    /// Authority of the autoscaler's certificate; whoever has a certificate from it can delete
    /// machines
    #[arg(long, value_name = "PATH")]
    autoscaler_client_ca: Option<PathBuf>,
    /// Serve the autoscaler without TLS, to any caller; allowed only on a loopback address
    #[arg(long)]
    autoscaler_insecure: bool,
    /// How long a create error other than ResourceExhausted lasts before the autoscaler is told
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(AutoscalerTimeouts::default().error_grace))]
    autoscaler_error_grace: DurationFlag,
    /// How long a VM is without a Node before the autoscaler is told; 0 for never
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(AutoscalerTimeouts::default().join_timeout))]
    autoscaler_join_timeout: DurationFlag,
}

/// No host means every address, as the default of `--address` does.
fn address(text: &str) -> Result<SocketAddr, String> {
    let spelt_out = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    let hint = |_: AddrParseError| "use an IP address and a port, such as 0.0.0.0:8086".to_owned();
    spelt_out.parse().map_err(hint)
}

impl AutoscalerFlags {
    pub(super) fn check(&self, process: &ProcessFlags, errors: &mut FlagErrors) {
        errors.not_negative("autoscaler-error-grace", self.autoscaler_error_grace);
        errors.not_negative("autoscaler-join-timeout", self.autoscaler_join_timeout);
        let insecure = self.autoscaler_insecure;
        let files = [
            ("autoscaler-tls-cert", self.autoscaler_tls_cert.is_some()),
            ("autoscaler-tls-key", self.autoscaler_tls_key.is_some()),
            ("autoscaler-client-ca", self.autoscaler_client_ca.is_some()),
        ];
        let Some(address) = self.autoscaler_address else {
            for (flag, is_given) in files.into_iter().chain([("autoscaler-insecure", insecure)]) {
                errors.require(!is_given, flag, "needs --autoscaler-address");
            }
            return;
        };
        for (flag, is_given) in files {
            errors.require(is_given || insecure, flag, "is needed with --autoscaler-address");
            errors.require(!(is_given && insecure), flag, "contradicts --autoscaler-insecure");
        }
        errors.require(
            !insecure || address.ip().is_loopback(),
            "autoscaler-insecure",
            "needs a loopback address",
        );
        let mut require = |holds, rule| errors.require(holds, "autoscaler-address", rule);
        require(address.port() != 0, "needs a port from 1 to 65535");
        require(
            address.port() != process.listen_address().port(),
            "needs another port than --port",
        );
        require(process.has_target(), "needs a target cluster");
        require(!process.is_dry_run(), "contradicts --dry-run");
    }

    pub(super) fn timeouts(&self) -> Option<AutoscalerTimeouts> {
        self.autoscaler_address.map(|_| AutoscalerTimeouts {
            error_grace: self.autoscaler_error_grace.0,
            join_timeout: self.autoscaler_join_timeout.0,
        })
    }

    pub(crate) fn endpoint(&self) -> Option<AutoscalerEndpoint> {
        let path = |flag: &Option<PathBuf>| flag.clone().unwrap_or_default();
        let tls = (!self.autoscaler_insecure).then(|| TlsFiles {
            certificate: path(&self.autoscaler_tls_cert),
            key: path(&self.autoscaler_tls_key),
            client_ca: path(&self.autoscaler_client_ca),
        });
        Some(AutoscalerEndpoint { address: self.autoscaler_address?, tls })
    }
}
