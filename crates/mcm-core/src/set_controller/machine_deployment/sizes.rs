//! The arithmetic of rollouts and scaling: how large each set of a deployment should be next.
//!
//! Two bounds hold throughout. No set grows while that would take the machines of all sets,
//! draining ones included, above the maximum. No set loses an available machine while that would
//! take the available ones below the minimum.

use std::cmp::Reverse;

use crate::set_controller::strategy::{RolloutLimits, UpdateMethod};

/// What the deployment loses with a machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Worth {
    Available,
    /// Not available, for no fault of its own: just restored, or being updated in place.
    Resting,
    Unavailable,
}

/// One set, as the arithmetic sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Standing {
    pub(super) is_new: bool,
    /// The new set or, while there is none, the set that was new last.
    pub(super) is_latest: bool,
    pub(super) size: i64,
    /// The machines that it keeps at this size, in the order in which it would give them up.
    pub(super) kept: Vec<Worth>,
    /// How many machines it has or is about to have, draining ones included.
    pub(super) footprint: i64,
    /// How many of its machines the autoscaler has chosen. They are not among those kept.
    pub(super) marked: i64,
    /// The deployment's replicas when the set was last sized.
    pub(super) sized_for: Option<i64>,
    /// The deployment's maximum at that time.
    pub(super) share_of: i64,
}

impl Standing {
    pub(super) fn available(&self) -> i64 {
        self.kept.iter().map(|worth| i64::from(*worth == Worth::Available)).sum()
    }

    /// Whether the deployment's replicas have changed since this set, which has some, was sized.
    fn is_rescaled(&self, limits: &RolloutLimits) -> bool {
        self.size > 0 && self.sized_for.is_some_and(|earlier| earlier != limits.replicas)
    }

    /// What goes if the set shrinks from `size` by one. `None` is a machine that it lacks.
    fn next_loss(&self, size: i64) -> Option<Worth> {
        self.kept.iter().rev().nth(usize::try_from(size - 1).ok()?).copied()
    }
}

/// The next size of each set. The sets are given oldest first.
pub(super) fn next(sets: &[Standing], limits: &RolloutLimits, paused: bool) -> Vec<i64> {
    let mut sizing = Sizing::new(sets, limits);
    let new = sets.iter().position(|set| set.is_new);
    match new {
        _ if limits.replicas == 0 => return vec![0; sets.len()],
        _ if paused => sizing.scale_paused(new),
        _ if limits.method == UpdateMethod::Recreate => sizing.recreate(new),
        Some(_) if sets.iter().any(|set| set.is_rescaled(limits)) => sizing.scale(new, false),
        Some(new) => sizing.roll(new),
        None => {}
    }
    sizing.sets.into_iter().map(|(_, size)| size).collect()
}

/// The replicas that the sets count as sized for, once they have the sizes in `next`.
///
/// A paused deployment acts only on a change of its replicas. So a scale-up for which draining
/// machines leave no room must not count as done.
pub(super) fn replicas_reached(
    sets: &[Standing],
    next: &[i64],
    limits: &RolloutLimits,
    paused: bool,
) -> i64 {
    let is_draining = sets.iter().any(|set| set.footprint - set.marked > set.size);
    match replicas_before(sets) {
        Some(before) if paused && is_draining => before.max(next.iter().sum()).min(limits.replicas),
        _ => limits.replicas,
    }
}

/// The replicas that the sets were last sized for. After a partial write, the lowest.
fn replicas_before(sets: &[Standing]) -> Option<i64> {
    let is_empty = sets.iter().all(|set| set.size == 0);
    let current = sets.iter().filter(|set| set.size > 0 || (is_empty && set.is_latest));
    current.filter_map(|set| set.sized_for).min()
}

/// The size at which a new set is created beside these old ones.
pub(super) fn initial(old: &[Standing], limits: &RolloutLimits) -> i64 {
    let room = limits.maximum() - old.iter().map(|set| set.footprint).sum::<i64>();
    if limits.method == UpdateMethod::InPlaceManual { 0 } else { room.min(limits.replicas).max(0) }
}

/// How many available machines there are above the minimum.
pub(super) fn spare(sets: &[Standing], limits: &RolloutLimits) -> i64 {
    sets.iter().map(Standing::available).sum::<i64>() - limits.minimum()
}

/// How many machines the old sets could lose, were all of them healthy.
pub(super) fn budget(sets: &[Standing], limits: &RolloutLimits) -> i64 {
    let credit = sets.iter().map(|set| if set.is_new { set.available() } else { set.size });
    credit.sum::<i64>() - limits.minimum()
}

struct Sizing<'a> {
    standings: &'a [Standing],
    limits: &'a RolloutLimits,
    /// Each set with its size so far.
    sets: Vec<(&'a Standing, i64)>,
    spare: i64,
}

impl<'a> Sizing<'a> {
    fn new(standings: &'a [Standing], limits: &'a RolloutLimits) -> Self {
        let sets = standings.iter().map(|set| (set, set.size)).collect();
        Self { standings, limits, sets, spare: spare(standings, limits) }
    }

    fn size(&self, index: usize) -> i64 {
        self.sets.get(index).map_or(0, |(_, size)| *size)
    }

    fn total(&self) -> i64 {
        self.sets.iter().map(|(_, size)| size).sum()
    }

    fn indexes(&self, test: impl Fn(&Standing) -> bool) -> Vec<usize> {
        self.standings.iter().enumerate().filter(|(_, set)| test(set)).map(|(i, _)| i).collect()
    }

    /// Shrinks a set one machine at a time, while `may_lose` agrees given the spare machines.
    fn shed(&mut self, index: usize, most: i64, may_lose: fn(Option<Worth>, i64) -> bool) -> i64 {
        let Some((set, size)) = self.sets.get_mut(index) else { return 0 };
        let mut lost = 0;
        while lost < most && *size > 0 && may_lose(set.next_loss(*size), self.spare) {
            self.spare -= i64::from(set.next_loss(*size) == Some(Worth::Available));
            *size -= 1;
            lost += 1;
        }
        lost
    }

    fn cap(&mut self, index: usize) {
        self.shed(index, self.size(index) - self.limits.replicas, |_, _| true);
    }

    /// Brings a set towards the deployment's replicas, by at most `most` new machines.
    fn fill(&mut self, index: usize, most: i64) {
        self.cap(index);
        let footprint = self.standings.iter().map(|set| set.footprint).sum::<i64>();
        let others = self.total() - self.size(index);
        let Some((set, size)) = self.sets.get_mut(index) else { return };
        let alone = footprint == set.footprint;
        let mut room = match self.limits.method {
            UpdateMethod::Recreate if alone => i64::MAX,
            UpdateMethod::Recreate => 0,
            UpdateMethod::InPlaceManual => self.limits.replicas - others - *size,
            UpdateMethod::Rolling | UpdateMethod::InPlaceAuto => self.limits.maximum() - footprint,
        };
        // With no other set in play, added replicas are plain scaling, which waits for no drain.
        if alone {
            room = room.max(self.limits.replicas.saturating_sub(set.sized_for.unwrap_or(*size)));
        }
        *size += room.min(most).min(self.limits.replicas - *size).max(0);
    }

    fn recreate(&mut self, new: Option<usize>) {
        self.sets.iter_mut().filter(|(set, _)| !set.is_new).for_each(|(_, size)| *size = 0);
        new.into_iter().for_each(|new| self.fill(new, i64::MAX));
    }

    fn roll(&mut self, new: usize) {
        let before = self.size(new);
        self.fill(new, i64::MAX);
        // In place, old machines are deleted only when the new set has no room left for them.
        let moving = self.limits.method.is_in_place() && before < self.limits.replicas;
        if self.size(new) != before || moving {
            return;
        }
        let mut budget = budget(self.standings, self.limits);
        let old = self.indexes(|set| !set.is_new);
        for &index in &old {
            budget -=
                self.shed(index, budget, |loss, _| matches!(loss, None | Some(Worth::Unavailable)));
        }
        for &index in &old {
            budget -= self.shed(index, budget, |loss, spare| match loss {
                Some(Worth::Available) => spare > 0,
                Some(Worth::Resting) => spare >= 0,
                Some(Worth::Unavailable) | None => true,
            });
        }
    }

    /// A pause holds every size until the replicas change, and fewer replicas add no machine.
    fn scale_paused(&mut self, new: Option<usize>) {
        let (before, replicas) = (replicas_before(self.standings), self.limits.replicas);
        if self.total() == 0 {
            if before != Some(replicas) {
                self.scale(new, true);
            }
        } else if self.standings.iter().any(|set| set.is_rescaled(self.limits)) {
            self.scale(new, true);
            if before >= Some(replicas) {
                self.sets.iter_mut().for_each(|(set, size)| *size = set.size.min(*size));
            }
        }
    }

    /// Follows a change of the replicas without advancing a rollout.
    fn scale(&mut self, new: Option<usize>, paused: bool) {
        let replicas = self.limits.replicas;
        let active = self.indexes(|set| set.size > 0);
        let is_done = |set: &Standing| {
            set.is_new
                && [Some(set.size), Some(set.available()), set.sized_for] == [Some(replicas); 3]
        };
        match active[..] {
            [] => {
                let latest = self.standings.iter().position(|set| set.is_latest);
                latest.into_iter().for_each(|index| self.fill(index, i64::MAX));
            }
            // An old set that is being updated in place makes no machines.
            [only] if self.limits.method.is_in_place() && !paused && new != Some(only) => {
                self.cap(only)
            }
            [only] => self.fill(only, i64::MAX),
            _ if !paused && self.standings.iter().any(is_done) => self.recreate(None),
            _ => self.scale_several(&active, new.filter(|new| active.contains(new))),
        }
    }

    fn scale_several(&mut self, active: &[usize], new: Option<usize>) {
        let (replicas, maximum) = (self.limits.replicas, self.limits.maximum());
        for (index, set) in self.standings.iter().enumerate() {
            self.shed(index, set.marked.min(self.total() - replicas), |loss, _| loss.is_none());
        }
        new.into_iter().for_each(|new| self.cap(new));
        let mut excess = self.total() - maximum;
        if excess <= 0 {
            return new.into_iter().for_each(|new| self.fill(new, -excess));
        }

        let keeps_minimum = |loss, spare| loss != Some(Worth::Available) || spare > 0;
        let standing = |index: &usize| self.standings.get(*index).map(|set| (*index, set));
        let mut order: Vec<_> = active.iter().filter_map(standing).collect();
        if self.limits.method == UpdateMethod::Rolling {
            order.sort_by_key(|(_, set)| Reverse(set.size));
            for &(index, set) in order.iter().filter(|(_, set)| set.share_of > 0) {
                let doubled = set.size.saturating_mul(maximum).saturating_mul(2) / set.share_of;
                let share = doubled.saturating_add(1) / 2;
                excess -= self.shed(index, excess.min(self.size(index) - share), keeps_minimum);
            }
        } else {
            order.sort_by_key(|(_, set)| set.is_new);
        }
        for (index, _) in order {
            excess -= self.shed(index, excess, keeps_minimum);
        }
    }
}
