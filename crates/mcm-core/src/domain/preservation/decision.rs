//! What the machine controller does about a preserve request, as a decision table.

use super::PreserveMode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expiry {
    Unset,
    Live,
    Past,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PreservationAction {
    Nothing,
    Preserve,
    PreserveAndDrain,
    /// End the preservation, and leave the annotation for the next failure.
    Stop,
    /// End the preservation, and remove the annotation, which has served its purpose.
    StopAndClear,
}

pub(crate) fn decide(
    mode: Option<PreserveMode>,
    failed: bool,
    expiry: Expiry,
) -> PreservationAction {
    match (mode, failed, expiry) {
        (None | Some(PreserveMode::Never), _, Expiry::Unset) => PreservationAction::Nothing,
        (None | Some(PreserveMode::Never), ..) => PreservationAction::Stop,
        (Some(PreserveMode::WhenFailed), false, Expiry::Unset) => PreservationAction::Nothing,
        (Some(PreserveMode::WhenFailed), false, _) => PreservationAction::Stop,
        (_, _, Expiry::Past) | (Some(PreserveMode::Automatic), false, _) => {
            PreservationAction::StopAndClear
        }
        (_, true, _) => PreservationAction::PreserveAndDrain,
        (Some(PreserveMode::Now), false, _) => PreservationAction::Preserve,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_combination_has_its_action() {
        use PreservationAction::*;
        let keep_failed = [PreserveAndDrain, PreserveAndDrain, StopAndClear];
        // Each array has the actions for an unset, a future and a past expiry.
        for (mode, not_failed, failed) in [
            (None, [Nothing, Stop, Stop], [Nothing, Stop, Stop]),
            (Some(PreserveMode::Never), [Nothing, Stop, Stop], [Nothing, Stop, Stop]),
            (Some(PreserveMode::Now), [Preserve, Preserve, StopAndClear], keep_failed),
            (Some(PreserveMode::WhenFailed), [Nothing, Stop, Stop], keep_failed),
            (Some(PreserveMode::Automatic), [StopAndClear; 3], keep_failed),
        ] {
            let row = |failed| {
                [Expiry::Unset, Expiry::Live, Expiry::Past].map(|e| decide(mode, failed, e))
            };
            assert_eq!((row(false), row(true)), (not_failed, failed), "{mode:?}");
        }
    }
}
