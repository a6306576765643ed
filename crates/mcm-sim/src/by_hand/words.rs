//! Reads calls, error codes, conditions and classes as people type them.

use mcm_provider::Code;
use mcm_sim::cloud::{Host, Rpc};

const CALLS: [(&str, Rpc); 6] = [
    ("create", Rpc::Create),
    ("initialize", Rpc::Initialize),
    ("status", Rpc::GetStatus),
    ("delete", Rpc::Delete),
    ("list", Rpc::List),
    ("volumes", Rpc::GetVolumeIds),
];

/// Types that the controller watches by default, besides those that every kubelet reports.
const WATCHED_CONDITIONS: [&str; 3] =
    ["KernelDeadlock", "ReadonlyFilesystem", "NetworkUnavailable"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ReportedCondition {
    pub(super) type_: String,
    pub(super) status: &'static str,
}

/// `RESOURCE_EXHAUSTED` and `resource-exhausted` are both `ResourceExhausted`.
fn is_spelling_of(text: &str, word: &str) -> bool {
    text.trim().replace(['-', '_', ' '], "").eq_ignore_ascii_case(word)
}

pub(super) fn call(text: &str) -> Result<Rpc, String> {
    let is_it = |(word, call): &(&str, Rpc)| {
        is_spelling_of(text, word) || is_spelling_of(text, call.method())
    };
    let found = CALLS.into_iter().find(is_it).map(|(_, call)| call);
    found.ok_or_else(|| format!("expected one of {}", CALLS.map(|(word, _)| word).join(", ")))
}

pub(super) fn code(text: &str) -> Result<Code, String> {
    Code::ALL.iter().copied().find(|code| is_spelling_of(text, code.as_str())).ok_or_else(|| {
        let names: Vec<_> = Code::ALL.iter().map(|code| code.as_str()).collect();
        format!("expected one of {}", names.join(", "))
    })
}

pub(super) fn condition(text: &str) -> Result<ReportedCondition, String> {
    let (type_, status) = text.split_once('=').unwrap_or((text, "True"));
    let type_ = type_.trim();
    if !is_word(type_, "-_./") {
        return Err("expected a type such as KernelDeadlock, or Ready=False".to_owned());
    }
    let status = ["True", "False", "Unknown"].into_iter().find(|it| is_spelling_of(status, it));
    let status = status.ok_or("the status must be True, False or Unknown")?;
    let usual = Host::default().conditions;
    let mut known = usual.keys().map(String::as_str).chain(WATCHED_CONDITIONS);
    let type_ = known.find(|it| is_spelling_of(type_, it)).unwrap_or(type_).to_owned();
    Ok(ReportedCondition { type_, status })
}

pub(super) fn class(text: &str) -> Result<String, String> {
    let name = text.trim();
    let name = name.split_once('/').map_or(name, |(_kind, bare)| bare);
    match is_word(name, "-.") {
        true => Ok(name.to_ascii_lowercase()),
        false => Err("expected the name of a MachineClass".to_owned()),
    }
}

/// Whether the text could be a name in Kubernetes.
fn is_word(text: &str, punctuation: &str) -> bool {
    (1..=253).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_and_code_is_read_in_any_case() {
        for spell in [str::to_owned, str::to_lowercase, |it: &str| format!(" {it}\r\n")] {
            for (word, rpc) in CALLS {
                assert_eq!([call(&spell(word)), call(&spell(rpc.method()))], [Ok(rpc), Ok(rpc)]);
            }
            for known in Code::ALL {
                assert_eq!(code(&spell(known.as_str())), Ok(*known));
            }
        }
        assert_eq!(code("RESOURCE_EXHAUSTED"), Ok(Code::ResourceExhausted));
        assert!(code("OK").is_err() && call("").is_err());
    }

    #[test]
    fn a_condition_gets_its_usual_spelling_and_is_true_by_default() {
        for (text, type_, status) in [
            ("kernel-deadlock", "KernelDeadlock", "True"),
            ("ready = false", "Ready", "False"),
            ("example.com/GpuLost=UNKNOWN", "example.com/GpuLost", "Unknown"),
        ] {
            assert_eq!(condition(text), Ok(ReportedCondition { type_: type_.into(), status }));
        }
        for text in ["", "=True", "Ready=", "Ready=no", "a\u{1b}[2J", &"a".repeat(254)] {
            assert!(condition(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_class_may_have_its_kind_in_front() {
        assert_eq!(class("machineclass/Workers-v1 "), Ok("workers-v1".to_owned()));
        assert!(class("").is_err() && class("a b").is_err());
    }
}
