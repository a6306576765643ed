//! Watches. Each delivers in order, with a lag of its own, and may have to list again.

use std::collections::VecDeque;

use mcm_core::{Kind, Scope, Side, WatchEvent};

use super::process::{LiveProcess, Pid};
use super::{Simulation, Task};
use crate::clock::{MINUTE, Millis, TaskId};
use crate::coverage::Feature;
use crate::history::ProgramId;

#[derive(Default)]
pub(super) struct WatchStream {
    /// False until the initial list has been served.
    listed: bool,
    backlog: VecDeque<(u64, WatchEvent)>,
    /// The revision up to which the watch has delivered. Valid while it has a backlog.
    position: u64,
    pub(super) delivery: Option<TaskId>,
    silence: Option<Silence>,
}

/// After a restore, a watch resumes from a version that lies in the future.
#[derive(Clone, Copy)]
struct Silence {
    /// The revision up to which the watch had delivered before the restore.
    since: u64,
    /// The watch reports only the changes after this resource version.
    resumed_from: u64,
}

impl WatchStream {
    pub(super) fn behind_at(&self) -> Option<u64> {
        self.silence.map(|silence| silence.since).or(self.has_backlog().then_some(self.position))
    }

    fn has_backlog(&self) -> bool {
        !self.listed || !self.backlog.is_empty()
    }
}

impl Simulation<'_> {
    pub(super) fn list_and_watch(&mut self, pid: Pid, scope: Scope) {
        let (revision, delay) = (self.store.revision, self.latency());
        let Some(running) = self.processes[pid.program as usize].running_as(pid) else { return };
        running.engine.observe(&scope, WatchEvent::Listing);
        let old = running.watches.remove(&scope);
        self.queue.cancel(old.as_ref().and_then(|old| old.delivery));
        let task = Task::Deliver(pid, scope.clone());
        let watch = WatchStream {
            position: old.and_then(|old| old.behind_at()).unwrap_or(revision),
            delivery: Some(self.queue.add(self.clock.elapsed + delay, task)),
            ..WatchStream::default()
        };
        running.watches.insert(scope, watch);
    }

    /// Restarts the program's watches of these kinds. Their undelivered events are lost.
    pub(super) fn relist(&mut self, program: ProgramId, is_cut: impl Fn(Kind) -> bool) {
        let process = &self.processes[program as usize];
        let pid = process.pid(program);
        let scopes = process.running.iter().flat_map(|running| running.watches.keys());
        for scope in scopes.filter(|scope| is_cut(scope.kind())).cloned().collect::<Vec<_>>() {
            self.count(Feature::Relist);
            self.list_and_watch(pid, scope);
        }
    }

    /// Call this just before a restore. The runtime lists again within a minute of the downtime.
    pub(super) fn silence_watches(&mut self, side: Side, downtime: Millis) {
        let (revision, resumed_from) = (self.store.revision, self.store.resource_version(side));
        for (process, program) in self.processes.iter_mut().zip(ProgramId::ALL) {
            let pid = process.pid(program);
            let Some(LiveProcess { engine, watches, .. }) = &mut process.running else { continue };
            for (scope, watch) in watches.iter_mut().filter(|(s, _)| s.kind().side() == side) {
                let since = watch.behind_at().unwrap_or(revision);
                let mut lost = watch.backlog.drain(..);
                if !watch.listed || lost.any(|(_, e)| matches!(e, WatchEvent::Listed { .. })) {
                    // The list fails with its server, and is requested again.
                    engine.observe(scope, WatchEvent::Listing);
                    watch.listed = false;
                    continue;
                }
                watch.silence = Some(Silence { since, resumed_from });
                let at = self.clock.elapsed + downtime + self.random.within(0..=MINUTE);
                self.queue.add(at, Task::EndSilence(pid, scope.clone()));
            }
        }
    }

    pub(super) fn end_silence(&mut self, pid: Pid, scope: Scope) {
        let watch = self.running(pid).and_then(|running| running.watches.get(&scope));
        if watch.is_some_and(|watch| watch.silence.is_some()) {
            self.count(Feature::SilentWatch);
            self.list_and_watch(pid, scope);
        }
    }

    pub(super) fn dispatch_events(&mut self) {
        for (kind, revision, event) in self.store.pending_events.drain(..) {
            let (WatchEvent::Applied(object) | WatchEvent::Deleted(object)) = &event else {
                continue;
            };
            for (process, program) in self.processes.iter_mut().zip(ProgramId::ALL) {
                let pid = process.pid(program);
                let running = process.running.as_mut();
                let running =
                    running.filter(|r| !r.has_wrong_target || kind.side() != Side::Target);
                for (scope, watch) in running.into_iter().flat_map(|r| &mut r.watches) {
                    if scope.kind() != kind || !watch.listed || !scope.covers(object) {
                        continue;
                    }
                    let version = || object.metadata().resource_version.as_ref()?.parse().ok();
                    if watch.silence.is_some_and(|s| version() <= Some(s.resumed_from)) {
                        continue;
                    }
                    if watch.backlog.is_empty() {
                        watch.position = revision - 1;
                    }
                    watch.backlog.push_back((revision, event.clone()));
                    watch.delivery.get_or_insert_with(|| {
                        let at = self.clock.elapsed + self.random.within(1..=150);
                        self.queue.add(at, Task::Deliver(pid, scope.clone()))
                    });
                }
            }
        }
    }

    pub(super) fn deliver(&mut self, pid: Pid, scope: Scope) {
        let (now, delay) = (self.clock.elapsed, self.latency());
        let held_until = self.faults.watch_held_until(pid.program, scope.kind());
        let Some(running) = self.processes[pid.program as usize].running_as(pid) else { return };
        let Some(watch) = running.watches.get_mut(&scope) else { return };
        let mut keys = Vec::new();
        if now < held_until {
            self.coverage.count(Feature::WatchHeld);
        } else if watch.listed {
            // Now and then a plan gets in between two events.
            let all = watch.backlog.len();
            let count = if self.random.percent(80) { all } else { self.random.below(all + 1) };
            for (revision, event) in watch.backlog.drain(..count) {
                watch.position = revision;
                keys.extend(running.engine.observe(&scope, event));
            }
        } else {
            let side = scope.kind().side();
            let is_wrong_target = running.has_wrong_target && side == Side::Target;
            let store = if is_wrong_target { &self.wrong_target } else { &self.store };
            let (objects, version) = (store.list(&scope), store.resource_version(side));
            let list = WatchEvent::Listed { objects, version: version.to_string() };
            watch.backlog.push_back((self.store.revision, list));
            watch.listed = true;
        }
        let next = held_until.max(now) + delay;
        watch.delivery =
            watch.has_backlog().then(|| self.queue.add(next, Task::Deliver(pid, scope)));
        self.enqueue(pid, keys);
    }
}
