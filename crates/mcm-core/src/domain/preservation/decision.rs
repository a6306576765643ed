//! The preservation decision table.

use super::Wish;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expiry {
    Unset,
    Live,
    Past,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Nothing,
    Preserve,
    PreserveAndDrain,
    /// End the preservation, and leave the wish for the next failure.
    Stop,
    /// End the preservation, and remove the wish, which is spent.
    StopAndClear,
}

pub(crate) fn decide(wish: Option<Wish>, failed: bool, expiry: Expiry) -> Verdict {
    match (wish, failed, expiry) {
        (None | Some(Wish::Never), _, Expiry::Unset) => Verdict::Nothing,
        (None | Some(Wish::Never), ..) => Verdict::Stop,
        (Some(Wish::WhenFailed), false, Expiry::Unset) => Verdict::Nothing,
        (Some(Wish::WhenFailed), false, _) => Verdict::Stop,
        (_, _, Expiry::Past) | (Some(Wish::Automatic), false, _) => Verdict::StopAndClear,
        (_, true, _) => Verdict::PreserveAndDrain,
        (Some(Wish::Now), false, _) => Verdict::Preserve,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_combination_has_its_verdict() {
        use Verdict::*;
        let keep_failed = [PreserveAndDrain, PreserveAndDrain, StopAndClear];
        // The expiry is unset, live and past: first for a machine that has not failed.
        for (wish, not_failed, failed) in [
            (None, [Nothing, Stop, Stop], [Nothing, Stop, Stop]),
            (Some(Wish::Never), [Nothing, Stop, Stop], [Nothing, Stop, Stop]),
            (Some(Wish::Now), [Preserve, Preserve, StopAndClear], keep_failed),
            (Some(Wish::WhenFailed), [Nothing, Stop, Stop], keep_failed),
            (Some(Wish::Automatic), [StopAndClear; 3], keep_failed),
        ] {
            let row = |failed| {
                [Expiry::Unset, Expiry::Live, Expiry::Past].map(|e| decide(wish, failed, e))
            };
            assert_eq!((row(false), row(true)), (not_failed, failed), "{wish:?}");
        }
    }
}
