//! Flags that are given as environment variables, which an image can carry where nobody can change
//! the command line.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use clap::{Arg, ArgAction, Command};

use super::syntax::{self, Argument};
use super::{EarlyExit, spelling};

const PREFIX: &str = "MCM_";

/// The variable that stands for the flag with this long name.
pub(super) fn variable_of(flag: &str) -> String {
    format!("{PREFIX}{}", flag.to_uppercase().replace('-', "_"))
}

/// What the environment adds to a command line.
#[derive(Default)]
pub(super) struct EnvironmentFlags {
    pub(super) words: Vec<OsString>,
    /// The long names of the flags in `words`.
    pub(super) flags: Vec<String>,
    /// About variables that have our prefix and no effect.
    pub(super) warnings: Vec<String>,
}

impl EnvironmentFlags {
    /// Leaves out each variable whose flag is `given`, or cannot be used with one that is.
    pub(super) fn read(
        command: &Command,
        given: &[&Arg],
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, EarlyExit> {
        let (mut read, mut errors) = (Self::default(), Vec::new());
        for (variable, value) in BTreeMap::from_iter(variables) {
            let variable = variable.to_string_lossy().escape_debug().to_string();
            let name = variable.trim().to_lowercase().replace('_', "-");
            let Some(name) = name.strip_prefix("mcm-") else { continue };
            if describes_a_service(&variable, &value) {
                continue;
            }
            let flag = syntax::long_flag(command, name);
            match flag.filter(|it| spelling::is_setting(it) && variable == variable_of(name)) {
                Some(flag) if given.iter().any(|it| overrides(command, it, flag)) => {}
                Some(flag) => {
                    let added = read.add(flag, &variable, &value);
                    errors.extend(added.err().map(|why| format!("{variable} is invalid: {why}")));
                }
                None => errors.extend(read.ignore(command, &variable, name).err()),
            }
        }
        if errors.is_empty() { Ok(read) } else { Err(EarlyExit::UsageError(errors.join("; "))) }
    }

    fn add(&mut self, flag: &Arg, variable: &str, value: &OsStr) -> Result<(), &'static str> {
        // A value from a file or a Secret often ends in a line break.
        let value = value.to_str().ok_or("it is not UTF-8")?;
        let value = value.trim_start_matches('\u{feff}').trim();
        let values = match flag.get_action() {
            // A pod can override an image's variable, and cannot remove it.
            _ if value.is_empty() && !is_list_with_default(flag) => {
                self.warnings.push(format!("the variable {variable} is ignored: it is empty"));
                Vec::new()
            }
            ArgAction::Append => value
                .split(['\r', '\n'])
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .map(Some)
                .collect(),
            ArgAction::Set => vec![Some(value)],
            ArgAction::Count => {
                vec![None; value.parse::<u8>().map_err(|_| "use a number from 0 to 255")?.into()]
            }
            _ => vec![None; syntax::boolean(value)?.into()],
        };
        self.flags.extend(flag.get_long().filter(|_| !values.is_empty()).map(str::to_owned));
        let arguments = values.into_iter().map(|it| Argument::with_value(flag, it.map(OsStr::new)));
        self.words.extend(arguments.flat_map(Argument::into_words));
        Ok(())
    }

    /// A mistyped variable is an error, since it could be the one that keeps VMs. Any other may be
    /// meant for the provider or the other controller.
    fn ignore(&mut self, command: &Command, variable: &str, name: &str) -> Result<(), String> {
        let other = spelling::controller_with(name);
        let other = other.filter(|_| syntax::long_flag(command, name).is_none());
        let why = match (other, spelling::near_miss(command, name)) {
            (Some(other), _) => format!("only {other} has --{name}"),
            (None, Some(flag)) => {
                let meant = variable_of(flag);
                return Err(format!("the variable {variable} is unknown; did you mean {meant}?"));
            }
            (None, None) => format!("{} has no such setting", command.get_name()),
        };
        self.warnings.push(format!("the variable {variable} is ignored: {why}"));
        Ok(())
    }

    /// Adds to an error which of the flags that it names were set by a variable.
    pub(super) fn explain(&self, exit: EarlyExit) -> EarlyExit {
        let EarlyExit::UsageError(text) = exit else { return exit };
        let words = || text.split(|c: char| c != '-' && !c.is_alphanumeric());
        let is_named = |flag: &&String| words().any(|it| it.strip_prefix("--") == Some(flag));
        let origin = |flag: &String| format!("; --{flag} comes from {}", variable_of(flag));
        let origins: String = self.flags.iter().filter(is_named).map(origin).collect();
        EarlyExit::UsageError(text + &origins)
    }
}

fn overrides(command: &Command, given: &Arg, flag: &Arg) -> bool {
    let mut choices = command.get_groups().filter(|group| !(*group).clone().is_multiple());
    let conflicts = |one, other: &Arg| command.get_arg_conflicts_with(one).contains(&other);
    given == flag
        || conflicts(given, flag)
        || conflicts(flag, given)
        || choices.any(|group| {
            [given, flag].iter().all(|it| group.get_args().any(|member| member == it.get_id()))
        })
}

fn is_list_with_default(flag: &Arg) -> bool {
    flag.get_value_names().is_some_and(|names| names.iter().any(|name| name == "LIST"))
        && flag.get_default_values().iter().any(|default| !default.is_empty())
}

/// Whether the kubelet has set this for a Service of the pod's namespace, such as
/// `MCM_PORT=tcp://10.0.0.1:80` for one named `mcm`.
fn describes_a_service(variable: &str, value: &OsStr) -> bool {
    let is_protocol = |word: &str| matches!(&*word.to_lowercase(), "tcp" | "udp" | "sctp");
    let value = value.to_string_lossy();
    let has_url = value.split_once("://").is_some_and(|(scheme, _)| is_protocol(scheme));
    let words: Vec<_> = variable.split('_').collect();
    (variable.ends_with("_PORT") && has_url)
        || words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|words| {
            matches!(words, ["PORT", number, protocol] if number.parse::<u16>().is_ok() && is_protocol(protocol))
        })
}

#[cfg(test)]
mod tests;
