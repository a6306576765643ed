//! A program's flags and metrics as JSON, from which the manual's tables are generated.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};
use serde_json::{Value, json};

use super::flags;
use super::flags::{ControllerFlags, EarlyExit};
use crate::runtime::identity::ControllerIdentity;
use crate::telemetry::metrics::{Description, Metrics};

const FLAG: &str = "--reference";

/// Exits early with the reference as output, if `--reference` is the only argument.
pub(crate) fn print_if_requested<Controller: ControllerFlags>(
    program: impl FnOnce() -> Command,
    identity: &ControllerIdentity,
) -> Result<(), EarlyExit> {
    if !std::env::args_os().skip(1).eq([OsString::from(FLAG)]) {
        return Ok(());
    }
    let command = flags::command::<Controller>(program());
    let flags: Vec<_> = command.get_arguments().map(describe).collect();
    let process = Metrics::new().map_err(|error| EarlyExit::UsageError(error.to_string()))?;
    let mut metrics = process.descriptions();
    metrics.extend((identity.engine_metrics)().into_iter().map(Description::from));
    Err(EarlyExit::Output(format!("{:#}\n", json!({ "flags": flags, "metrics": metrics }))))
}

fn describe(flag: &Arg) -> Value {
    let choices: Vec<_> =
        flag.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
    let name = flag.get_value_names().and_then(<[_]>::first).map(ToString::to_string);
    json!({
        "name": flag.get_long(),
        "short": flag.get_short(),
        "value": if choices.is_empty() { name } else { Some(choices.join("|")) },
        "default": flag.get_default_values().first().map(|value| value.to_string_lossy()),
        "env": flag.get_env().map(|name| name.to_string_lossy()),
        "variable": flags::variable_of(flag),
        "repeatable": matches!(flag.get_action(), ArgAction::Append),
        "help": flag.get_help().map(ToString::to_string),
        "hidden": flag.is_hide_set(),
    })
}
