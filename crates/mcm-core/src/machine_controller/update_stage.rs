//! The handshake of an in-place update. The deployment and the agent on the Node set labels, and
//! this controller answers in the reason of the Node's `InPlaceUpdate` condition.

use mcm_api::keys::{label, node_condition, value};

use crate::domain::conditions;
use crate::object::{CachedCondition, Meta, Node};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum UpdateStage {
    Candidate,
    Selected,
    Drained,
    Ready,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum UpdateResult {
    Successful,
    Failed,
}

impl UpdateStage {
    pub(super) fn reason_and_message(self) -> (&'static str, &'static str) {
        match self {
            Self::Candidate => ("CandidateForUpdate", "Node is a candidate for in-place update"),
            Self::Selected => ("SelectedForUpdate", "Node is selected for in-place update"),
            Self::Drained => ("DrainSuccessful", "Node draining successful"),
            Self::Ready => ("ReadyForUpdate", "Node is ready for in-place update"),
            Self::Succeeded => (value::UPDATE_SUCCESSFUL, "Node in-place update successful"),
            Self::Failed => ("UpdateFailed", "Node in-place update failed"),
        }
    }

    pub(super) fn of(node: &Node) -> Option<Self> {
        use UpdateStage::*;
        let condition = conditions::find(node, node_condition::IN_PLACE_UPDATE)?;
        let reason = condition.reason.as_deref()?;
        let all = [Candidate, Selected, Drained, Ready, Succeeded, Failed];
        all.into_iter().find(|stage| stage.reason_and_message().0 == reason)
    }
}

pub(super) fn update_result(node: &Node) -> Option<UpdateResult> {
    match node.label(label::UPDATE_RESULT)? {
        value::RESULT_SUCCESSFUL => Some(UpdateResult::Successful),
        "failed" => Some(UpdateResult::Failed),
        _ => None,
    }
}

/// The stage that a candidate Node's labels call for.
pub(super) fn next_stage(
    stage: Option<UpdateStage>,
    selected: bool,
    update_result: Option<UpdateResult>,
) -> UpdateStage {
    match (stage, selected, update_result) {
        (None, ..) | (Some(UpdateStage::Succeeded), _, None) => UpdateStage::Candidate,
        (Some(UpdateStage::Candidate | UpdateStage::Selected), true, _) => UpdateStage::Selected,
        (.., Some(UpdateResult::Successful)) => UpdateStage::Succeeded,
        (.., Some(UpdateResult::Failed)) => UpdateStage::Failed,
        (Some(stage), _, None) => stage,
    }
}

/// The `InPlaceUpdate` condition, while it says that the Node is to be drained for its update.
pub(crate) fn selection(node: &Node) -> Option<&CachedCondition> {
    conditions::find(node, node_condition::IN_PLACE_UPDATE)
        .filter(|_| UpdateStage::of(node) == Some(UpdateStage::Selected))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_condition_answers_the_labels() {
        use UpdateStage::*;
        let (good, bad) = (Some(UpdateResult::Successful), Some(UpdateResult::Failed));
        for (stage, selected, result, want) in [
            (None, true, good, Candidate),
            (Some(Succeeded), false, None, Candidate),
            (Some(Candidate), false, None, Candidate),
            (Some(Candidate), true, None, Selected),
            (Some(Selected), true, good, Selected),
            (Some(Ready), true, None, Ready),
            (Some(Ready), true, good, Succeeded),
            (Some(Ready), true, bad, Failed),
            (Some(Failed), true, good, Succeeded),
        ] {
            let got = next_stage(stage, selected, result);
            assert_eq!(got, want, "{stage:?} {selected} {result:?}");
        }
    }
}
