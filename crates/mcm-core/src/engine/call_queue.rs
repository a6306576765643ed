//! Bounds how many driver calls run at once, and paces those that the cloud throttles.
//!
//! A reconcile asks for a turn *before* it builds a call that changes something, so that the call's
//! permit, token and timeout are as fresh as if it had not waited. A call that is planned without a
//! turn, as reads are, is kept here until its turn comes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use mcm_provider::DriverError;

use super::Key;
use super::call_pace::CallPace;
use crate::plan::{Call, CallLane, LaneKind, Plan, PlannedCall, is_throttling};

const KINDS: usize = 3;

#[derive(Default)]
pub(super) struct CallQueue {
    /// Zero means no limit.
    limit: usize,
    lanes: BTreeMap<CallLane, LaneState>,
    waiting: BTreeMap<Key, WaitingKey>,
    /// The turns whose key is still preparing its call.
    granted: BTreeMap<Key, CallTurn>,
    /// The turns whose call is under way.
    running: BTreeMap<Key, Vec<CallTurn>>,
    /// The calls that were planned without a turn.
    deferred: BTreeMap<Key, PlannedCall>,
    /// How many turns each kind of lane has, granted or running.
    in_use: [usize; KINDS],
    latest_ticket: u64,
    latest_turn: u64,
    woken: BTreeSet<Key>,
}

#[derive(Default)]
struct LaneState {
    line: BTreeMap<LineTicket, Key>,
    pace: Option<CallPace>,
    /// The ticket at the head of the line, and the time for which its key has been told to requeue.
    timer: Option<(LineTicket, Timestamp)>,
}

/// Orders a line: the urgent keys first, and then by arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LineTicket {
    can_wait: bool,
    number: u64,
}

struct WaitingKey {
    lane: CallLane,
    ticket: LineTicket,
}

struct CallTurn {
    lane: CallLane,
    number: u64,
}

impl LaneState {
    fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.pace.as_ref()?.closed_until(now)
    }
}

impl CallQueue {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Whether the key has a turn in the lane, or would get one at once.
    pub(super) fn has_turn(&self, key: &Key, lane: &CallLane, now: Timestamp) -> bool {
        let is_open = |it: &LaneState| it.line.is_empty() && it.closed_until(now).is_none();
        self.granted.get(key).is_some_and(|turn| turn.lane == *lane)
            || (self.has_room(lane.kind) && self.lanes.get(lane).is_none_or(is_open))
    }

    pub(super) fn has_deferred(&self, key: &Key) -> bool {
        self.deferred.contains_key(key)
    }

    /// The lane's pace, if the cloud has throttled one of its calls lately.
    pub(super) fn throttling(&self, lane: &CallLane, now: Timestamp) -> Option<&CallPace> {
        self.lanes.get(lane)?.pace.as_ref().filter(|pace| pace.is_recently_throttled(now))
    }

    /// Gives out the turns that are due, before the key is planned.
    pub(super) fn begin_plan(&mut self, key: &Key, now: Timestamp) {
        self.give_turns(now);
        self.woken.remove(key);
    }

    /// Leaves in the plan the call that may start now, if any, and queues the key if it must wait.
    /// While the key `is_busy` with requests it keeps its turn or its place in line.
    pub(super) fn admit(&mut self, key: &Key, plan: &mut Plan, is_busy: bool, now: Timestamp) {
        let call = plan.call.take().or(self.deferred.remove(key));
        let asked = plan.turn.take();
        let lane = match &call {
            None => asked,
            Some(planned) => asked
                .filter(|lane| self.has_turn(key, lane, now))
                .or_else(|| self.granted.get(key).map(|turn| turn.lane.clone()))
                .or_else(|| Some(CallLane::of(&planned.call))),
        };
        match lane {
            Some(lane) if !self.has_turn(key, &lane, now) => {
                self.deferred.extend(call.map(|call| (key.clone(), call)));
                self.wait_in(key, lane, !plan.is_turn_urgent);
            }
            Some(lane) if call.is_some() || is_busy => {
                self.grant(key, lane, now);
                if call.is_some() {
                    self.running.entry(key.clone()).or_default().extend(self.granted.remove(key));
                }
                plan.call = call;
            }
            _ if is_busy => {}
            _ => self.leave(key),
        }
        self.give_turns(now);
        if let Some(waiting) = self.waiting.get(key) {
            self.woken.remove(key);
            let timer = self.lanes.get(&waiting.lane).and_then(|lane| lane.timer);
            if let Some((_, at)) = timer.filter(|(head, _)| *head == waiting.ticket) {
                plan.requeue_at(at);
            }
        }
    }

    /// Drops the key's deferred call, and returns whether it had one.
    pub(super) fn cancel_deferred(&mut self, key: &Key) -> bool {
        self.deferred.remove(key).is_some()
    }

    /// Ends the turn of a call that was answered, and adapts its lane's pace.
    pub(super) fn answered(
        &mut self,
        key: &Key,
        call: &Call,
        error: Option<&DriverError>,
        now: Timestamp,
    ) {
        let Some(turn) = self.take_running(key) else { return };
        if let Some(error) = error.filter(|error| is_throttling(error)) {
            let lane = self.lanes.entry(turn.lane.clone()).or_default();
            let pace = lane.pace.get_or_insert_with(|| CallPace::new(self.latest_turn, now));
            pace.throttled(turn.number, self.latest_turn, &error.message, now);
        } else if turn.lane.kind != LaneKind::Lookup && call.is_read() {
            // The read leads up to a change, which must not go to the back of the line.
            self.leave(key);
            self.granted.insert(key.clone(), turn);
            return;
        } else if let Some(lane) = self.lanes.get_mut(&turn.lane) {
            lane.pace.iter_mut().for_each(|pace| pace.accepted(now));
            lane.pace.take_if(|pace| pace.has_recovered());
        }
        self.release(&turn);
    }

    /// Ends the turn of a call that is not made.
    pub(super) fn withdrawn(&mut self, key: &Key, now: Timestamp) {
        if let Some(turn) = self.take_running(key) {
            self.release(&turn);
        }
        self.give_turns(now);
    }

    /// Ends the turn that the key has been given, if it has not used it.
    pub(super) fn give_back(&mut self, key: &Key, now: Timestamp) {
        if let Some(turn) = self.granted.remove(key) {
            self.release(&turn);
            self.give_turns(now);
        }
    }

    /// The keys that have been given a turn, or must set a timer for one.
    pub(super) fn take_woken(&mut self) -> Vec<Key> {
        Vec::from_iter(std::mem::take(&mut self.woken))
    }

    /// A tenth of the limit is reserved for each kind of lane, and they share the rest.
    fn has_room(&self, kind: LaneKind) -> bool {
        let reserved = if self.limit < KINDS { 0 } else { (self.limit / 10).max(1) };
        let shared: usize = self.in_use.iter().map(|count| count.saturating_sub(reserved)).sum();
        self.limit == 0
            || self.in_use[kind as usize] < reserved
            || shared < self.limit - KINDS * reserved
    }

    /// Serves first the kind of lane that has the fewest turns, and within it the lowest ticket.
    fn give_turns(&mut self, now: Timestamp) {
        loop {
            let open = self.lanes.iter().filter(|(lane, state)| {
                self.has_room(lane.kind) && state.closed_until(now).is_none()
            });
            let heads = open.filter_map(|(lane, state)| {
                let (ticket, key) = state.line.first_key_value()?;
                Some((self.in_use[lane.kind as usize], ticket, key, lane))
            });
            let Some((_, _, key, lane)) = heads.min() else { break };
            let (key, lane) = (key.clone(), lane.clone());
            self.grant(&key, lane, now);
            self.woken.insert(key);
        }
        self.lanes.retain(|_, state| {
            let head = state.line.first_key_value();
            let timer = head.map(|(ticket, _)| *ticket).zip(state.closed_until(now));
            if let Some((_, key)) = head.filter(|_| timer.is_some() && timer != state.timer) {
                self.woken.insert(key.clone());
            }
            state.timer = timer;
            head.is_some() || state.pace.as_ref().is_some_and(|it| it.is_recently_throttled(now))
        });
    }

    fn grant(&mut self, key: &Key, lane: CallLane, now: Timestamp) {
        if self.granted.get(key).is_some_and(|turn| turn.lane == lane) {
            return;
        }
        self.leave(key);
        if let Some(pace) = self.lanes.get_mut(&lane).and_then(|state| state.pace.as_mut()) {
            pace.started(now);
        }
        self.latest_turn += 1;
        self.in_use[lane.kind as usize] += 1;
        self.granted.insert(key.clone(), CallTurn { lane, number: self.latest_turn });
    }

    fn wait_in(&mut self, key: &Key, lane: CallLane, can_wait: bool) {
        let place = self.waiting.get(key).filter(|waiting| waiting.lane == lane);
        let number = match place.map(|waiting| waiting.ticket) {
            Some(ticket) if ticket.can_wait == can_wait => return,
            Some(ticket) => ticket.number,
            None => {
                self.latest_ticket += 1;
                self.latest_ticket
            }
        };
        self.leave(key);
        let ticket = LineTicket { can_wait, number };
        self.lanes.entry(lane.clone()).or_default().line.insert(ticket, key.clone());
        self.waiting.insert(key.clone(), WaitingKey { lane, ticket });
    }

    /// Gives up the key's place in line, or the turn that it has not used.
    fn leave(&mut self, key: &Key) {
        if let Some(WaitingKey { lane, ticket }) = self.waiting.remove(key)
            && let Some(state) = self.lanes.get_mut(&lane)
        {
            state.line.remove(&ticket);
        }
        if let Some(turn) = self.granted.remove(key) {
            self.release(&turn);
        }
    }

    fn take_running(&mut self, key: &Key) -> Option<CallTurn> {
        let turns = self.running.get_mut(key)?;
        let turn = turns.pop();
        if turns.is_empty() {
            self.running.remove(key);
        }
        turn
    }

    fn release(&mut self, turn: &CallTurn) {
        self.in_use[turn.lane.kind as usize] -= 1;
    }
}
