//! The arithmetic of rollouts and scaling: how large each set of a deployment should be next.
//!
//! Two bounds hold throughout. No set grows while that would take the machines of all sets,
//! draining ones included, above the maximum. No set loses an available machine while that would
//! take the available ones below the minimum. The gate adds [`RolloutBounds`], which bind a rollout
//! and not a change of the replicas.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;

use crate::set_controller::roster::Availability::{
    self, Available, Braked, Transitional, Unavailable,
};
use crate::set_controller::strategy::{RolloutLimits, UpdateMethod};

/// The machines that a set keeps, in the order of deletion. They are drawn only as far as a
/// decision looks, which is seldom beyond the first.
#[derive(Clone)]
pub(super) struct Victims(Rc<RefCell<DrawnVictims>>);

type DrawnVictims = (Vec<Availability>, Box<dyn Iterator<Item = Availability>>);

impl Victims {
    pub(super) fn new(order: impl Iterator<Item = Availability> + 'static) -> Self {
        Self(Rc::new(RefCell::new((Vec::new(), Box::new(order)))))
    }

    fn get(&self, place: usize) -> Option<Availability> {
        let (drawn, rest) = &mut *self.0.borrow_mut();
        drawn.extend(rest.take((place + 1).saturating_sub(drawn.len())));
        drawn.get(place).copied()
    }
}

/// How far the gate lets a rollout go for now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RolloutBounds {
    /// The new set grows beyond this only for capacity that the pool lacks.
    pub(super) new_at_most: i64,
    /// The old sets together do not shrink below this.
    pub(super) old_at_least: i64,
}

impl RolloutBounds {
    pub(super) const NONE: Self = Self { new_at_most: i64::MAX, old_at_least: 0 };

    /// The largest size of the new set, beside old sets of this total size.
    fn largest_new(self, old: i64, limits: &RolloutLimits) -> i64 {
        self.new_at_most.max(limits.replicas - old)
    }
}

/// One set, reduced to the numbers that decide its next size.
#[derive(Clone)]
pub(super) struct SetCounts {
    pub(super) is_new: bool,
    /// The new set or, while there is none, the set that was new last.
    pub(super) is_latest: bool,
    /// A gated rollout to its template did not pass its soak, or saw a failure.
    pub(super) is_unproven: bool,
    pub(super) size: i64,
    /// How many machines it keeps at this size.
    pub(super) kept: i64,
    pub(super) victims: Victims,
    /// How many of those are available.
    pub(super) available: i64,
    /// How many of those are under the outage brake.
    pub(super) braked: i64,
    /// How many of those have `do-not-disrupt`. In an old set they come last.
    pub(super) exempt: i64,
    /// How many machines it has or is about to have, draining ones included.
    pub(super) footprint: i64,
    /// How many of its machines the autoscaler has marked. They are not in `kept`.
    pub(super) marked: i64,
    /// The deployment's replicas when the set was last scaled: the `desired-replicas` annotation.
    pub(super) sized_for: Option<i64>,
    /// The deployment's replicas plus surge at that time: the `max-replicas` annotation.
    pub(super) sized_for_max: i64,
}

impl SetCounts {
    /// Whether the set is not empty, and the deployment's replicas have changed since it was
    /// scaled.
    fn is_rescaled(&self, limits: &RolloutLimits) -> bool {
        self.size > 0 && self.sized_for.is_some_and(|earlier| earlier != limits.replicas)
    }

    /// What is deleted if the set shrinks from `size` by one. `None` if it lacks a machine anyway.
    fn next_victim(&self, size: i64) -> Option<Availability> {
        self.victims.get(usize::try_from(self.kept - size).ok()?)
    }
}

/// The next size of each set. The sets are given oldest first.
pub(super) fn next(
    sets: &[SetCounts],
    limits: &RolloutLimits,
    bounds: RolloutBounds,
    paused: bool,
) -> Vec<i64> {
    let mut sizing = Sizing::new(sets, limits, bounds);
    let new = sets.iter().position(|set| set.is_new);
    match new {
        _ if limits.replicas == 0 => return vec![0; sets.len()],
        _ if paused => sizing.scale_paused(new),
        _ if limits.method == UpdateMethod::Recreate => match sizing.may_empty_old_sets() {
            true => sizing.recreate(new),
            false => sizing.scale_paused(new),
        },
        Some(_) if sets.iter().any(|set| set.is_rescaled(limits)) => sizing.scale(new, false),
        Some(new) => sizing.roll(new),
        None => {}
    }
    sizing.sets.into_iter().map(|(_, size)| size).collect()
}

/// The `desired-replicas` to record on the sets, along with the sizes in `next`.
///
/// A paused deployment acts only on a change of its replicas. So a scale-up for which draining
/// machines leave no room must not be recorded as done.
pub(super) fn replicas_reached(
    sets: &[SetCounts],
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

/// The replicas that the sets were last scaled for. If only some were written, the lowest.
fn replicas_before(sets: &[SetCounts]) -> Option<i64> {
    let is_empty = sets.iter().all(|set| set.size == 0);
    let current = sets.iter().filter(|set| set.size > 0 || (is_empty && set.is_latest));
    current.filter_map(|set| set.sized_for).min()
}

/// The size at which a new set is created beside these old ones.
pub(super) fn initial(old: &[SetCounts], limits: &RolloutLimits, bounds: RolloutBounds) -> i64 {
    let footprint = old.iter().map(|set| set.footprint).sum::<i64>();
    let largest = bounds.largest_new(old.iter().map(|set| set.size).sum(), limits);
    match limits.method {
        UpdateMethod::InPlaceManual => 0,
        UpdateMethod::Recreate if footprint > 0 => 0,
        _ => (limits.maximum() - footprint).min(limits.replicas).min(largest).max(0),
    }
}

/// How many available machines there are above the minimum.
pub(super) fn above_minimum<'a>(
    sets: impl IntoIterator<Item = &'a SetCounts>,
    limits: &RolloutLimits,
) -> i64 {
    sets.into_iter().map(|set| set.available).sum::<i64>() - limits.minimum()
}

/// How many machines the old sets could lose, were all of them healthy.
pub(super) fn scale_down_budget(sets: &[SetCounts], limits: &RolloutLimits) -> i64 {
    let counted = sets.iter().map(|set| if set.is_new { set.available } else { set.size });
    counted.sum::<i64>() - limits.minimum()
}

/// Whether a victim may go, given how many machines are available above the minimum.
type DeleteRule = fn(Option<Availability>, i64) -> bool;

fn keeps_minimum(victim: Option<Availability>, spare: i64) -> bool {
    victim != Some(Available) || spare > 0
}

/// Works out the next sizes step by step.
struct Sizing<'a> {
    set_counts: &'a [SetCounts],
    limits: &'a RolloutLimits,
    bounds: RolloutBounds,
    /// Each set with its size so far.
    sets: Vec<(&'a SetCounts, i64)>,
    /// How many machines are available above the minimum.
    spare: i64,
}

impl<'a> Sizing<'a> {
    fn new(set_counts: &'a [SetCounts], limits: &'a RolloutLimits, bounds: RolloutBounds) -> Self {
        let sets = set_counts.iter().map(|set| (set, set.size)).collect();
        Self { set_counts, limits, bounds, sets, spare: above_minimum(set_counts, limits) }
    }

    fn size(&self, index: usize) -> i64 {
        self.sets.get(index).map_or(0, |(_, size)| *size)
    }

    fn total(&self) -> i64 {
        self.sets.iter().map(|(_, size)| size).sum()
    }

    fn old_total(&self) -> i64 {
        self.sets.iter().filter(|(set, _)| !set.is_new).map(|(_, size)| size).sum()
    }

    fn old_exempt(&self) -> i64 {
        self.set_counts.iter().filter(|set| !set.is_new).map(|set| set.exempt).sum()
    }

    /// Exempt old machines stay, so the new set keeps only the other replicas.
    fn make_room_for_exempt(&mut self, new: usize) {
        let own_exempt = self.set_counts.get(new).map_or(0, |set| set.exempt);
        let most = (self.limits.replicas - self.old_exempt()).max(own_exempt);
        self.shrink(new, self.size(new) - most, keeps_minimum);
    }

    /// Whether every old machine may go at once.
    fn may_empty_old_sets(&self) -> bool {
        let mut old = self.set_counts.iter().filter(|set| !set.is_new);
        self.old_total() == 0
            || (self.bounds.old_at_least == 0 && old.all(|set| set.exempt == 0 && set.braked == 0))
    }

    /// Like [`Self::shrink`], for an old set in a rollout. An exempt machine stays, and one under the
    /// outage brake goes only for a successor that has joined.
    fn roll_off(&mut self, index: usize, limit: i64, may_delete: DeleteRule) -> i64 {
        let Some(set) = self.set_counts.get(index) else { return 0 };
        let joined: i64 =
            self.set_counts.iter().filter(|it| it.is_new).map(|set| set.available).sum();
        let mut removed = 0;
        while removed < limit
            && self.size(index) > set.exempt
            && self.old_total() > self.bounds.old_at_least
            && (set.next_victim(self.size(index)) != Some(Braked)
                || self.old_total() + joined > self.limits.replicas)
            && self.shrink(index, 1, may_delete) == 1
        {
            removed += 1;
        }
        removed
    }

    fn indexes(&self, test: impl Fn(&SetCounts) -> bool) -> Vec<usize> {
        self.set_counts.iter().enumerate().filter(|(_, set)| test(set)).map(|(i, _)| i).collect()
    }

    /// Shrinks a set one machine at a time, by at most `limit`, and returns by how many.
    fn shrink(&mut self, index: usize, limit: i64, may_delete: DeleteRule) -> i64 {
        let Some((set, size)) = self.sets.get_mut(index) else { return 0 };
        let mut removed = 0;
        while removed < limit && *size > 0 && may_delete(set.next_victim(*size), self.spare) {
            self.spare -= i64::from(set.next_victim(*size) == Some(Available));
            *size -= 1;
            removed += 1;
        }
        removed
    }

    fn cap_at_replicas(&mut self, index: usize) {
        self.shrink(index, self.size(index) - self.limits.replicas, |_, _| true);
    }

    /// Brings a set towards the deployment's replicas, by at most `limit` new machines.
    fn grow(&mut self, index: usize, limit: i64) {
        self.cap_at_replicas(index);
        let footprint = self.set_counts.iter().map(|set| set.footprint).sum::<i64>();
        let others = self.total() - self.size(index);
        let Some((set, size)) = self.sets.get_mut(index) else { return };
        let alone = footprint == set.footprint;
        let mut room = match self.limits.method {
            UpdateMethod::Recreate if alone => i64::MAX,
            UpdateMethod::Recreate => 0,
            UpdateMethod::InPlaceManual => self.limits.replicas - others - *size,
            UpdateMethod::Rolling | UpdateMethod::InPlaceAuto => self.limits.maximum() - footprint,
        };
        // With no other set active, added replicas are plain scaling, which waits for no drain.
        if alone {
            room = room.max(self.limits.replicas.saturating_sub(set.sized_for.unwrap_or(*size)));
        }
        *size += room.min(limit).min(self.limits.replicas - *size).max(0);
    }

    fn grow_within_bounds(&mut self, new: usize, limit: i64) {
        let largest = self.bounds.largest_new(self.old_total(), self.limits);
        self.grow(new, limit.min(largest - self.size(new)));
    }

    fn recreate(&mut self, new: Option<usize>) {
        self.sets.iter_mut().filter(|(set, _)| !set.is_new).for_each(|(_, size)| *size = 0);
        new.into_iter().for_each(|new| self.grow(new, i64::MAX));
    }

    /// One step of a rollout: grows the new set or, if there is no room, shrinks the old ones.
    /// Unavailable machines go first, then those of unproven sets, then the oldest sets' machines.
    fn roll(&mut self, new: usize) {
        let before = self.size(new);
        self.grow_within_bounds(new, i64::MAX);
        // In place, old machines are deleted only when the new set has no room left for them.
        let moving = self.limits.method.is_in_place() && before < self.limits.replicas;
        if self.size(new) != before || moving {
            return;
        }
        if self.set_counts.get(new).is_some_and(|set| set.exempt == 0) {
            self.make_room_for_exempt(new);
        }
        if self.size(new) != before {
            return;
        }
        let mut budget = scale_down_budget(self.set_counts, self.limits);
        let old = [true, false].map(|it| self.indexes(|set| !set.is_new && set.is_unproven == it));
        let old = old.concat();
        let is_unavailable = |victim, _| matches!(victim, None | Some(Unavailable | Braked));
        for &index in &old {
            budget -= self.roll_off(index, budget, is_unavailable);
        }
        for &index in &old {
            budget -= self.roll_off(index, budget, |victim, spare| match victim {
                Some(Available) => spare > 0,
                Some(Transitional) => spare >= 0,
                Some(Unavailable | Braked) | None => true,
            });
        }
    }

    /// A pause freezes every size until the replicas change, and a scale-down then grows no set.
    fn scale_paused(&mut self, new: Option<usize>) {
        let (before, replicas) = (replicas_before(self.set_counts), self.limits.replicas);
        if self.total() == 0 {
            if before != Some(replicas) {
                self.scale(new, true);
            }
        } else if self.set_counts.iter().any(|set| set.is_rescaled(self.limits)) {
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
        let is_saturated = |set: &SetCounts| {
            set.is_new
                && [Some(set.size), Some(set.available), set.sized_for] == [Some(replicas); 3]
        };
        match active[..] {
            [] => {
                let latest = self.set_counts.iter().position(|set| set.is_latest);
                latest.into_iter().for_each(|index| self.grow(index, i64::MAX));
            }
            // An old set that is being updated in place creates no machines.
            [only] if self.limits.method.is_in_place() && !paused && new != Some(only) => {
                self.cap_at_replicas(only)
            }
            [only] => self.grow(only, i64::MAX),
            _ if !paused
                && self.set_counts.iter().any(is_saturated)
                && self.may_empty_old_sets() =>
            {
                self.recreate(None)
            }
            _ => self.scale_active_sets(&active, new.filter(|new| active.contains(new))),
        }
    }

    /// Scales in the middle of a rollout. Only the new set grows. Sets shrink first by their marked
    /// machines, and then in proportion (`Rolling`) or old before new (in place).
    fn scale_active_sets(&mut self, active: &[usize], new: Option<usize>) {
        let (replicas, maximum) = (self.limits.replicas, self.limits.maximum());
        for (index, set) in self.set_counts.iter().enumerate() {
            let limit = set.marked.min(self.total() - replicas);
            self.shrink(index, limit, |victim, _| victim.is_none());
        }
        new.into_iter().for_each(|new| self.cap_at_replicas(new));
        new.into_iter().for_each(|new| self.make_room_for_exempt(new));
        // Exempt machines go only if they alone are too many, and then get no surge.
        let too_many_exempt = self.set_counts.iter().map(|set| set.exempt).sum::<i64>() > replicas;
        let mut excess = self.total() - if too_many_exempt { replicas } else { maximum };
        if excess <= 0 {
            return new.into_iter().for_each(|new| self.grow_within_bounds(new, -excess));
        }

        let counts = |index: &usize| self.set_counts.get(*index).map(|set| (*index, set));
        let mut order: Vec<_> = active.iter().filter_map(counts).collect();
        if self.limits.method == UpdateMethod::Rolling {
            order.sort_by_key(|(_, set)| Reverse(set.size));
            for &(index, set) in order.iter().filter(|(_, set)| set.sized_for_max > 0) {
                let doubled =
                    set.size.saturating_mul(maximum).saturating_mul(2) / set.sized_for_max;
                let share = (doubled.saturating_add(1) / 2).max(set.exempt);
                excess -= self.shrink(index, excess.min(self.size(index) - share), keeps_minimum);
            }
        } else {
            order.sort_by_key(|(_, set)| set.is_new);
        }
        for &(index, set) in &order {
            excess -= self.shrink(index, excess.min(self.size(index) - set.exempt), keeps_minimum);
        }
        for (index, _) in order.into_iter().filter(|_| too_many_exempt) {
            excess -= self.shrink(index, excess, keeps_minimum);
        }
    }
}
