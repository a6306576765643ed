//! A program's flags and metrics as JSON, from which the manual's tables are generated.

use std::ffi::OsString;

use clap::{Arg, Command};
use serde_json::{Value, json};

use super::flags;
use super::flags::{ControllerFlags, NoStart};
use crate::runtime::role::Role;
use crate::telemetry::metrics::{Description, Metrics};

const FLAG: &str = "--reference";

/// Ends the start with the reference, if that is the only argument.
pub(crate) fn answer_if_asked<Controller: ControllerFlags>(
    program: impl FnOnce() -> Command,
    role: &Role,
) -> Result<(), NoStart> {
    if !std::env::args_os().skip(1).eq([OsString::from(FLAG)]) {
        return Ok(());
    }
    let command = flags::command::<Controller>(program());
    let flags: Vec<_> = command.get_arguments().map(describe).collect();
    let process = Metrics::new().map_err(|error| NoStart::Mistake(error.to_string()))?;
    let mut metrics = process.descriptions();
    metrics.extend((role.engine_metrics)().into_iter().map(Description::from));
    Err(NoStart::Answer(format!("{:#}\n", json!({ "flags": flags, "metrics": metrics }))))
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
        "help": flag.get_help().map(ToString::to_string),
        "hidden": flag.is_hide_set(),
    })
}
