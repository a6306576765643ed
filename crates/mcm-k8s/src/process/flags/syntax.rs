//! The flag syntax of Go programs, so that existing manifests keep working.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;
use std::time::Duration;

use clap::{Arg, ArgAction, Command};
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
        .value_parser(boolean)
}

pub(super) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("use true or false"),
    }
}

/// One flag of the command line with its value, or a word that belongs to no flag.
pub(super) enum Argument<'a> {
    /// A flag of the program, as one word that clap reads.
    Known(&'a Arg, OsString),
    /// Any other flag: its name with hyphens, and its words as they were given.
    Unknown(String, Vec<OsString>),
    Stray(OsString),
}

impl<'a> Argument<'a> {
    pub(super) fn with_value(flag: &'a Arg, value: Option<&OsStr>) -> Self {
        let mut word = match (flag.get_long(), flag.get_short()) {
            (None, Some(short)) => OsString::from(format!("-{short}")),
            (long, _) => OsString::from(format!("--{}", long.unwrap_or_default())),
        };
        word.extend(value.into_iter().flat_map(|value| [OsStr::new("="), value]));
        Self::Known(flag, word)
    }

    pub(super) fn flag(&self) -> Option<&'a Arg> {
        if let Self::Known(flag, _) = self { Some(flag) } else { None }
    }

    pub(super) fn into_words(self) -> Vec<OsString> {
        match self {
            Self::Known(_, word) | Self::Stray(word) => vec![word],
            Self::Unknown(_, words) => words,
        }
    }
}

pub(super) fn long_flag<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| {
        flag.get_long() == Some(name) || flag.get_all_aliases().is_some_and(|it| it.contains(&name))
    })
}

/// Joins each flag to its value, which may then start with a hyphen. An underscore in a name counts
/// as a hyphen.
pub(super) fn split(
    command: &Command,
    words: impl IntoIterator<Item = OsString>,
) -> Vec<Argument<'_>> {
    let is_flag =
        |word: &OsString| matches!(word.as_bytes(), [b'-', b'-', _, ..] | [b'-', b'A'..=b'z', ..]);
    let (mut words, mut arguments) = (words.into_iter().peekable(), Vec::new());
    while let Some(word) = words.next() {
        if !is_flag(&word) {
            arguments.push(Argument::Stray(word));
            continue;
        }
        let mut parts = word.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        let (written, value) = (parts.next().unwrap_or_default().to_string_lossy(), parts.next());
        let name = written.trim_start_matches('-').replace('_', "-");
        let flag = match written.starts_with("--") {
            true => long_flag(command, &name),
            false => short_flag(command, &name),
        };
        let needs_value = |it: &Arg| it.get_action().takes_values() && !it.is_require_equals_set();
        arguments.push(match flag {
            Some(flag) if !written.starts_with("--") && name.len() > 1 => {
                Argument::Known(flag, word)
            }
            Some(flag) if value.is_none() && needs_value(flag) => {
                Argument::with_value(flag, words.next().as_deref())
            }
            Some(flag) => Argument::with_value(flag, value),
            None => {
                let value = words.next_if(|next| value.is_none() && !is_flag(next));
                Argument::Unknown(name, [word].into_iter().chain(value).collect())
            }
        });
    }
    arguments
}

/// A number may follow the letter, as in `-v3`. Other letters make it a long name in the style of
/// Go's standard library.
fn short_flag<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| {
        let rest = flag.get_short().and_then(|short| name.strip_prefix(short));
        rest.is_some_and(|rest| rest.is_empty() || rest.parse::<i64>().is_ok())
    })
}
