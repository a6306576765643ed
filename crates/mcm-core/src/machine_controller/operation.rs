//! A `lastOperation` to be stored, and the test that avoids rewriting it for a repeated error.

use jiff::{SignedDuration, Timestamp};
use mcm_api::text::escape;
use mcm_api::{LastOperation, OperationState, OperationType};

use crate::object::time::{after, minutes, stamp};

/// An error that only resembles the stored one replaces it after this long.
const RESEMBLANCE_LASTS: SignedDuration = minutes(30);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Operation {
    pub(super) kind: OperationType,
    pub(super) state: OperationState,
    pub(super) description: String,
    pub(super) error_code: String,
    /// The description quotes an error, whose request ID may differ each time.
    pub(super) quotes_error: bool,
}

impl Operation {
    pub(super) fn new(
        kind: OperationType,
        state: OperationState,
        description: impl Into<String>,
    ) -> Self {
        // `kubectl describe` prints most characters as they are.
        let description = escape(&description.into()).into_owned();
        Self { kind, state, description, error_code: String::new(), quotes_error: false }
    }

    pub(super) fn written_at(&self, now: Timestamp) -> LastOperation {
        let mut stored = LastOperation::default();
        stored.type_ = self.kind.clone();
        stored.state = self.state.clone();
        stored.description = self.description.clone();
        stored.error_code = self.error_code.clone();
        stored.last_update_time = Some(stamp(now));
        stored
    }

    pub(super) fn matches_stored(&self, stored: &LastOperation, now: Timestamp) -> bool {
        let (ours, theirs) = (self.description.as_str(), stored.description.as_str());
        let recent = || {
            stored.last_update_time.as_ref().is_some_and(|at| now < after(at.0, RESEMBLANCE_LASTS))
        };
        (&self.kind, &self.state, &self.error_code)
            == (&stored.type_, &stored.state, &stored.error_code)
            && (ours == theirs
                || (self.quotes_error
                    && (plain_words(ours).eq(plain_words(theirs))
                        || (recent() && resemble(ours, theirs)))))
    }
}

/// The words that contain no digit, which leaves out IDs, counts and times.
fn plain_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || ",;()[]\"'".contains(c));
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
}

fn resemble(a: &str, b: &str) -> bool {
    let mean_length = (a.len() + b.len()) / 2;
    a.len().abs_diff(b.len()) * 4 < mean_length && strsim::levenshtein(a, b) * 4 < mean_length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_materially_different_error_is_written() {
        let failure = |text: &str| Operation {
            quotes_error: true,
            ..Operation::new(OperationType::Create, OperationState::Failed, text)
        };
        let start = Timestamp::UNIX_EPOCH;
        let refused = |id| format!("the credentials were refused by the cloud, request {id}");
        let stored = failure(&refused("4f2a")).written_at(start);
        for (case, text, age, want) in [
            ("another id", refused("91c07e55d1"), 999, true),
            ("an id of letters", refused("xkcd"), 29, true),
            ("the same, much later", refused("xkcd"), 31, false),
            ("another error", "there is no such image".to_owned(), 0, false),
        ] {
            let matches = failure(&text).matches_stored(&stored, start + minutes(age));
            assert_eq!(matches, want, "{case}");
        }
        let recoded = Operation { error_code: "Internal".into(), ..failure(&stored.description) };
        assert!(!recoded.matches_stored(&stored, start));
    }
}
