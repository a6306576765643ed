//! An operator who reacts to a history's other inputs: retries while the cloud fails or something
//! else makes a deletion wait, and gives a preservation its own length.

use super::{Entry, Input, MachineAction, PoolAction, TimedFault};
use crate::clock::{MINUTE, SECOND};
use crate::random::Random;

pub(super) fn draw(entries: &[Entry], random: &mut Random) -> Vec<Entry> {
    let reaction = |entry: &Entry| {
        let (input, within) = match entry.input {
            Input::Timed(
                TimedFault::Quota | TimedFault::Driver(_) | TimedFault::NodesNeverJoin,
                span,
            )
            | Input::Machine(_, MachineAction::Hook { span, .. }) => {
                (Input::Pool(0, PoolAction::Retry), span + 20 * SECOND)
            }
            Input::Pool(pool, PoolAction::Suspend(_)) => {
                (Input::Pool(pool, PoolAction::Retry), MINUTE)
            }
            Input::Machine(nth, MachineAction::Preserve { value: Some("when-failed"), .. }) => {
                let length = random.one_of(&[30 * SECOND, 5 * MINUTE]);
                (Input::Machine(nth, MachineAction::PreserveWhenFailedFor(length)), SECOND)
            }
            _ => return None,
        };
        let at = entry.at + random.within(1..=within);
        random.percent(40).then(|| Entry { at, latency_seed: random.next(), input })
    };
    entries.iter().filter_map(reaction).collect()
}
