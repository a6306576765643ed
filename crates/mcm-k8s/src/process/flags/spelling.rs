//! Tells a mistyped flag from one that is meant for another program.

use clap::{Arg, ArgAction, Args, Command};

use super::{MachineFlags, SetFlags};

const DRY_RUN_FLAG: &str = "dry-run";

/// Whether the flag sets something, as `--help` and `--version` do not.
pub(super) fn is_setting(flag: &Arg) -> bool {
    matches!(
        flag.get_action(),
        ArgAction::Set | ArgAction::Append | ArgAction::SetFalse | ArgAction::Count
    )
}

/// The flag that `name` differs from only by case or by a slip of the fingers. Any name that
/// speaks of a dry run is near `--dry-run`, since to overlook that wish makes a real run.
pub(super) fn near_miss<'a>(command: &'a Command, name: &str) -> Option<&'a str> {
    let name = name.to_lowercase();
    let flags = command.get_arguments().filter(|it| is_setting(it)).filter_map(Arg::get_long);
    let distances = flags.map(|flag| (strsim::osa_distance(flag, &name), flag));
    let near = distances.filter(|(distance, flag)| *distance <= (flag.len() / 4).min(2));
    let is_dry = name.split(['-', '.']).any(|word| word.starts_with("dry"));
    near.min().map(|(_, flag)| flag).or(is_dry.then_some(DRY_RUN_FLAG))
}

/// The controller that has this flag for itself.
pub(super) fn controller_with(name: &str) -> Option<&'static str> {
    let has = |command: Command| command.get_arguments().any(|it| it.get_long() == Some(name));
    if has(SetFlags::augment_args(Command::default())) {
        return Some("machineset-controller");
    }
    has(MachineFlags::augment_args(Command::default())).then_some("machine-controller")
}
