//! A controller process: its engine and its work queue, run as `mcm-k8s` runs them.

use std::collections::BTreeMap;

use mcm_core::{Engine, Key, Notice, Scope};

use super::watches::Watch;
use super::{Task, World};
use crate::clock::{Millis, SECOND, Ticket};
use crate::coverage::Feature;
use crate::history::Program;
use crate::oracle::Decision;
use crate::server::NAMESPACE;

const SHORTEST_TIMER: Millis = 10;

/// One run of a program. What is addressed to an earlier one is lost.
#[derive(Clone, Copy)]
pub(super) struct Incarnation {
    pub(super) program: Program,
    number: u32,
}

#[derive(Default)]
pub(super) struct Process {
    number: u32,
    pub(super) running: Option<Running>,
    /// It is killed after this many more writes.
    pub(super) fuse: Option<u32>,
}

pub(super) struct Running {
    pub(super) engine: Engine,
    pub(super) watches: BTreeMap<Scope, Watch>,
    workers: BTreeMap<Key, Worker>,
    pub(super) has_wrong_target: bool,
    /// On the apparent clock.
    started: Millis,
}

#[derive(Default)]
struct Worker {
    /// A plan is coming, so a wake-up adds nothing.
    busy: bool,
    open_steps: usize,
    timer: Option<Ticket>,
    /// The revision at which an unbroken run of plans with live reads began.
    reading_since: Option<u64>,
}

impl Process {
    pub(super) fn incarnation(&self, program: Program) -> Incarnation {
        Incarnation { program, number: self.number }
    }

    pub(super) fn as_of(&mut self, who: Incarnation) -> Option<&mut Running> {
        self.running.as_mut().filter(|_| self.number == who.number)
    }
}

impl World<'_> {
    pub(super) fn running(&mut self, who: Incarnation) -> Option<&mut Running> {
        self.processes[who.program as usize].as_of(who)
    }

    pub(super) fn start(&mut self, program: Program) {
        let wait = self.weather.stopped_until[program as usize] - self.clock.elapsed;
        if wait > 0 {
            self.after(wait, Task::Start(program));
            return;
        }
        self.note(format_args!("{program:?} starts"));
        let has_wrong_target =
            program == Program::Machines && self.clock.elapsed < self.weather.wrong_target_until;
        self.count_if(has_wrong_target, Feature::WrongTarget);
        let engine = match program {
            Program::Machines => Engine::for_machines(NAMESPACE, self.setup.machine_settings()),
            Program::Sets => Engine::for_sets(NAMESPACE, self.setup.set_settings()),
        };
        let scopes = engine.watches();
        let process = &mut self.processes[program as usize];
        process.running = Some(Running {
            engine,
            watches: BTreeMap::new(),
            workers: BTreeMap::new(),
            has_wrong_target,
            started: self.clock.apparent(),
        });
        let who = process.incarnation(program);
        scopes.into_iter().for_each(|scope| self.list_and_watch(who, scope));
    }

    /// The successor waits for the lease, so it overlaps with no API request of this one.
    pub(super) fn kill(&mut self, program: Program) {
        let process = &mut self.processes[program as usize];
        process.fuse = None;
        if process.running.take().is_some() {
            process.number += 1;
            self.note(format_args!("{program:?} is killed"));
            let longest = self.random.one_of(&[10 * SECOND, 90 * SECOND]);
            let downtime = self.random.within(4 * SECOND..=longest);
            self.after(downtime, Task::Start(program));
        }
    }

    pub(super) fn stop_for(&mut self, program: Program, span: Millis) {
        let until = self.lasts(span);
        let stopped_until = &mut self.weather.stopped_until[program as usize];
        *stopped_until = until.max(*stopped_until);
        self.kill(program);
    }

    /// Notes that a write has taken effect, which may be the last thing that the process does.
    pub(super) fn burn_fuse(&mut self, program: Program) {
        let fuse = &mut self.processes[program as usize].fuse;
        *fuse = fuse.map(|writes| writes.saturating_sub(1));
        if *fuse == Some(0) {
            self.count(Feature::Crash);
            self.kill(program);
        }
    }

    pub(super) fn wake(&mut self, who: Incarnation, keys: impl IntoIterator<Item = Key>) {
        let Some(running) = self.processes[who.program as usize].as_of(who) else { return };
        for key in keys {
            let busy = match running.workers.get_mut(&key) {
                Some(worker) => &mut worker.busy,
                None => &mut running.workers.entry(key.clone()).or_default().busy,
            };
            if !std::mem::replace(busy, true) {
                let at = self.clock.elapsed + self.random.within(0..=20);
                self.agenda.add(at, Task::Plan(who, key));
            }
        }
    }

    pub(super) fn plan(&mut self, who: Incarnation, key: Key) {
        let Some(running) = self.processes[who.program as usize].as_of(who) else { return };
        let Some(worker) = running.workers.get_mut(&key) else { return };
        let mut entropy = [0; 32];
        entropy[..8].copy_from_slice(&self.random.next().to_le_bytes());
        let now = self.clock.timestamp();
        let plan = running.engine.plan(&key, now, &entropy);

        let confirmable = worker.reading_since.unwrap_or(self.store.revision);
        let reads = plan.steps.iter().any(|step| step.request().is_read());
        worker.reading_since = reads.then_some(confirmable);
        let delivered = running.watches.values().filter_map(Watch::behind_at);
        let watched = delivered.fold(confirmable, u64::min);
        let decision = Decision {
            now: self.clock.wall(),
            elapsed: self.clock.elapsed,
            watching_for: self.clock.apparent()
                - running.started.max(self.weather.api_regained(self.clock.elapsed)),
            has_wrong_target: running.has_wrong_target,
            confirmable,
            watched,
        };

        worker.open_steps = plan.steps.len();
        worker.busy = !plan.steps.is_empty();
        self.agenda.cancel(worker.timer.take());
        if let Some(wake) = plan.requeue.filter(|_| !worker.busy) {
            let delay = (wake.as_millisecond() + 1 - self.clock.wall()).max(SHORTEST_TIMER);
            let timer = Task::Timer(who, key.clone());
            worker.timer = Some(self.agenda.add(self.clock.elapsed + delay, timer));
        }
        for scope in plan.stop_watches.iter().filter(|scope| !plan.start_watches.contains(scope)) {
            self.agenda.cancel(running.watches.remove(scope).and_then(|watch| watch.delivery));
        }

        self.count(Feature::Plan);
        self.report(&plan.notices);
        plan.start_watches.into_iter().for_each(|scope| self.list_and_watch(who, scope));
        plan.steps.into_iter().for_each(|step| self.send(who, key.clone(), step, decision));
        if let Some(call) = plan.call {
            self.start_call(who, key, call, decision);
        }
    }

    pub(super) fn step_completed(&mut self, who: Incarnation, key: Key) {
        let Some(worker) = self.running(who).and_then(|r| r.workers.get_mut(&key)) else { return };
        worker.open_steps -= 1;
        if worker.open_steps == 0 {
            self.after(0, Task::Plan(who, key));
        }
    }

    pub(super) fn report(&mut self, notices: &[Notice]) {
        for notice in notices {
            let Notice::Event(event) = notice else { continue };
            self.note(format_args!(
                "event {} on {}: {}",
                event.reason, event.object, event.message
            ));
            match event.reason {
                "OutageSuspected" => self.count(Feature::OutageBrake),
                "ReplacementWaiting" => self.count(Feature::ReplacementWaited),
                _ => {}
            }
        }
    }
}
