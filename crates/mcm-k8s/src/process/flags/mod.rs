//! The command line, and the environment variables that stand for flags.

mod autoscaler;
mod disruption;
mod environment;
mod machine;
mod process;
mod provider;
mod set;
mod spelling;
mod syntax;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{Arg, ArgMatches, Args, Command};

use self::environment::EnvironmentFlags;
pub(crate) use self::machine::MachineFlags;
pub(crate) use self::process::ProcessFlags;
pub(crate) use self::set::SetFlags;
use self::syntax::Argument;

const ABOUT_VARIABLES: &str = "Each flag can also be given as an environment variable: \
                               MCM_DRY_RUN=true is --dry-run. The command line wins.";

/// The flags that only one of the two controllers has.
pub(crate) trait ControllerFlags: Args {
    const PORT: u16;
    const CONCURRENT_SYNCS: u16;

    fn check(&self, process: &ProcessFlags, errors: &mut FlagErrors);
}

/// The validation errors of flags that were parsed, collected so that all are reported at once.
#[derive(Default)]
pub(crate) struct FlagErrors(Vec<String>);

impl FlagErrors {
    fn require(&mut self, holds: bool, flag: &str, rule: &str) {
        if !holds {
            self.0.push(format!("--{flag} {rule}"));
        }
    }

    fn not_negative<T: PartialOrd + Default>(&mut self, flag: &str, value: T) {
        self.require(value >= T::default(), flag, "must not be negative");
    }

    fn positive<T: PartialOrd + Default>(&mut self, flag: &str, value: T) {
        self.require(value > T::default(), flag, "must be above 0");
    }
}

pub(crate) struct CommandLine<Controller> {
    pub(crate) process: ProcessFlags,
    pub(crate) controller: Controller,
    /// Holds the flags that the program's own command has declared.
    pub(crate) matches: ArgMatches,
}

/// A command line that starts no controller.
#[derive(Debug, PartialEq)]
pub(crate) enum EarlyExit {
    /// The help or the version.
    Output(String),
    UsageError(String),
}

impl From<clap::Error> for EarlyExit {
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        if !error.use_stderr() {
            return Self::Output(text);
        }
        let paragraphs = text.trim_start_matches("error: ").split("\n\n");
        let message = paragraphs.take_while(|p| !p.starts_with("Usage:") && !p.starts_with("For "));
        let lines = message.map(|p| p.lines().map(str::trim).collect::<Vec<_>>().join(" "));
        Self::UsageError(lines.collect::<Vec<_>>().join("; "))
    }
}

impl EarlyExit {
    pub(crate) fn print(self) -> ExitCode {
        // An error in writing the output has nowhere to be reported.
        match self {
            Self::Output(text) => {
                let _ = write!(std::io::stdout(), "{text}");
                ExitCode::SUCCESS
            }
            Self::UsageError(text) => {
                let _ = writeln!(std::io::stderr(), "error: {text}");
                ExitCode::FAILURE
            }
        }
    }
}

/// Adds our flags to the program's command.
pub(crate) fn command<Controller: ControllerFlags>(program: Command) -> Command {
    let command = Controller::augment_args(ProcessFlags::augment_args(program))
        .mut_arg("port", |flag| flag.default_value(Controller::PORT.to_string()))
        .mut_arg("concurrent_syncs", |f| f.default_value(Controller::CONCURRENT_SYNCS.to_string()))
        .after_help(ABOUT_VARIABLES);
    syntax::with_go_syntax(command)
}

/// The environment variable that can stand for the flag.
pub(crate) fn variable_of(flag: &Arg) -> Option<String> {
    flag.get_long().filter(|_| spelling::is_setting(flag)).map(environment::variable_of)
}

/// Reads the words that follow the program's name, and the environment.
pub(crate) fn parse<Controller: ControllerFlags>(
    program: Command,
    words: impl IntoIterator<Item = OsString>,
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<CommandLine<Controller>, EarlyExit> {
    let command = command::<Controller>(program);
    let mut arguments = syntax::split(&command, words);
    let given: Vec<_> = arguments.iter().filter_map(Argument::flag).collect();
    // No variable may keep the help from being shown.
    let environment = match given.iter().all(|flag| spelling::is_setting(flag)) {
        true => EnvironmentFlags::read(&command, &given, variables)?,
        false => EnvironmentFlags::default(),
    };
    let from_environment = environment.flags.iter().map(String::as_str);
    let mut in_force = given.iter().filter_map(|flag| flag.get_long()).chain(from_environment);
    if in_force.any(|flag| flag == provider::COMMAND_FLAG) {
        arguments = provider::pass_on_unknown(&command, arguments)?;
    }
    let mut words = environment.words.clone();
    words.extend(arguments.into_iter().flat_map(Argument::into_words));

    let mut line = interpret(command, words).map_err(|exit| environment.explain(exit))?;
    let variables = environment.flags.iter().map(|flag| environment::variable_of(flag));
    line.process.variables = variables.collect();
    line.process.warnings = environment.warnings;
    Ok(line)
}

fn interpret<Controller: ControllerFlags>(
    command: Command,
    words: Vec<OsString>,
) -> Result<CommandLine<Controller>, EarlyExit> {
    let matches = command.try_get_matches_from(words)?;
    let process: ProcessFlags = clap::FromArgMatches::from_arg_matches(&matches)?;
    let controller = Controller::from_arg_matches(&matches)?;

    let mut errors = FlagErrors::default();
    process.check(&mut errors);
    controller.check(&process, &mut errors);
    if !errors.0.is_empty() {
        return Err(EarlyExit::UsageError(errors.0.join("; ")));
    }
    Ok(CommandLine { process, controller, matches })
}

#[cfg(test)]
mod tests;
