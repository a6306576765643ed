//! Shell completion, for every shell that kubectl completes in.
//!
//! kubectl runs `kubectl_complete-mcm` with the words typed so far, and expects one candidate per
//! line and then a directive. That program is this one, through a link of that name.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use mcm_core::Kind;

use crate::flags::{ClusterFlags, Flags};
use crate::output::{PLAIN, Text};

const PROGRAM: &str = "kubectl_complete-mcm";
const OFFER_FILES: &str = ":0";
const OFFER_NO_FILES: &str = ":4";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
enum Candidates {
    Words(Vec<String>),
    Names(&'static [Kind]),
    Files,
}

/// The words typed so far, if the program was started for completion. The last is unfinished.
pub(crate) fn words_to_complete() -> Option<Vec<String>> {
    let mut words = std::env::args_os();
    let is_asked = Path::new(&words.next()?).file_stem()? == PROGRAM;
    is_asked.then(|| words.map(|word| word.to_string_lossy().into_owned()).collect())
}

pub(crate) async fn run(words: &[String]) -> Result<()> {
    let (prefix, typed) = words.split_last().map_or(("", words), |(last, typed)| (last, typed));
    let (words, directive) = match candidates(typed, prefix) {
        Candidates::Words(words) => (words, OFFER_NO_FILES),
        Candidates::Names(kinds) => (names(typed, kinds).await.unwrap_or_default(), OFFER_NO_FILES),
        Candidates::Files => (Vec::new(), OFFER_FILES),
    };
    let mut text = Text::default();
    for word in words.iter().filter(|word| word.starts_with(prefix)) {
        text.line(PLAIN, word);
    }
    text.line(PLAIN, directive).print()
}

fn candidates(typed: &[String], prefix: &str) -> Candidates {
    let mut root = Flags::command();
    root.build();
    let (mut command, mut open_flag, mut has_name) = (&root, None::<&Arg>, false);
    for word in typed {
        if open_flag.take().is_some() {
            continue;
        } else if word.starts_with('-') {
            has_name |= word == "--all" || word.starts_with("-l") || word.starts_with("--selector");
            let is_named = |flag: &&Arg| spellings(flag).any(|spelling| spelling == *word);
            let has_value =
                |flag: &&Arg| flag.get_action().takes_values() && !flag.is_require_equals_set();
            open_flag = command.get_arguments().find(is_named).filter(has_value);
        } else if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
        } else {
            has_name = true;
        }
    }
    let name = command.get_positionals().next().filter(|_| !has_name);
    match (open_flag, name.map(|name| name.get_id().as_str())) {
        (Some(flag), _) if flag.get_id().as_str().ends_with("kubeconfig") => Candidates::Files,
        (Some(flag), _) => words(flag.get_possible_values().iter().map(|value| value.get_name())),
        _ if prefix.starts_with('-') => {
            words(command.get_arguments().filter_map(|flag| spellings(flag).next()))
        }
        (_, Some("machine")) => Candidates::Names(&[Kind::Machine, Kind::Node]),
        (_, Some("deployment")) => Candidates::Names(&[Kind::MachineDeployment]),
        (_, Some(_)) => Candidates::Names(&[Kind::MachineDeployment, Kind::Machine, Kind::Node]),
        (_, None) => words(command.get_subcommands().map(Command::get_name)),
    }
}

fn words(all: impl Iterator<Item: Into<String>>) -> Candidates {
    Candidates::Words(all.map(Into::into).collect())
}

fn spellings(flag: &Arg) -> impl Iterator<Item = String> {
    let long = flag.get_long().map(|long| format!("--{long}"));
    long.into_iter().chain(flag.get_short().map(|short| format!("-{short}")))
}

/// Lists object names from the cluster that the flags typed so far select.
async fn names(typed: &[String], kinds: &[Kind]) -> Result<Vec<String>> {
    let line = [PROGRAM].into_iter().chain(typed.iter().map(String::as_str));
    let matches = Flags::command().ignore_errors(true).try_get_matches_from(line)?;
    let mut clusters = ClusterFlags::from_arg_matches(&matches)?;
    clusters.request_timeout = Some(REQUEST_TIMEOUT);
    let snapshot = clusters.open().await?.snapshot().await?;
    let of_kind = |kind: &Kind| match kind {
        // Most Nodes have their Machine's name, which is offered already.
        Kind::Node => {
            let machines = BTreeSet::from_iter(snapshot.names(Kind::Machine));
            BTreeSet::from_iter(snapshot.node_names().filter(|name| !machines.contains(name)))
        }
        _ => BTreeSet::from_iter(snapshot.names(*kind)),
    };
    Ok(kinds.iter().flat_map(of_kind).map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_candidates_follow_from_the_words_before() {
        let listed = |all: &str| words(all.split_whitespace());
        for (typed, want) in [
            (
                "",
                listed(
                    "status explain history preserve release replace retry suspend unsuspend rollout help",
                ),
            ),
            ("-n status rollout", listed("status history restart pause resume undo help")),
            ("status -o", listed("json yaml wide")),
            ("rollout pause -l a=b", listed("")),
            ("rollout resume", Candidates::Names(&[Kind::MachineDeployment])),
            ("status --target-kubeconfig", Candidates::Files),
            ("replace --yes --context=c", Candidates::Names(&[Kind::Machine, Kind::Node])),
            ("rollout status -w", Candidates::Names(&[Kind::MachineDeployment])),
            ("suspend --for 2h", Candidates::Names(&[Kind::MachineDeployment])),
            ("unsuspend", Candidates::Names(&[Kind::MachineDeployment])),
            ("suspend --all", listed("")),
            ("replace --surge --reason old", Candidates::Names(&[Kind::Machine, Kind::Node])),
            ("replace a", listed("")),
        ] {
            let typed = Vec::from_iter(typed.split_whitespace().map(str::to_owned));
            assert_eq!(candidates(&typed, ""), want, "{typed:?}");
        }
        let Candidates::Words(flags) = candidates(&["release".to_owned()], "-") else { panic!() };
        assert!(["--yes", "--namespace"].iter().all(|flag| flags.iter().any(|it| it == flag)));
    }
}
