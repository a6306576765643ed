//! Hands the flags that the controller does not know to a provider that runs as its child.

use clap::Command;

use super::syntax::{self, Argument};
use super::{EarlyExit, spelling};

/// The flag that makes the provider a child.
pub(super) const COMMAND_FLAG: &str = "provider-command";
const ARGUMENT_FLAG: &str = "provider-arg";

/// Rewrites each unknown flag as `--provider-arg`, if the program has that.
///
/// A flag that is nearly one of ours stays an error: many providers ignore their arguments, and
/// `--dry-rnu` would then delete VMs.
pub(super) fn pass_on_unknown<'a>(
    command: &'a Command,
    arguments: Vec<Argument<'a>>,
) -> Result<Vec<Argument<'a>>, EarlyExit> {
    let Some(carrier) = syntax::long_flag(command, ARGUMENT_FLAG) else { return Ok(arguments) };
    let mut rewritten = Vec::new();
    for argument in arguments {
        let Argument::Unknown(name, words) = argument else {
            rewritten.push(argument);
            continue;
        };
        let objection =
            match (spelling::controller_with(&name), spelling::near_miss(command, &name)) {
                (_, Some(flag)) => format!("did you mean --{flag}?"),
                (Some(other), _) => format!("only {other} has it."),
                (None, None) => {
                    rewritten
                        .extend(words.iter().map(|it| Argument::with_value(carrier, Some(it))));
                    continue;
                }
            };
        let word = words.first().map(|word| word.to_string_lossy()).unwrap_or_default();
        let flag = word.split('=').next().unwrap_or_default().escape_debug();
        return Err(EarlyExit::UsageError(format!(
            "the flag {flag} is unknown; {objection} If it is the provider's, give it with \
             --{ARGUMENT_FLAG}"
        )));
    }
    Ok(rewritten)
}
