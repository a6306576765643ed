//! What the outage brake stores on each machine that it holds, so that neither a restart nor a
//! change in the number of machines lifts it.

use std::fmt;

use jiff::Timestamp;
use mcm_api::Machine;
use mcm_api::keys::annotation::OUTAGE_RECORD;

use super::description::says_braked;
use super::readiness::is_available;
use crate::object::Meta;

const RULED_OUT: &str = "ruled-out";

/// Stored as `TIME,GROUP,NAMESPACE`, or as `ruled-out`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OutageRecord {
    /// When the brake engaged, and how many machines of the group and of the namespace had joined.
    Engaged { since: Timestamp, in_group: u64, in_namespace: u64 },
    /// A stand-in has shown that the network works, so the brake no longer holds this machine.
    RuledOut,
}

impl OutageRecord {
    pub(crate) fn on(machine: &Machine) -> Option<Self> {
        let text = machine.annotation(OUTAGE_RECORD)?;
        if text == RULED_OUT {
            return Some(Self::RuledOut);
        }
        let (since, counts) = text.split_once(',')?;
        let (in_group, in_namespace) = counts.split_once(',')?;
        let count = |text: &str| text.parse::<u32>().ok().map(u64::from);
        let (in_group, in_namespace) = (count(in_group)?, count(in_namespace)?);
        Some(Self::Engaged { since: since.parse().ok()?, in_group, in_namespace })
    }

    pub(crate) fn engaged_since(self) -> Option<Timestamp> {
        match self {
            Self::Engaged { since, .. } => Some(since),
            Self::RuledOut => None,
        }
    }
}

impl fmt::Display for OutageRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Engaged { since, in_group, in_namespace } => {
                write!(f, "{since},{in_group},{in_namespace}")
            }
            Self::RuledOut => f.write_str(RULED_OUT),
        }
    }
}

/// Whether the Machine shows that the brake holds it. This is how the set controller knows.
pub(crate) fn is_braked(machine: &Machine) -> bool {
    !is_available(machine)
        && (says_braked(&machine.status_or_empty().last_operation)
            || OutageRecord::on(machine).and_then(OutageRecord::engaged_since).is_some())
}

#[cfg(test)]
mod properties;
