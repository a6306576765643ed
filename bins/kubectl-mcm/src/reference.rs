//! `--reference`: the commands and flags as JSON, from which the manual's tables are generated.

use anyhow::Result;
use clap::{Arg, Command, CommandFactory};
use serde_json::{Value, json};

use crate::flags::Flags;
use crate::output::Format;

pub(crate) fn is_asked_for() -> bool {
    std::env::args_os().skip(1).eq(["--reference"])
}

pub(crate) fn print() -> Result<()> {
    let mut root = Flags::command().disable_help_subcommand(true);
    root.build();
    let mut commands = Vec::new();
    root.get_subcommands().for_each(|command| add(command, "", &mut commands));
    Format::Json.print(&json!({"flags": flags(&root, true), "commands": commands}))
}

fn add(command: &Command, parent: &str, commands: &mut Vec<Value>) {
    let name = format!("{parent}{}", command.get_name());
    if command.has_subcommands() {
        return command.get_subcommands().for_each(|it| add(it, &format!("{name} "), commands));
    }
    let arguments = command.get_positionals().map(|argument| format!(" {argument}"));
    commands.push(json!({
        "usage": format!("{name}{}", String::from_iter(arguments)).replace(['<', '>'], ""),
        "help": command.get_about().map(ToString::to_string),
        "flags": flags(command, false),
    }));
}

fn flags(command: &Command, are_global: bool) -> Value {
    let is_listed = |flag: &&Arg| {
        let is_builtin = matches!(flag.get_long(), None | Some("help" | "version"));
        !is_builtin && flag.is_global_set() == are_global
    };
    let describe = |flag: &Arg| {
        let choices =
            Vec::from_iter(flag.get_possible_values().iter().map(|it| it.get_name().to_owned()));
        let value = match flag.get_value_names().and_then(<[_]>::first) {
            _ if !flag.get_action().takes_values() => None,
            Some(name) if choices.is_empty() => Some(name.to_string()),
            _ => Some(choices.join("|")),
        };
        json!({
            "name": flag.get_long(),
            "short": flag.get_short(),
            "value": value,
            "help": flag.get_help().map(ToString::to_string),
        })
    };
    command.get_arguments().filter(is_listed).map(describe).collect()
}
