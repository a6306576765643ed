//! Plays a history: the two controller processes, and everything around them.

mod backups;
mod calls;
mod ending;
mod faults;
mod kubelets;
mod operator;
mod pods;
mod process;
mod requests;
mod throttling;
mod users;
mod watches;

use std::fmt::{self, Write};
use std::rc::Rc;

use mcm_core::{ApiError, Cause, Key, Kind, Reply, Scope};
use mcm_fake_api_server::ObjectRequest;
use serde_json::{Value, json};

use self::calls::CallInFlight;
use self::faults::ActiveFaults;
use self::process::{Pid, ProcessSlot};
use self::requests::RequestInFlight;
use crate::clock::{Clock, Millis, SECOND, TaskId, TaskQueue};
use crate::cloud::{CloudModel, CloudResult};
use crate::coverage::{Coverage, Feature};
use crate::history::{History, HistorySetup, Input, NAMESPACE, PodKind, ProgramId, pool_name};
use crate::oracle::{Invariant, Oracle, Violation};
use crate::random::Random;
use crate::store::VersionedStore;
use crate::stored::{Stored, text};

/// Bounds a history that loops. It is many times what the longest one takes.
const MAX_TASKS: u64 = 300_000;

type Checked<T = ()> = Result<T, Violation>;

enum Task {
    Start(ProgramId),
    Plan(Pid, Key),
    Timer(Pid, Key),
    Deliver(Pid, Scope),
    Serve(Box<RequestInFlight>),
    Reply(Box<RequestInFlight>, Result<Reply, ApiError>),
    Execute(Box<CallInFlight>),
    Answer(Box<CallInFlight>, Box<CloudResult>),
    Boot(usize),
    BreakForGood(usize),
    ReportHealth(usize),
    EndPod(String),
    CompleteJob(String),
    RemoveNode(String),
    ReviewBudget,
    ExpireToken(String),
    /// The runtime relists a watch that a restore has silenced.
    EndSilence(Pid, Scope),
    Restart(ProgramId),
    Migrate,
    ReturnPod(String, u32),
    MoveVolume(String, String),
    RunNodeAgent(String),
    RemoveHook(String, String),
}

pub(crate) struct Simulation<'a> {
    setup: &'a HistorySetup,
    clock: Clock,
    queue: TaskQueue<Task>,
    random: Random,
    store: VersionedStore,
    /// The cluster that a wrong kubeconfig leads to.
    wrong_target: VersionedStore,
    cloud: CloudModel,
    processes: [ProcessSlot; 2],
    faults: ActiveFaults,
    oracle: Oracle,
    tasks: u64,
    /// When a controller last asked for a change, of an object or in the cloud.
    last_write: Millis,
    pub(crate) coverage: Coverage,
    pub(crate) trace: Option<String>,
}

impl<'a> Simulation<'a> {
    pub(crate) fn new(history: &'a History, tracing: bool) -> Self {
        Self {
            setup: &history.setup,
            clock: Clock::default(),
            queue: TaskQueue::new(),
            random: Random::new(history.latency_seed),
            store: VersionedStore::default(),
            wrong_target: VersionedStore::default(),
            cloud: CloudModel::new(history.setup.cloud),
            processes: Default::default(),
            faults: ActiveFaults::default(),
            oracle: Oracle::default(),
            tasks: 0,
            last_write: 0,
            coverage: Coverage::default(),
            trace: tracing.then(String::new),
        }
    }

    pub(crate) fn play(&mut self, history: &History) -> Checked {
        self.create_cluster()?;
        self.faults.last_input_at = history.entries.last().map_or(0, |entry| entry.at);
        for entry in &history.entries {
            self.run_until(entry.at)?;
            self.random = Random::new(entry.latency_seed);
            self.log(format_args!("INPUT {:?}", entry.input));
            match entry.input {
                Input::Pool(number, action) => self.act_on_pool(number, action)?,
                Input::Machine(nth, action) => self.act_on_machine(nth, action)?,
                Input::NewestMachine(action) => {
                    let count = self.store.now().all(Kind::Machine).count();
                    self.act_on_machine(count.saturating_sub(1), action)?;
                }
                Input::Timed(fault, span) => self.inject_for(fault, span)?,
                Input::Once(fault) => self.inject(fault),
            }
        }
        self.end()
    }

    fn create_cluster(&mut self) -> Checked {
        let named = |name: &str| json!({"name": name, "namespace": NAMESPACE});
        // The user data is `<<BOOTSTRAP_TOKEN>>`.
        let data = json!({"userData": "PDxCT09UU1RSQVBfVE9LRU4+Pg=="});
        self.create(Kind::Secret, json!({"metadata": named("cloud"), "data": data}))?;
        for name in ["class0", "class1"] {
            let class =
                json!({"metadata": named(name), "providerSpec": {}, "secretRef": named("cloud")});
            self.create(Kind::MachineClass, class)?;
        }
        for (number, pool) in self.setup.pools.iter().enumerate() {
            self.create(Kind::MachineDeployment, pool.manifest(&pool_name(number)))?;
            self.count_if(!pool.has_name_label, Feature::NoNameLabel);
        }
        self.count_if(self.setup.health_timeout <= 0, Feature::NoHealthTimeout);
        self.setup.cloud.real_driver.into_iter().for_each(|driver| self.count(driver));
        self.after(0, Task::Start(ProgramId::Machines));
        self.after(0, Task::Start(ProgramId::Sets));
        Ok(())
    }

    fn run_until(&mut self, end: Millis) -> Checked {
        self.dispatch_events();
        while let Some((at, task)) = self.queue.next_until(end) {
            self.clock.elapsed = at;
            self.tasks += 1;
            if self.tasks > MAX_TASKS {
                return Err(Invariant::Quiescence.broken("the controllers never stop working"));
            }
            self.run(task)?;
            self.dispatch_events();
        }
        self.clock.elapsed = end;
        Ok(())
    }

    fn run(&mut self, task: Task) -> Checked {
        match task {
            Task::Start(program) => self.start(program),
            Task::Plan(pid, key) => self.plan(pid, key)?,
            Task::Timer(pid, key) => self.enqueue(pid, [key]),
            Task::Deliver(pid, scope) => self.deliver(pid, scope),
            Task::Serve(request) => return self.serve(request),
            Task::Reply(request, outcome) => self.complete(*request, &outcome),
            Task::Execute(call) => return self.execute(call),
            Task::Answer(call, answer) => return self.answer(*call, *answer),
            Task::Boot(vm) => return self.boot(vm),
            Task::BreakForGood(vm) => return self.break_for_good(vm),
            Task::ReportHealth(vm) => return self.report_health(vm),
            Task::EndPod(name) => return self.end_pod(&name),
            Task::CompleteJob(name) => return self.complete_job(&name),
            Task::RemoveNode(name) => _ = self.delete_node(&name)?,
            Task::ExpireToken(name) => _ = self.delete(Kind::BootstrapToken, &name)?,
            Task::ReviewBudget => return self.review_budget(),
            Task::EndSilence(pid, scope) => self.end_silence(pid, scope),
            Task::Restart(program) => self.kill(program),
            Task::Migrate => return self.migrate(),
            Task::ReturnPod(node, n) => _ = self.bind_pod(&node, PodKind::Tolerating, n)?,
            Task::MoveVolume(volume, from) => return self.move_volume(&volume, &from),
            Task::RunNodeAgent(node) => return self.run_node_agent(&node),
            Task::RemoveHook(machine, key) => return self.remove_hook(&machine, &key),
        }
        Ok(())
    }

    fn after(&mut self, delay: Millis, task: Task) -> TaskId {
        self.queue.add(self.clock.elapsed + delay, task)
    }

    fn count(&mut self, feature: Feature) {
        self.coverage.count(feature);
    }

    fn count_if(&mut self, happened: bool, feature: Feature) {
        if happened {
            self.count(feature);
        }
    }

    fn all(&self, kind: Kind) -> Vec<Rc<Stored>> {
        self.store.now().all(kind).cloned().collect()
    }

    fn log(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            let (seconds, millis) = (self.clock.elapsed / SECOND, self.clock.elapsed % SECOND);
            // Writing to a string cannot fail.
            let _ = writeln!(trace, "{seconds:>5}.{millis:03} r{:<4} {line}", self.store.revision);
        }
    }

    // The next three are writes by anyone but the controllers. True means that something changed.

    fn create(&mut self, kind: Kind, json: Value) -> Checked<bool> {
        self.log(format_args!("create {kind:?} {json}"));
        self.write(kind, text(&json["metadata"]["name"]), ObjectRequest::CreateWithStatus(&json))
    }

    fn patch(&mut self, kind: Kind, name: &str, patch: &Value) -> Checked<bool> {
        self.log(format_args!("patch {kind:?} {name} {patch}"));
        self.write(kind, name, ObjectRequest::PatchWithStatus(patch))
    }

    fn delete(&mut self, kind: Kind, name: &str) -> Checked<bool> {
        self.log(format_args!("delete {kind:?} {name}"));
        self.write(kind, name, ObjectRequest::Delete(&json!({"gracePeriodSeconds": 0})))
    }

    fn write(&mut self, kind: Kind, name: &str, request: ObjectRequest<'_>) -> Checked<bool> {
        let before = self.store.revision;
        match self.store.serve(kind, name, request, &self.clock) {
            Err(error) if error.cause == Cause::Rejected => Err(Invariant::Model.broken(error)),
            _ => Ok(self.store.revision != before),
        }
    }
}
