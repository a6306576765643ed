//! Stand-ins: a machine's successor is made first, and the machine goes once that works.
//!
//! Either controller asks for one by an annotation on the *original*: the machine controller for an
//! unreachable machine, and a deployment for a planned replacement. The original's set makes it.
//! The two form a pair while they name each other and the original is live, and count as one
//! replica. After that the stand-in is an ordinary machine.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::Machine;
use mcm_api::keys::annotation::{AWAITING_STAND_IN, PLANNED_REPLACEMENT, REPLACES, STAND_IN_TRY};

use super::pool_settings::PlannedCause;
use super::readiness::{is_available, is_live};
use crate::object::{Meta, is_object_name};
use crate::store::Store;

/// The priority of both machines of a pair, so that a scale-down takes them before any other. It is
/// stored on the stand-in, because Gardener's implementation then removes that one if it takes over.
pub(crate) const PAIR_PRIORITY: i64 = 2;
const GOES_FIRST: &str = ",old-first";

/// The annotation of a machine whose planned replacement has begun.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PlannedMark {
    pub(crate) cause: PlannedCause,
    /// The pool allows no surge, so the machine gets no stand-in and goes before its successor comes.
    pub(crate) goes_first: bool,
}

impl PlannedMark {
    pub(crate) fn on(machine: &Machine) -> Option<Self> {
        let text = machine.annotation(PLANNED_REPLACEMENT)?;
        let cause = text.strip_suffix(GOES_FIRST);
        Some(Self { cause: cause.unwrap_or(text).parse().ok()?, goes_first: cause.is_some() })
    }
}

impl fmt::Display for PlannedMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", <&str>::from(self.cause), if self.goes_first { GOES_FIRST } else { "" })
    }
}

/// A set's present try to make a stand-in, stored on the original as `NAME,NUMBER[,TIME]`.
///
/// The name is stored before the stand-in is created, so a controller that is killed in between,
/// and its successor, create the same Machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StandInTry<'a> {
    pub(crate) name: &'a str,
    /// Counts from 1.
    pub(crate) number: u32,
    /// Set once the try has failed: when the next may begin.
    pub(crate) next_at: Option<Timestamp>,
}

impl<'a> StandInTry<'a> {
    pub(crate) fn on(original: &'a Machine) -> Option<Self> {
        let mut fields = original.annotation(STAND_IN_TRY)?.splitn(3, ',');
        let name = fields.next().filter(|name| is_object_name(name) && *name != original.name())?;
        let number = fields.next()?.parse().ok()?;
        Some(Self { name, number, next_at: fields.next().map(str::parse).transpose().ok()? })
    }
}

impl fmt::Display for StandInTry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.name, self.number)?;
        self.next_at.map_or(Ok(()), |time| write!(f, ",{time}"))
    }
}

/// Whether the machine controller has asked for a stand-in. The phase counts too, because Gardener's
/// machine controller would leave the annotation on a machine that has recovered.
pub(crate) fn is_awaited_for_silence(machine: &Machine) -> bool {
    machine.annotation(AWAITING_STAND_IN).is_some() && !is_available(machine)
}

pub(crate) fn is_awaited_by_plan(machine: &Machine) -> bool {
    PlannedMark::on(machine).is_some_and(|mark| !mark.goes_first)
}

/// Whether the machine's planned replacement has begun, and it goes before its successor comes.
pub(crate) fn goes_first(machine: &Machine) -> bool {
    PlannedMark::on(machine).is_some_and(|mark| mark.goes_first)
}

/// Whether either controller has asked for a stand-in for the machine.
pub(crate) fn is_awaited(machine: &Machine) -> bool {
    is_awaited_for_silence(machine) || is_awaited_by_plan(machine)
}

fn is_pair(original: &Machine, stand_in: &Machine) -> bool {
    let owners = [original, stand_in].map(|it| it.controller().map(|owner| owner.uid.as_str()));
    stand_in.annotation(REPLACES) == Some(original.name())
        && StandInTry::on(original).is_some_and(|it| it.name == stand_in.name())
        && is_live(original)
        && owners[0] == owners[1]
}

/// The machine whose stand-in this is.
pub(crate) fn original_of<'a>(machine: &Machine, store: &'a Store) -> Option<&'a Machine> {
    let original = store.get::<Machine>(machine.annotation(REPLACES)?).map(Arc::as_ref);
    original.filter(|original| is_pair(original, machine))
}

pub(crate) fn is_stand_in(machine: &Machine, store: &Store) -> bool {
    original_of(machine, store).is_some()
}

/// The machine's stand-in, even one that has failed or is being deleted.
pub(crate) fn of<'a>(original: &Machine, store: &'a Store) -> Option<&'a Machine> {
    let stand_in = store.get::<Machine>(StandInTry::on(original)?.name).map(Arc::as_ref);
    stand_in.filter(|stand_in| is_pair(original, stand_in))
}

/// The machines that count as replicas: all but the stand-ins.
pub(crate) fn replicas_among<'a>(machines: &[&'a Machine], store: &Store) -> Vec<&'a Machine> {
    machines.iter().copied().filter(|machine| !is_stand_in(machine, store)).collect()
}

#[cfg(test)]
mod properties;
