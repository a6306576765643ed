//! The command line of `cargo xtask`. The system tests are started with the same arguments.

use std::ffi::OsString;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

/// Development tasks. Each one sets up what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
pub enum DevTask {
    /// Show machines joining, healing, rolling and going away, on a local cluster
    Demo {
        /// Skip the teardown, and keep the cluster running until Ctrl-C
        #[arg(long)]
        keep: bool,
    },
    /// Run an empty local cluster with a simulated cloud and both controllers, until Ctrl-C
    Playground {
        /// Where to write the file that points a shell at it [default: target/playground.env]
        #[arg(long, value_name = "FILE")]
        env_file: Option<PathBuf>,
    },
    /// Run the unit, documentation and end-to-end tests
    Test {
        /// Run only the tests whose name contains this
        filter: Option<String>,
        /// Also run the tests that need more than Rust, or a long build
        #[arg(long)]
        all: bool,
    },
    /// Check that our controllers and Gardener's can replace each other, and work as a pair
    Interop(InteropOptions),
    /// Roll deployments while controllers are killed and the API server and the cloud misbehave
    Chaos(ChaosOptions),
    /// Run both controllers through generated histories of faults, on a virtual clock
    #[command(disable_help_flag = true)]
    Simulate(SimulateOptions),
    /// Install the programs of the last commit from git and from packaged crates, and run them
    InstallCheck(InstallCheckOptions),
    /// Measure the time, CPU, memory and requests that a pool's life costs
    Bench(BenchOptions),
    /// Build a Go provider for Gardener, unedited, into a program for `--provider-command`
    BuildProvider(BuildProviderOptions),
    /// Write the container images as OCI archives, without a container engine
    Images(ImagesOptions),
    /// Run every check that a change must pass
    Ci,
    /// Generate the manual's tables of flags, metrics and keys from the programs
    Docs {
        /// Write nothing, and fail if a table is stale
        #[arg(long)]
        check: bool,
    },
    /// Generate deploy/crds from the API types
    Crds {
        /// Write nothing, and fail if deploy/crds is stale
        #[arg(long)]
        check: bool,
        /// Write nothing, and fail if the CRDs in DIR differ from ours in more than descriptions
        #[arg(long, value_name = "DIR")]
        compare: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("peers").required(true).multiple(true))]
pub struct InteropOptions {
    /// A folder with Gardener's manager as `machineset-controller`, and its machine controller,
    /// with a client for the remote driver protocol, as `machine-controller`
    #[arg(long, value_name = "DIR", group = "peers")]
    pub peer_bin: Option<PathBuf>,
    /// Gardener's AWS provider, from `build-provider`. Its checks build the AWS SDK, and run
    /// against moto
    #[arg(long, value_name = "PATH", group = "peers")]
    pub aws_provider_bin: Option<PathBuf>,
    /// Gardener's OpenStack provider, from `build-provider`. It runs against a scripted cloud
    #[arg(long, value_name = "PATH", group = "peers")]
    pub openstack_provider_bin: Option<PathBuf>,
    /// STACKIT's provider, likewise
    #[arg(long, value_name = "PATH", group = "peers")]
    pub stackit_provider_bin: Option<PathBuf>,
    /// The stock cluster-autoscaler, 1.33 or later, with its externalgrpc provider
    #[arg(long, value_name = "PATH", group = "peers")]
    pub autoscaler_bin: Option<PathBuf>,
    /// Gardener's fork of the cluster-autoscaler, with its mcm provider
    #[arg(long, value_name = "PATH", group = "peers")]
    pub gardener_autoscaler_bin: Option<PathBuf>,
    /// A program that runs Gardener's worker actuator once. docs/contributing/interop.md gives its arguments
    #[arg(long, value_name = "PATH", group = "peers")]
    pub worker_actuator_bin: Option<PathBuf>,
    /// How many checks run at once, each on its own API server [default: two per processor]
    #[arg(long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Save the objects and metrics that each side leaves before a switch, for comparison
    #[arg(long, value_name = "DIR", requires = "peer_bin")]
    pub record: Option<PathBuf>,
    /// Run only the checks whose name contains this
    pub filter: Option<String>,
}

#[derive(clap::Args)]
pub struct BuildProviderOptions {
    /// The provider's source. Nothing is written there
    pub checkout: PathBuf,
    /// Where to write the program, which is static and for Linux
    #[arg(long, value_name = "FILE")]
    pub output: PathBuf,
    /// The folder of its `main`, within the checkout [default: the only one that uses `app.Run`]
    #[arg(long, value_name = "PATH")]
    pub package: Option<PathBuf>,
    /// The processor that the program is for [default: this machine's]
    #[arg(long, value_parser = ["amd64", "arm64"])]
    pub arch: Option<String>,
}

#[derive(clap::Args)]
pub struct ImagesOptions {
    /// [default: all; with --provider, all but the one for AWS]
    #[arg(value_name = "IMAGE")]
    pub images: Vec<ImageKind>,
    /// The architectures of each image [default: this machine's]
    #[arg(long, value_delimiter = ',', conflicts_with = "bin_dir")]
    pub arch: Vec<Architecture>,
    /// A provider that machine-controller runs as its child; give one for each architecture. The
    /// image is then named machine-controller-FILE
    #[arg(long, value_name = "FILE")]
    pub provider: Vec<PathBuf>,
    /// A variable to set. One such as MCM_MAX_AGE=30d is a flag, for the images that have it
    #[arg(long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// Build nothing, and take the programs from this folder; give one for each architecture
    #[arg(long, value_name = "DIR")]
    pub bin_dir: Vec<PathBuf>,
    /// The authorities that the images trust, in PEM [default: this machine's]
    #[arg(long, value_name = "FILE")]
    pub ca_certificates: Option<PathBuf>,
    /// Where to write the archives [default: target/images]
    #[arg(long, value_name = "DIR")]
    pub output: Option<PathBuf>,
}

/// An image, by the name of its program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum ImageKind {
    MachinesetController,
    MachineController,
    MachineControllerAws,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Architecture {
    #[value(alias = "x86_64", alias = "linux/amd64")]
    Amd64,
    #[value(alias = "aarch64", alias = "linux/arm64")]
    Arm64,
}

#[derive(clap::Args)]
pub struct ChaosOptions {
    /// How long the faults go on. A slow machine gets longer, until enough has happened
    #[arg(long, default_value = "15m")]
    pub duration: humantime::Duration,
    /// Fixes the choice of faults and changes, though not their timing [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(clap::Args)]
pub struct SimulateOptions {
    /// `--seeds N`, `--from S`, `--seed S` and others, which `--help` lists
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub arguments: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct InstallCheckOptions {
    /// Also install machine-controller-aws, whose SDK takes minutes and 9 GB to compile
    #[arg(long)]
    pub aws: bool,
    /// Build with optimisation, as `cargo install` does by default. That takes much longer
    #[arg(long)]
    pub release: bool,
    /// Where all the builds keep what they share [default: target/install-check]
    #[arg(long, value_name = "DIR")]
    pub target_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct BenchOptions {
    /// The size of the pool
    #[arg(long, value_name = "N", default_value = "500")]
    pub machines: NonZeroU16,
    /// Over how many deployments the machines are spread
    #[arg(long, value_name = "D", default_value = "1", conflicts_with_all = ["throttled", "fleet"])]
    pub deployments: NonZeroU16,
    /// How many pods each Node runs until it is replaced
    #[arg(long, value_name = "P", default_value = "10")]
    pub pods_per_node: usize,
    /// How long the pool stays idle with its pods running
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    pub idle: Duration,
    /// Leave out the Node updates and the deletion
    #[arg(long, conflicts_with_all = ["throttled", "fleet"])]
    pub short: bool,
    /// Also measure Gardener's controllers in this folder, as for `interop`, and compare
    #[arg(long, value_name = "DIR")]
    pub peer_bin: Option<PathBuf>,
    /// Build nothing, and take our programs from this folder, and mcm-sim if it is there
    #[arg(long, value_name = "DIR")]
    pub bin_dir: Option<PathBuf>,
    /// Where to write the results [default: target/bench/N.json]
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Also print each controller's CPU, memory and requests by verb and resource
    #[arg(long)]
    pub breakdown: bool,
    /// Also measure one more machine, ten times the pods, and 300 more deployments
    #[arg(long)]
    pub growth: bool,
    /// Instead, measure how 100 machines come up from a cloud that throttles creations
    #[arg(long, conflicts_with_all = ["machines", "pods_per_node", "idle", "peer_bin"])]
    #[arg(conflicts_with_all = ["breakdown", "growth", "baseline"])]
    pub throttled: bool,
    /// Instead, measure `kubectl mcm status -A` with the machines spread over this many namespaces
    #[arg(long, value_name = "NAMESPACES", conflicts_with_all = ["pods_per_node", "idle"])]
    #[arg(conflicts_with_all = ["peer_bin", "breakdown", "growth", "baseline", "throttled"])]
    pub fleet: Option<NonZeroU16>,
    /// Compare the cost per machine with the results of a smaller pool, saved in this file; can be
    /// repeated
    #[arg(long, value_name = "FILE")]
    pub baseline: Vec<PathBuf>,
}

/// Runs the task that the command line names, and reports its failure.
pub fn main(run: impl FnOnce(DevTask) -> anyhow::Result<()>) -> ExitCode {
    match run(DevTask::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
