//! Parses the values of a pool's settings. Each error says what is valid.

use jiff::{SignedDuration, Timestamp};

use crate::domain::conditions::READY;
use crate::object::is_label;

const MAX_VALUE_BYTES: usize = 1024;

/// Why a healthy machine is to go.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(crate) enum PlannedCause {
    /// The Node has a taint or condition of `replace-on`.
    Notice,
    /// The Node or the Machine has the annotation `replace`.
    Request,
    Age,
    Rollout,
}

/// Something on a Node that asks for its replacement.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NodeSignal {
    Taint(String),
    /// A condition of this type that is `True`.
    Condition(String),
}

/// How many new machines a rollout tries first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CanarySize {
    amount: u16,
    is_percentage: bool,
}

impl CanarySize {
    pub(super) const ONE: Self = Self { amount: 1, is_percentage: false };

    /// A share is rounded up, so that a small pool has a canary too.
    pub(crate) fn of(self, replicas: i64) -> i64 {
        let amount = i64::from(self.amount);
        if self.is_percentage { (replicas * amount + 99) / 100 } else { amount }
    }
}

pub(crate) fn within_limits(text: &str) -> Result<&str, String> {
    match text.len() {
        0 => Err("it is empty; to switch it off, remove it or write none".to_owned()),
        1..=MAX_VALUE_BYTES => Ok(text),
        _ => Err(format!("it is longer than {MAX_VALUE_BYTES} bytes")),
    }
}

pub(crate) fn duration(text: &str) -> Result<SignedDuration, String> {
    // humantime reads `M` as months, while whoever types `1H 30M` means minutes.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M is ambiguous; write m for minutes, or months".to_owned());
    }
    let parsed = humantime::parse_duration(&text.to_lowercase()).ok();
    let duration = parsed.and_then(|duration| duration.try_into().ok());
    duration.ok_or_else(|| "a valid duration is 10m, 1h 30m or 30d".to_owned())
}

pub(super) fn max_age(text: &str, shortest: SignedDuration) -> Result<SignedDuration, String> {
    let age = duration(text)?;
    if age < shortest || age.is_zero() {
        let shortest = humantime::format_duration(shortest.unsigned_abs());
        return Err(format!("it must be above 0, and at least --shortest-max-age ({shortest})"));
    }
    Ok(age)
}

/// When a suspension ends. `forever` is the last time that there is.
pub(crate) fn suspension_end(text: &str) -> Result<Timestamp, String> {
    if text.eq_ignore_ascii_case("forever") {
        return Ok(Timestamp::MAX);
    }
    let problem = "valid values are forever, and a time with a zone such as 2030-01-31T18:00:00Z";
    text.parse().map_err(|_| problem.to_owned())
}

/// `None` is a canary of no machines.
pub(super) fn canary(text: &str) -> Result<Option<CanarySize>, String> {
    let number = text.strip_suffix('%');
    match (number.unwrap_or(text).trim().parse(), number.is_some()) {
        (Ok(0), _) => Ok(None),
        (Ok(amount @ ..=100), is_percentage) | (Ok(amount), is_percentage @ false) => {
            Ok(Some(CanarySize { amount, is_percentage }))
        }
        _ => Err("valid values are a number such as 1, and a percentage up to 100%".to_owned()),
    }
}

pub(super) fn max_failures(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| "valid values are 1, 2 and so on, and none for no limit".to_owned())
}

pub(super) fn causes(text: &str) -> Result<Vec<PlannedCause>, String> {
    let cause = |word: &str| word.parse().ok().filter(|cause| *cause != PlannedCause::Notice);
    list(text, cause).ok_or_else(|| "valid entries are age, rollout and request".to_owned())
}

pub(super) fn signals(text: &str) -> Result<Vec<NodeSignal>, String> {
    let signal = |entry: &str| {
        let (kind, name) = entry.split_once(':')?;
        let name = Some(name.trim()).filter(|name| is_label(name, ""))?;
        match kind.trim().to_lowercase().as_str() {
            "taint" => Some(NodeSignal::Taint(name.to_owned())),
            // Every healthy Node is ready, so each successor would be replaced in turn.
            "condition" if name.eq_ignore_ascii_case(READY) => None,
            "condition" => Some(NodeSignal::Condition(name.to_owned())),
            _ => None,
        }
    };
    let problem = "valid entries are taint:KEY, and condition:TYPE for any type but Ready";
    list(text, signal).ok_or_else(|| problem.to_owned())
}

/// The entries between commas. `None` if one is invalid, or there is none.
pub(super) fn list<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    entries.map(parse).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
}
