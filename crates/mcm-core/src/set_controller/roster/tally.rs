//! The counts of a set's machines.

use strum::{EnumCount, EnumIter, IntoEnumIterator};

/// What machines are counted by.
#[derive(Clone, Copy, Debug, EnumCount, EnumIter)]
pub(crate) enum Counted {
    Machine,
    /// Any machine but a stand-in.
    Replica,
    Live,
    /// It has all the labels of the set's template.
    FullyLabelled,
    Ready,
    Available,
    AvailableReplica,
    PreservedFailure,
    AutoPreserved,
    /// It proves that a machine controller serves the set's class.
    Served,
    /// It is available, or has been.
    Arrived,
    /// It has `do-not-disrupt`.
    Exempt,
    /// This and the next two are its `Availability` in a rollout.
    InService,
    Transitional,
    Braked,
}

/// All that one machine counts as.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct CountedAs([bool; Counted::COUNT]);

impl CountedAs {
    pub(super) fn by(mut test: impl FnMut(Counted) -> bool) -> Self {
        let mut all = Counted::iter();
        Self(std::array::from_fn(|_| all.next().is_some_and(&mut test)))
    }

    pub(crate) fn has(self, counted: Counted) -> bool {
        self.0.get(counted as usize) == Some(&true)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Tally([i32; Counted::COUNT]);

impl Tally {
    pub(crate) fn of(&self, counted: Counted) -> i32 {
        self.0.get(counted as usize).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, machine: CountedAs, by: i32) {
        for (count, _) in self.0.iter_mut().zip(machine.0).filter(|(_, has)| *has) {
            *count = count.saturating_add(by);
        }
    }
}
