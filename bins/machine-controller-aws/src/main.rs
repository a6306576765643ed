//! The machine controller with the driver for EC2 built in.

use std::process::ExitCode;

use mcm_provider_aws::{AwsDriver, Ec2Outcome};

const PROVIDER: &str = "aws";

#[derive(clap::Parser)]
#[command(version, about)]
struct Flags {}

fn main() -> ExitCode {
    mcm_k8s::run_machine_controller(|_: Flags, metrics| async move {
        let report = move |service, outcome| match outcome {
            Ec2Outcome::Succeeded(time) => metrics.request_succeeded(PROVIDER, service, time),
            Ec2Outcome::Failed => metrics.request_failed(PROVIDER, service),
        };
        Ok(AwsDriver::builder().on_request(report).build().await)
    })
}
