//! The machine controller for a provider that runs as a separate program.

use std::process::ExitCode;

use mcm_provider_remote::{Endpoint, RemoteDriver};

#[derive(clap::Parser)]
#[command(version, about)]
struct Flags {
    /// Where the provider listens: unix:///PATH, or http:// with a loopback address
    #[arg(long, value_name = "URL", env = "MCM_PROVIDER_ENDPOINT")]
    provider_endpoint: Endpoint,
}

fn main() -> ExitCode {
    mcm_k8s::run_machine_controller(|flags: Flags, _| async move {
        let driver = RemoteDriver::new(flags.provider_endpoint);
        driver.wait_until_reachable().await;
        Ok(driver)
    })
}
