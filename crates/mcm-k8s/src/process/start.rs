//! The two entry points, each the whole of a `main`.

use std::process::ExitCode;
use std::sync::Arc;

use clap::{Command, CommandFactory, Parser};
use mcm_core::{Engine, PublishedSettings};
use mcm_provider::{BoxError, CloudMetrics, Driver};

use super::flags::{CommandLine, EarlyExit, MachineFlags, SetFlags};
use super::{ControllerProcess, DriverFactory, flags, reference};
use crate::runtime::identity;

/// Runs the machine controller until a signal or a fatal error ends it.
///
/// `Flags` gives the program its name, its version and the provider's own flags, to which the
/// controller's are added. While `make_driver` runs, health probes are answered and no Lease is
/// taken, so it may wait for as long as the driver needs.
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
    let prepare = || {
        reference::print_if_requested::<MachineFlags>(Flags::command, &identity::MACHINES)?;
        let user_agent = user_agent(&Flags::command());
        let CommandLine { process: flags, controller, matches } =
            flags::parse::<MachineFlags>(Flags::command(), std::env::args_os().skip(1))?;
        let own_flags = Flags::from_arg_matches(&matches)?;
        let make_driver: DriverFactory = Box::new(|metrics| {
            Box::pin(async {
                let driver: Arc<dyn Driver> = Arc::new(make_driver(own_flags, metrics).await?);
                Ok(driver)
            })
        });
        let settings = controller.into_settings(flags.has_target());
        let published = PublishedSettings::of(&settings);
        let engine = Engine::for_machines(&flags.namespace, settings);
        let (identity, make_driver) = (&identity::MACHINES, Some(make_driver));
        Ok(ControllerProcess {
            user_agent,
            identity,
            flags,
            engine,
            published,
            make_driver,
            autoscaler: None,
        })
    };
    prepare().map_or_else(EarlyExit::print, ControllerProcess::run)
}

/// Runs the controller of MachineSets and MachineDeployments until a signal or a fatal error
/// ends it.
///
/// `Program` gives the program its name and version. This starts the async runtime and the log,
/// so call it from a plain `main`.
pub fn run_machineset_controller<Program: CommandFactory>() -> ExitCode {
    let parse = |()| flags::parse::<SetFlags>(Program::command(), std::env::args_os().skip(1));
    match reference::print_if_requested::<SetFlags>(Program::command, &identity::SETS)
        .and_then(parse)
    {
        Ok(CommandLine { process: flags, controller, .. }) => {
            let autoscaler = controller.autoscaler.endpoint();
            let settings = controller.into_settings(flags.has_target());
            let published = PublishedSettings::of(&settings);
            let engine = Engine::for_sets(&flags.namespace, settings);
            let user_agent = user_agent(&Program::command());
            let (identity, make_driver) = (&identity::SETS, None);
            ControllerProcess {
                user_agent,
                identity,
                flags,
                engine,
                published,
                make_driver,
                autoscaler,
            }
            .run()
        }
        Err(early_exit) => early_exit.print(),
    }
}

fn user_agent(program: &Command) -> String {
    format!("{}/{}", program.get_name(), program.get_version().unwrap_or("unknown"))
}
