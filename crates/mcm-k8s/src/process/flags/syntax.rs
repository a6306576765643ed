//! The flag syntax of Go programs, so that existing manifests keep working.

use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command};
use jiff::SignedDuration;
use mcm_api::duration::{self, InvalidDuration};

/// A duration in Go's notation.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) struct DurationFlag(pub(super) SignedDuration);

impl DurationFlag {
    /// Zero if the duration is negative.
    pub(crate) fn unsigned(self) -> Duration {
        self.0.try_into().unwrap_or_default()
    }
}

impl FromStr for DurationFlag {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, InvalidDuration> {
        duration::parse(text).map(Self)
    }
}

impl fmt::Display for DurationFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&duration::format(self.0))
    }
}

pub(super) fn with_go_syntax(command: Command) -> Command {
    let mut command = command.no_binary_name(true).args_override_self(true).mut_args(as_switch);
    command.build();
    command
}

pub(super) fn read(
    command: Command,
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<ArgMatches, clap::Error> {
    let arguments = normalize(&command, arguments);
    command.try_get_matches_from(arguments)
}

/// Lets a boolean flag stand alone or take `=false`.
fn as_switch(flag: Arg) -> Arg {
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag;
    }
    let flag =
        if flag.get_default_values().is_empty() { flag.default_value("false") } else { flag };
    flag.action(ArgAction::Set)
        .required(false)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(|text: &str| match text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
            _ => Err("use true or false"),
        })
}

/// Writes hyphens for the underscores in names, and joins each flag to its value, which may then
/// start with a hyphen.
fn normalize(command: &Command, arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let needs_value = |name: &str| {
        let flag = command.get_arguments().find(|flag| flag.get_long() == Some(name));
        flag.is_some_and(|flag| flag.get_action().takes_values() && !flag.is_require_equals_set())
    };
    let mut arguments = arguments.into_iter();
    let mut normalized = Vec::new();
    while let Some(argument) = arguments.next() {
        let Some(flag) = argument.to_str().and_then(|text| text.strip_prefix("--")) else {
            normalized.push(argument);
            continue;
        };
        let (name, value) = flag.split_once('=').map_or((flag, None), |(n, v)| (n, Some(v.into())));
        let name = name.replace('_', "-");
        let mut joined = OsString::from(format!("--{name}"));
        if let Some(value) = value.or_else(|| needs_value(&name).then(|| arguments.next())?) {
            joined.extend([OsString::from("="), value]);
        }
        normalized.push(joined);
    }
    normalized
}
