//! The two entry points, each the whole of a `main`.

use std::process::ExitCode;
use std::sync::Arc;

use clap::{Command, CommandFactory, Parser};
use mcm_core::{Engine, PublishedSettings};
use mcm_provider::{BoxError, CloudMetrics, Driver};

use super::flags::{CommandLine, ControllerFlags, EarlyExit, MachineFlags, SetFlags};
use super::{ControllerProcess, DriverFactory, flags, reference};
use crate::runtime::identity::{self, ControllerIdentity};

/// Runs the machine controller until a signal or a fatal error ends it.
///
/// `Flags` gives the program its name, its version and the provider's own flags, to which the
/// controller's are added. While `make_driver` runs, health probes are answered and no Lease is
/// taken, so it may wait for as long as the driver needs.
///
/// Each flag, the provider's too, can also be given as an `MCM_` variable. If `Flags` has a repeated
/// `--provider-arg`, that receives the unknown flags whenever `--provider-command` is given.
///
/// This starts the async runtime and the log, so call it from a plain `main`.
pub fn run_machine_controller<Flags, Making, D>(
    make_driver: impl FnOnce(Flags, CloudMetrics) -> Making + Send + 'static,
) -> ExitCode
where
    Flags: Parser + Send + 'static,
    Making: Future<Output = Result<D, BoxError>> + Send,
    D: Driver + 'static,
{
    let identity = &identity::MACHINES;
    run(Flags::command, identity, |line: CommandLine<MachineFlags>| {
        let own_flags = Flags::from_arg_matches(&line.matches)?;
        let make_driver: DriverFactory = Box::new(|metrics| {
            Box::pin(async {
                let driver: Arc<dyn Driver> = Arc::new(make_driver(own_flags, metrics).await?);
                Ok(driver)
            })
        });
        let (flags, make_driver) = (line.process, Some(make_driver));
        let settings = line.controller.into_settings(flags.has_target());
        let published = PublishedSettings::of(&settings);
        let engine = Engine::for_machines(&flags.namespace, settings);
        Ok(ControllerProcess { identity, flags, engine, published, make_driver, autoscaler: None })
    })
}

/// Runs the controller of MachineSets and MachineDeployments until a signal or a fatal error
/// ends it.
///
/// `Program` gives the program its name and version. This starts the async runtime and the log,
/// so call it from a plain `main`.
pub fn run_machineset_controller<Program: CommandFactory>() -> ExitCode {
    let identity = &identity::SETS;
    run(Program::command, identity, |line: CommandLine<SetFlags>| {
        let (flags, autoscaler) = (line.process, line.controller.autoscaler.endpoint());
        let settings = line.controller.into_settings(flags.has_target());
        let published = PublishedSettings::of(&settings);
        let engine = Engine::for_sets(&flags.namespace, settings);
        Ok(ControllerProcess { identity, flags, engine, published, make_driver: None, autoscaler })
    })
}

fn run<Controller: ControllerFlags>(
    program: fn() -> Command,
    identity: &ControllerIdentity,
    prepare: impl FnOnce(CommandLine<Controller>) -> Result<ControllerProcess, EarlyExit>,
) -> ExitCode {
    let version = program().get_version().unwrap_or("unknown").to_owned();
    let user_agent = format!("{}/{version}", program().get_name());
    reference::print_if_requested::<Controller>(program, identity)
        .and_then(|()| flags::parse(program(), std::env::args_os().skip(1), std::env::vars_os()))
        .and_then(prepare)
        .map_or_else(EarlyExit::print, |process| process.run(user_agent))
}
