//! A controller process: its engine and its work queue, run as `mcm-k8s` runs them.

use std::collections::BTreeMap;

use mcm_core::{Engine, Key, Notice, Scope};

use super::watches::WatchStream;
use super::{Checked, Simulation, Task};
use crate::clock::{Millis, SECOND, TaskId};
use crate::coverage::Feature;
use crate::history::{NAMESPACE, ProgramId};
use crate::oracle::{Decision, Invariant, reasons};

const SHORTEST_TIMER: Millis = 10;

/// Identifies one run of a program. Tasks for an earlier run are dropped.
#[derive(Clone, Copy)]
pub(super) struct Pid {
    pub(super) program: ProgramId,
    number: u32,
}

#[derive(Default)]
pub(super) struct ProcessSlot {
    number: u32,
    pub(super) running: Option<LiveProcess>,
    /// The process is killed after this many more writes.
    pub(super) crash_countdown: Option<u32>,
}

pub(super) struct LiveProcess {
    pub(super) engine: Engine,
    pub(super) watches: BTreeMap<Scope, WatchStream>,
    workers: BTreeMap<Key, Worker>,
    pub(super) has_wrong_target: bool,
    pub(super) calls_under_way: usize,
    /// When the process started, on the apparent clock.
    started: Millis,
}

#[derive(Default)]
struct Worker {
    /// The key is queued or has requests in flight, so enqueueing it again does nothing.
    busy: bool,
    open_steps: usize,
    timer: Option<TaskId>,
    /// The revision at which an unbroken run of plans with live reads began.
    reading_since: Option<u64>,
    /// The last plan read nothing, and wrote the marks for deletions that are yet to come.
    has_only_marked: bool,
}

impl ProcessSlot {
    pub(super) fn pid(&self, program: ProgramId) -> Pid {
        Pid { program, number: self.number }
    }

    pub(super) fn running_as(&mut self, pid: Pid) -> Option<&mut LiveProcess> {
        self.running.as_mut().filter(|_| self.number == pid.number)
    }
}

impl Simulation<'_> {
    pub(super) fn running(&mut self, pid: Pid) -> Option<&mut LiveProcess> {
        self.processes[pid.program as usize].running_as(pid)
    }

    pub(super) fn start(&mut self, program: ProgramId) {
        let wait = self.faults.stopped_until[program as usize] - self.clock.elapsed;
        if wait > 0 {
            self.after(wait, Task::Start(program));
            return;
        }
        self.log(format_args!("{program:?} starts"));
        let has_wrong_target =
            program == ProgramId::Machines && self.clock.elapsed < self.faults.wrong_target_until;
        self.count_if(has_wrong_target, Feature::WrongTarget);
        let engine = match program {
            ProgramId::Machines => Engine::for_machines(NAMESPACE, self.setup.machine_settings()),
            ProgramId::Sets => Engine::for_sets(NAMESPACE, self.setup.set_settings()),
        };
        let scopes = engine.watches();
        let process = &mut self.processes[program as usize];
        process.running = Some(LiveProcess {
            engine,
            watches: BTreeMap::new(),
            workers: BTreeMap::new(),
            has_wrong_target,
            calls_under_way: 0,
            started: self.clock.apparent(),
        });
        let pid = process.pid(program);
        scopes.into_iter().for_each(|scope| self.list_and_watch(pid, scope));
    }

    /// The successor waits for the lease, so it overlaps with no API request of this one.
    pub(super) fn kill(&mut self, program: ProgramId) {
        let process = &mut self.processes[program as usize];
        process.crash_countdown = None;
        if process.running.take().is_some() {
            process.number += 1;
            self.log(format_args!("{program:?} is killed"));
            if program == ProgramId::Machines {
                self.oracle.records.forgive();
            }
            let longest = self.random.one_of(&[10 * SECOND, 90 * SECOND]);
            let downtime = self.random.within(4 * SECOND..=longest);
            self.after(downtime, Task::Start(program));
        }
    }

    pub(super) fn stop_for(&mut self, program: ProgramId, span: Millis) {
        let until = self.register_fault(span);
        let stopped_until = &mut self.faults.stopped_until[program as usize];
        *stopped_until = until.max(*stopped_until);
        self.kill(program);
    }

    /// Counts a write that has taken effect, and kills the process if its countdown ends.
    pub(super) fn count_down_to_crash(&mut self, program: ProgramId) {
        let crash_countdown = &mut self.processes[program as usize].crash_countdown;
        *crash_countdown = crash_countdown.map(|writes| writes.saturating_sub(1));
        if *crash_countdown == Some(0) {
            self.count(Feature::Crash);
            self.kill(program);
        }
    }

    pub(super) fn enqueue(&mut self, pid: Pid, keys: impl IntoIterator<Item = Key>) {
        let Some(running) = self.processes[pid.program as usize].running_as(pid) else { return };
        for key in keys {
            let busy = &mut running.workers.entry(key.clone()).or_default().busy;
            if !std::mem::replace(busy, true) {
                let at = self.clock.elapsed + self.random.within(0..=20);
                self.queue.add(at, Task::Plan(pid, key));
            }
        }
    }

    pub(super) fn plan(&mut self, pid: Pid, key: Key) -> Checked {
        let Some(running) = self.processes[pid.program as usize].running_as(pid) else {
            return Ok(());
        };
        let Some(worker) = running.workers.get_mut(&key) else { return Ok(()) };
        let mut entropy = [0; 32];
        entropy[..8].copy_from_slice(&self.random.next().to_le_bytes());
        let now = self.clock.timestamp();
        let plan = running.engine.plan(&key, now, &entropy);
        let woken = running.engine.take_woken();
        if let Some(set) = running.engine.find_miscounted_set(now) {
            return Err(Invariant::Recount.broken(format!("set {set} is miscounted after {key}")));
        }
        running.calls_under_way += usize::from(plan.call.is_some());

        let confirmable = worker.reading_since.unwrap_or(self.store.revision);
        let reads = plan.gathers_evidence();
        // One plan of marks may come between the reads and the deletions that rest on them.
        worker.has_only_marked = !reads
            && !worker.has_only_marked
            && plan.steps.iter().any(|step| reasons::is_mark(step.request()))
            && plan.steps.iter().all(|step| step.disruption().is_none());
        let carried = worker.reading_since.filter(|_| worker.has_only_marked);
        worker.reading_since = if reads { Some(confirmable) } else { carried };
        let delivered = running.watches.values().filter_map(WatchStream::behind_at);
        let watched = delivered.fold(confirmable, u64::min);
        let decision = Decision {
            now: self.clock.wall(),
            elapsed: self.clock.elapsed,
            watching_for: self.clock.apparent()
                - running.started.max(self.faults.api_regained(self.clock.elapsed)),
            has_wrong_target: running.has_wrong_target,
            confirmable,
            watched,
        };

        worker.open_steps = plan.steps.len();
        worker.busy = !plan.steps.is_empty();
        self.queue.cancel(worker.timer.take());
        if let Some(requeue) = plan.requeue.filter(|_| !worker.busy) {
            let delay = (requeue.as_millisecond() + 1 - self.clock.wall()).max(SHORTEST_TIMER);
            let timer = Task::Timer(pid, key.clone());
            worker.timer = Some(self.queue.add(self.clock.elapsed + delay, timer));
        }
        for scope in plan.stop_watches.iter().filter(|scope| !plan.start_watches.contains(scope)) {
            self.queue.cancel(running.watches.remove(scope).and_then(|watch| watch.delivery));
        }

        self.count(Feature::Plan);
        self.report(&plan.notices);
        plan.start_watches.into_iter().for_each(|scope| self.list_and_watch(pid, scope));
        plan.steps.into_iter().for_each(|step| self.send(pid, key.clone(), step, decision));
        if let Some(call) = plan.call {
            self.start_call(pid, key, call, decision);
        }
        let has_turn = woken.iter().any(|key| key.queue != mcm_core::Queue::History);
        self.count_if(has_turn, Feature::WaitedForTurn);
        self.enqueue(pid, woken);
        Ok(())
    }

    pub(super) fn step_completed(&mut self, pid: Pid, key: Key) {
        let Some(worker) = self.running(pid).and_then(|r| r.workers.get_mut(&key)) else { return };
        worker.open_steps -= 1;
        if worker.open_steps == 0 {
            self.after(0, Task::Plan(pid, key));
        }
    }

    pub(super) fn report(&mut self, notices: &[Notice]) {
        for notice in notices {
            let Notice::Event(event) = notice else { continue };
            self.log(format_args!("event {} on {}: {}", event.reason, event.object, event.message));
            match event.reason {
                "OutageSuspected" => self.count(Feature::OutageBrake),
                "ReplacementWaiting" => self.count(Feature::ReplacementWaited),
                "StandInFailed" => self.count(Feature::StandInFailed),
                "RolloutHalted" => self.count(Feature::RolloutHalted),
                "DisruptionWaiting" => self.count(Feature::WaitedAtGate),
                _ => {}
            }
        }
    }
}
