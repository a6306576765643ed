//! The controller of MachineSets and MachineDeployments.

use std::process::ExitCode;

#[derive(clap::Parser)]
#[command(version, about)]
struct Program;

fn main() -> ExitCode {
    mcm_k8s::run_machineset_controller::<Program>()
}
