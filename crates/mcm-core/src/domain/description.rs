//! The state that Gardener's Go implementation stores as text, in `lastOperation.description` and
//! in condition messages. We read and write the same texts, so that either can take over.
//!
//! Only this module parses them.

use jiff::Timestamp;
use mcm_api::text::escape_within;
use mcm_api::{LastOperation, OperationState, OperationType, duration};
use strum::{EnumIter, IntoEnumIterator};

/// The first unfinished step of a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
pub(crate) enum DeletionStep {
    FindNode,
    Drain,
    DeleteAttachments,
    DeleteVm,
    DeleteNode,
    Release,
}

const MAX_ERROR_BYTES: usize = 1024;
const INITIALIZATION_FAILED: &str = "Initialize VM Instance";
const FAILED_TO_JOIN: &str = "failed to join the cluster in";
const AWAITS_TURN: &str = "waits for its turn, because --max-concurrent-driver-calls is reached";
const THROTTLED: &str = "waits, because the cloud throttles requests";
const CANNOT_START: &str = "Waiting to create the VM: ";

impl DeletionStep {
    fn marker(self) -> &'static str {
        match self {
            Self::FindNode => "Set machine status to termination. Now, getting VM Status",
            Self::Drain => "Initiate node drain",
            Self::DeleteAttachments => "Delete Volume Attachments",
            Self::DeleteVm => "Initiate VM deletion",
            Self::DeleteNode => "Initiate node object deletion",
            Self::Release => "Initiate machine object finalizer removal",
        }
    }

    pub(crate) fn stored_in(operation: &LastOperation) -> Option<Self> {
        Self::iter().find(|step| operation.description.contains(step.marker()))
    }

    /// The description without its step marker.
    pub(crate) fn note_in(operation: &LastOperation) -> &str {
        let text = operation.description.as_str();
        let note = Self::stored_in(operation).and_then(|step| text.strip_suffix(step.marker()));
        note.unwrap_or(text).trim_end()
    }

    /// Builds a description that contains this step's marker and no other, even if the note quotes
    /// one.
    pub(crate) fn describe(self, note: &str) -> String {
        let mut defused = note.to_owned();
        // Lower-casing one marker may complete another that ends in its first letter, hence the
        // loop.
        while let Some(step) = Self::iter().find(|step| defused.contains(step.marker())) {
            defused = defused.replace(step.marker(), &step.marker().to_lowercase());
        }
        format!("{defused} {}", self.marker()).trim_start().to_owned()
    }
}

/// A number with its noun, whose plural must end in a plain "s".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text of others, escaped, and cut so that it cannot bloat the Machine and its owners.
pub(crate) fn quote(error: &impl ToString) -> String {
    escape_within(&error.to_string(), MAX_ERROR_BYTES)
}

pub(crate) fn initialization_failed(error: &impl ToString) -> String {
    format!("Provider error: {}. {INITIALIZATION_FAILED}", quote(error))
}

pub(crate) fn says_initialization_failed(operation: &LastOperation) -> bool {
    is_failed_creation(operation) && operation.description.contains(INITIALIZATION_FAILED)
}

pub(crate) fn failed_to_join(machine: &str, timeout: jiff::SignedDuration) -> String {
    format!("Machine {machine} {FAILED_TO_JOIN} {}.", duration::format(timeout))
}

/// Whether the VM was complete, and only its Node was late.
pub(crate) fn says_failed_to_join(operation: &LastOperation) -> bool {
    is_failed_creation(operation)
        && operation.error_code.is_empty()
        && operation.description.contains(FAILED_TO_JOIN)
}

pub(crate) fn cannot_start(cause: &impl ToString) -> String {
    format!("{CANNOT_START}{}", quote(cause))
}

/// Whether creation has been held up before the driver could be called.
pub(crate) fn says_cannot_start(operation: &LastOperation) -> bool {
    operation.error_code.is_empty() && operation.description.contains(CANNOT_START)
}

/// `what` is "creation" or "deletion".
pub(crate) fn awaits_turn(what: &str) -> String {
    format!("The {what} {AWAITS_TURN}")
}

pub(crate) fn says_awaits_turn(operation: &LastOperation) -> bool {
    operation.state == OperationState::Processing && operation.description.contains(AWAITS_TURN)
}

/// `what` is "creation" or "deletion".
pub(crate) fn throttled(what: &str, cloud_message: &str) -> String {
    format!("The {what} {THROTTLED}: {}", quote(&cloud_message))
}

pub(crate) fn says_throttled(operation: &LastOperation) -> bool {
    operation.state == OperationState::Processing && operation.description.contains(THROTTLED)
}

/// Whether something other than the drain has held a deletion up.
pub(crate) fn says_deletion_waits(operation: &LastOperation) -> bool {
    operation.description.starts_with("The deletion waits")
}

pub(crate) fn says_hook_holds(operation: &LastOperation) -> bool {
    says_deletion_waits(operation) && operation.description.contains("removal of the annotation")
}

/// Whether the driver has answered a deletion with `NotFound`, and that is not believed.
pub(crate) fn says_not_found_is_doubted(operation: &LastOperation) -> bool {
    operation.description.starts_with("The deletion waits: the driver does not find the VM")
}

/// Whether a driver call of the deletion has failed, and waits for its next try.
pub(crate) fn says_deletion_backs_off(operation: &LastOperation) -> bool {
    let step = DeletionStep::stored_in(operation);
    matches!(step, Some(DeletionStep::FindNode | DeletionStep::DeleteVm))
        && (operation.state == OperationState::Failed
            || says_not_found_is_doubted(operation)
            || operation.description.starts_with("The deletion is tried again soon"))
}

/// Whether a creation backs off, because a Node suggests a VM that the driver does not find.
pub(crate) fn says_vm_is_hidden(operation: &LastOperation) -> bool {
    says_cannot_start(operation) && operation.description.ends_with("the driver finds no VM")
}

pub(crate) fn says_suspended(operation: &LastOperation) -> bool {
    says_deletion_waits(operation) && operation.description.contains("disruption is suspended")
}

/// Whether a pod's eviction is refused or put off, or a request of the drain has failed.
pub(crate) fn says_drain_is_blocked(operation: &LastOperation) -> bool {
    operation.state == OperationState::Failed
        || operation.description.starts_with("The drain is blocked")
        || operation.description.starts_with("Drain failed")
}

/// Whether the drain waits for nothing but pods that have asked for that.
pub(crate) fn says_only_completion_is_awaited(operation: &LastOperation) -> bool {
    let note = DeletionStep::note_in(operation);
    let note = note.split_once(". Later waves").map_or(note, |(blocked, _)| blocked);
    note.split_once(" at the latest: ").is_some_and(|(_, pods)| {
        pods.split(", ").all(|pod| pod.contains(" by its rule wait-completed"))
    })
}

/// The end of the wait for the load balancers, if the deletion is at that wait.
pub(crate) fn load_balancers_end(operation: &LastOperation) -> Option<Timestamp> {
    let rest =
        operation.description.strip_prefix("The VM stays: the load balancers have until ")?;
    rest.split(' ').next()?.parse().ok()
}

pub(crate) fn says_budget_refuses(operation: &LastOperation) -> bool {
    operation.description.contains("disruption budget")
}

fn is_failed_creation(operation: &LastOperation) -> bool {
    operation.type_ == OperationType::Create && operation.state == OperationState::Failed
}

pub(crate) const BRAKED: &str = "An outage is suspected, because many machines are unreachable at \
    once. The health timeout is suspended until enough of them return";

pub(crate) fn says_braked(operation: &LastOperation) -> bool {
    operation.description.starts_with("An outage is suspected")
}

pub(crate) const SILENT: &str = "The health timeout has passed, but the Node may only be cut off. \
    The machine fails once a stand-in has joined";

pub(crate) fn says_silent(operation: &LastOperation) -> bool {
    operation.description == SILENT
}

pub(crate) const NO_STAND_IN_MADE: &str = "No set controller has made a stand-in for it";

/// Whether the machine has failed on silence alone, because nobody answered for a stand-in.
pub(crate) fn says_no_stand_in_made(machine: &mcm_api::Machine) -> bool {
    *machine.phase() == mcm_api::Phase::Failed
        && machine.status_or_empty().last_operation.description.ends_with(NO_STAND_IN_MADE)
}

/// The conditions that a health timeout has named when it failed the machine.
pub(crate) fn failed_conditions(operation: &LastOperation) -> Option<&str> {
    Some(operation.description.split_once("Node Conditions: ")?.1)
}

/// Whether the health check has failed the machine because the cloud no longer has its VM.
pub(crate) fn says_vm_vanished(machine: &mcm_api::Machine) -> bool {
    let text = &machine.status_or_empty().last_operation.description;
    text.starts_with("The VM of machine ") && text.contains(" no longer exists.")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Drained {
    No,
    Yes,
    Failed,
}

/// The state that is stored in the message of a Node's `Preserved` condition.
pub(crate) struct PreservedMessage {
    pub(crate) drained: Drained,
    pub(crate) retained: bool,
    pub(crate) until: Option<Timestamp>,
}

impl PreservedMessage {
    const DRAINED: &str = "Preserved node drained successfully.";
    const NOT_DRAINED: &str = "Preserved node could not be drained.";
    const UNTIL: &str = "Machine preserved until ";
    const RETAINED: &str = "Machine retained until it is deleted.";

    pub(crate) fn read(message: Option<&str>) -> Self {
        let says = |words| message.is_some_and(|message| message.contains(words));
        let drained = match (says(Self::DRAINED), says(Self::NOT_DRAINED)) {
            (true, _) => Drained::Yes,
            (_, true) => Drained::Failed,
            _ => Drained::No,
        };
        let time = message.and_then(|text| text.split_once(Self::UNTIL)?.1.split_once(" +0000"));
        let until = time.and_then(|(time, _)| format!("{time}Z").parse().ok());
        Self { drained, retained: says(Self::RETAINED), until }
    }

    /// Formats the message. No expiry means that the machine is retained.
    pub(crate) fn write(drained: Drained, until: Option<Timestamp>) -> String {
        let period = until.map_or(Self::RETAINED.to_owned(), |until| {
            format!("{}{} +0000 UTC.", Self::UNTIL, until.strftime("%Y-%m-%d %H:%M:%S"))
        });
        match drained {
            Drained::No => period,
            Drained::Yes => format!("{} {period}", Self::DRAINED),
            Drained::Failed => format!("{} {period}", Self::NOT_DRAINED),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(description: String) -> Option<DeletionStep> {
        let mut operation = LastOperation::default();
        operation.description = description;
        DeletionStep::stored_in(&operation)
    }

    #[test]
    fn no_quoted_text_can_redirect_a_deletion() {
        for step in DeletionStep::iter() {
            for quoted in DeletionStep::iter() {
                let description = step.describe(&format!("The cloud said: {}.", quoted.marker()));
                let markers = DeletionStep::iter().map(|s| description.matches(s.marker()).count());
                assert_eq!(markers.sum::<usize>(), 1, "{description}");
                assert_eq!(stored(description), Some(step));
            }
        }
    }

    #[test]
    fn defusing_one_marker_completes_no_other() {
        let description = DeletionStep::Release.describe("Initiate node draInitiate VM deletion");
        assert_eq!(stored(description), Some(DeletionStep::Release));
    }

    #[test]
    fn of_several_markers_the_earliest_step_wins() {
        let description = "Initiate VM deletion, after Initiate node drain".to_owned();
        assert_eq!(stored(description), Some(DeletionStep::Drain));
        assert_eq!(stored("Deleting machine from cloud provider".to_owned()), None);
    }

    #[test]
    fn a_failure_to_join_is_read_as_we_write_it_and_as_it_was_written_before() {
        let earlier = "Machine m failed to join the cluster in 20m0s minutes.".to_owned();
        let ours = failed_to_join("m", jiff::SignedDuration::from_secs(20));
        assert_eq!(ours, "Machine m failed to join the cluster in 20s.");
        for description in [earlier, ours] {
            let mut operation = LastOperation::default();
            (operation.type_, operation.state) = (OperationType::Create, OperationState::Failed);
            operation.description = description;
            assert!(says_failed_to_join(&operation), "{}", operation.description);
        }
    }

    #[test]
    fn a_long_error_is_cut_and_the_marker_survives() {
        let error = quote(&"ü".repeat(5000));
        assert!(error.len() <= MAX_ERROR_BYTES && error.ends_with("ü…"));
        assert_eq!(stored(DeletionStep::DeleteVm.describe(&error)), Some(DeletionStep::DeleteVm));
    }
}

#[cfg(test)]
mod properties;
