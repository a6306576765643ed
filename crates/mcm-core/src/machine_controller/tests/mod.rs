//! Tests of the machine controller's engine, against an in-memory API server and a fake cloud.

mod cost;
mod creation;
mod deleted_nodes;
mod deletion;
mod drain;
mod drain_limits;
mod drain_rules;
mod driver_calls;
mod drivers;
mod guard;
mod health;
mod health_timeouts;
mod hidden_nodes;
mod history;
mod in_place;
mod instance_hook;
mod lifecycle;
mod load_balancers;
mod lost_fields;
mod node;
mod outage;
mod preservation;
mod retry;
mod safety;
mod shared_target;
mod silence;
mod suspension;
mod tokens;

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jiff::SignedDuration;
use mcm_api::keys::{annotation, finalizer, label, taint};
use mcm_api::{LastOperation, Machine, Phase};
use mcm_provider::{Code, DriverError, Vm, VmDeleted};
use serde::Serialize;
use serde_json::{Value, json};

use super::MachineSettings;
use crate::object::time::{minutes, seconds, stamp};
use crate::object::{Meta, Node};
use crate::testing::{Harness, NAMESPACE, START};
use crate::{Call, CallReply, Cause, Engine, Kind};

const PRE_DRAIN_HOOK: &str = "pre-drain.hook.machine.sapcloud.io/a";
const PRE_TERMINATE_HOOK: &str = "pre-terminate.hook.machine.sapcloud.io/a";
/// The name of the bootstrap token of the machine `pool-abcde`.
const TOKEN: &str = "bootstrap-token-616263";

/// A fake driver. Each `CreateMachine` makes another VM, so that a repeated call shows.
#[derive(Default)]
struct Cloud {
    /// Machine names by provider ID.
    vms: BTreeMap<String, String>,
    made: usize,
    /// The last known state that comes with a new VM.
    state: &'static str,
    needs_initialization: bool,
    initialized: BTreeSet<String>,
    /// Every creation returns this ID, and makes a VM only if none has it.
    gives_id: Option<&'static str>,
    node_name: Option<String>,
    /// Whether the driver finds VMs only by provider ID, or only by name.
    needs_id: bool,
    goes_by_name: bool,
    /// Errors by the prefix of a call's text. `None` makes the call hang.
    faults: BTreeMap<&'static str, Option<DriverError>>,
}

impl Cloud {
    fn answer(&mut self, call: &Call) -> Option<Result<CallReply, DriverError>> {
        let text = call.to_string();
        if let Some((_, fault)) = self.faults.iter().find(|(start, _)| text.starts_with(**start)) {
            return fault.clone().map(Err);
        }
        let name = call.machine().map_or("", Meta::name);
        let given = call.machine().map_or("", |machine| &machine.spec.provider_id);
        let by_name = self.goes_by_name || (given.is_empty() && !self.needs_id);
        let found = self.vms.iter().find(|(id, n)| if by_name { *n == name } else { *id == given });
        let node = self.node_name.clone().unwrap_or(format!("node-{name}"));
        let found = found.map(|(id, _)| Vm::new(id, &node));
        let found = found.ok_or(DriverError::new(Code::NotFound, "no such VM"));
        Some(match call {
            Call::CreateMachine(_) => {
                self.made += 1;
                let fresh = format!("cloud:///{name}-{}", self.made);
                let id = self.gives_id.map_or(fresh, str::to_owned);
                self.vms.entry(id.clone()).or_insert(name.to_owned());
                let mut vm = Vm::new(id, node);
                vm.last_known_state = self.state.to_owned();
                Ok(CallReply::Vm(vm))
            }
            Call::InitializeMachine(_) => {
                self.initialized.insert(name.to_owned());
                found.map(CallReply::Vm)
            }
            Call::GetMachineStatus(_) => found.and_then(|vm| {
                if self.needs_initialization && !self.initialized.contains(name) {
                    let error = DriverError::new(Code::Uninitialized, "not yet");
                    return Err(error.with_vm(vm.provider_id, vm.node_name));
                }
                Ok(CallReply::Vm(vm))
            }),
            Call::DeleteMachine(_) => found.map(|vm| {
                self.vms.remove(&vm.provider_id);
                CallReply::Deleted(VmDeleted::default())
            }),
            Call::ListMachines(_) => Ok(CallReply::Listed(self.vms.clone())),
            Call::GetVolumeIds(request) => {
                let handles = request.specs.iter().filter_map(|spec| spec.csi.clone());
                Ok(CallReply::VolumeIds(handles.map(|csi| csi.volume_handle).collect()))
            }
        })
    }
}

struct MachineWorld {
    harness: Harness,
    cloud: Rc<RefCell<Cloud>>,
}

impl Deref for MachineWorld {
    type Target = Harness;

    fn deref(&self) -> &Harness {
        &self.harness
    }
}

impl DerefMut for MachineWorld {
    fn deref_mut(&mut self) -> &mut Harness {
        &mut self.harness
    }
}

fn world() -> MachineWorld {
    world_with(|_| {})
}

/// A test world with the class `small` and its Secret.
fn world_with(adjust: impl FnOnce(&mut MachineSettings)) -> MachineWorld {
    let mut settings = MachineSettings::default();
    adjust(&mut settings);
    let mut harness = Harness::new(move || Engine::for_machines(NAMESPACE, settings.clone()));
    let cloud = Rc::new(RefCell::new(Cloud::default()));
    let shared = Rc::clone(&cloud);
    harness.cloud = Box::new(move |call| shared.borrow_mut().answer(call));
    let mut world = MachineWorld { harness, cloud };
    world.set_secret("cloud", "userData", "join <<BOOTSTRAP_TOKEN>> as <<MACHINE_NAME>>");
    world.add_class("small");
    world
}

fn pending_machine() -> MachineWorld {
    pending_machine_with("m", json!({}))
}

/// A test world with a machine that has a VM and no Node yet.
fn pending_machine_with(name: &str, fields: Value) -> MachineWorld {
    let mut world = world();
    world.add(name, fields);
    world
}

/// Like [`pending_machine`], with a driver that gives this node name.
fn pending_machine_with_node_name(node_name: &str) -> MachineWorld {
    let mut world = world();
    world.cloud().node_name = Some(node_name.to_owned());
    world.add("m", json!({}));
    world
}

fn running_machine() -> MachineWorld {
    running_machine_with(json!({}))
}

/// A test world with the running machine `m`.
fn running_machine_with(fields: Value) -> MachineWorld {
    let mut world = world();
    world.add_running("m", fields);
    world
}

fn running_machines(names: &[&str]) -> MachineWorld {
    let mut world = world();
    names.iter().for_each(|name| world.add_running(name, json!({})));
    world
}

fn running_with_pod(pod: &str) -> MachineWorld {
    let mut world = running_machine();
    world.add_pod(pod, "m", json!({}));
    world
}

/// A test world with a machine for which `CreateMachine` fails.
fn failing_creation(name: &str, code: Code, fields: Value) -> MachineWorld {
    let mut world = world();
    world.fail("CreateMachine", code);
    world.add(name, fields);
    world
}

/// Runs a test with a kill after 0, 1, 2 and more plans, until it says that its work was finished.
fn at_every_kill_point(test: impl FnMut(usize) -> bool) {
    assert!((0..10_000).any(test));
}

fn annotated(key: &str, value: impl Serialize) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn both_hooks() -> Value {
    json!({"metadata": {"annotations": {PRE_DRAIN_HOOK: "", PRE_TERMINATE_HOOK: ""}}})
}

fn finalizers(names: &[&str]) -> Value {
    json!({"metadata": {"finalizers": names}})
}

fn labelled(key: &str, value: impl Serialize) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

/// The fields of an object with this controller, whose UID is its name.
fn owned_by(kind: &str, name: &str) -> Value {
    let owner =
        json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

/// The fields of a ready Node with this provider ID.
fn ready_on(id: &str) -> Value {
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    json!({"spec": {"providerID": id}, "status": status})
}

type WorldEdit = fn(&mut MachineWorld);

impl MachineWorld {
    fn cloud(&self) -> RefMut<'_, Cloud> {
        self.cloud.borrow_mut()
    }

    fn fail(&self, call: &'static str, code: Code) {
        self.cloud().faults.insert(call, Some(DriverError::new(code, "the cloud says no")));
    }

    fn hang(&self, call: &'static str) {
        self.cloud().faults.insert(call, None);
    }

    fn add_vm(&self, id: &str, machine: &str) {
        self.cloud().vms.insert(format!("cloud:///{id}"), machine.to_owned());
    }

    fn clear_faults(&self) {
        self.cloud().faults.clear();
    }

    fn restart_and_run(&mut self) {
        self.restart();
        self.run_until_idle();
    }

    fn restart_after(&mut self, downtime: SignedDuration) {
        self.restart();
        self.now += downtime;
    }

    fn stop_refusing_and_wait(&mut self, span: SignedDuration) {
        self.refused.clear();
        self.advance(span);
    }

    fn evictions_and_vms(&self) -> (usize, usize) {
        (self.count("evict"), self.cloud().vms.len())
    }

    /// The annotation that says that the machine's Node is not managed, and whether it has our
    /// finalizer.
    fn node_management(&self, machine: &str) -> (Value, bool) {
        let node = self.node(machine);
        (json!(node.annotation(annotation::NOT_MANAGED)), node.has_finalizer(finalizer::NODE))
    }

    fn refuse(&mut self, request: &str, cause: Cause) {
        self.refused.push((request.to_owned(), cause));
    }

    /// When calls with this prefix were made, in seconds since the start.
    fn called(&self, start: &str) -> Vec<i64> {
        let calls = self.calls.iter().filter(|(_, call)| call.to_string().starts_with(start));
        calls.map(|(at, _)| at.duration_since(START).as_secs()).collect()
    }

    fn writes(&self) -> usize {
        self.requests.iter().filter(|request| !request.is_read()).count()
    }

    fn set_secret(&mut self, name: &str, key: &str, value: &str) {
        self.apply(Kind::Secret, name, json!({"data": {key: STANDARD.encode(value)}}));
    }

    fn add_class(&mut self, name: &str) {
        let secret = json!({"name": "cloud", "namespace": NAMESPACE});
        self.apply(Kind::MachineClass, name, json!({"providerSpec": {}, "secretRef": secret}));
    }

    /// Adds a Machine of the group `pool`, and does not run the engine.
    fn declare(&mut self, name: &str, fields: Value) {
        let mut machine = json!({
            "metadata": {"labels": {"name": "pool"}},
            "spec": {"class": {"kind": "MachineClass", "name": "small"}},
        });
        json_patch::merge(&mut machine, &fields);
        self.apply(Kind::Machine, name, machine);
    }

    fn change_machine(&mut self, name: &str, fields: Value) {
        self.change(Kind::Machine, name, fields);
    }

    fn add(&mut self, name: &str, fields: Value) {
        self.declare(name, fields);
        self.run_until_idle();
    }

    fn change(&mut self, kind: Kind, name: &str, fields: Value) {
        self.apply(kind, name, fields);
        self.run_until_idle();
    }

    /// Registers the machine's Node, ready.
    fn register(&mut self, name: &str) {
        let id = self.machine(name).spec.provider_id;
        self.apply(Kind::Node, &format!("node-{name}"), json!({"spec": {"providerID": id}}));
        self.set_ready(name, "True");
    }

    fn add_running(&mut self, name: &str, fields: Value) {
        self.add(name, fields);
        self.register(name);
        assert_eq!(self.phase(name), Phase::Running);
    }

    /// Adds or replaces one condition of the machine's Node, and does not run the engine.
    fn set_condition(&mut self, name: &str, kind: &str, status: &str, age: SignedDuration) {
        let node = format!("node-{name}");
        let stored = self.json(Kind::Node, &node)["status"]["conditions"].clone();
        let mut conditions = stored.as_array().cloned().unwrap_or_default();
        conditions.retain(|condition| condition["type"] != kind);
        let time = stamp(self.now - age);
        conditions.push(json!({"type": kind, "status": status, "lastTransitionTime": time}));
        self.apply(Kind::Node, &node, json!({"status": {"conditions": conditions}}));
    }

    fn set_ready(&mut self, name: &str, status: &str) {
        self.set_condition(name, "Ready", status, seconds(0));
        self.run_until_idle();
    }

    fn add_pod(&mut self, name: &str, machine: &str, fields: Value) {
        let mut pod = json!({"spec": {"nodeName": format!("node-{machine}"), "containers": []}});
        json_patch::merge(&mut pod, &fields);
        self.apply(Kind::Pod, name, pod);
    }

    fn end_pod(&mut self, name: &str) {
        self.erase(Kind::Pod, name);
        self.run_until_idle();
    }

    fn remove(&mut self, name: &str) {
        self.delete(Kind::Machine, name);
        self.run_until_idle();
    }

    fn machine(&self, name: &str) -> Machine {
        self.get(name).unwrap()
    }

    fn has(&self, kind: Kind, name: &str) -> bool {
        !self.json(kind, name).is_null()
    }

    fn is_gone(&self, name: &str) -> bool {
        self.get::<Machine>(name).is_none()
    }

    fn node(&self, machine: &str) -> Node {
        self.get(&format!("node-{machine}")).unwrap()
    }

    /// A condition of the machine's Node as JSON, or null.
    fn condition(&self, machine: &str, kind: &str) -> Value {
        let node = self.node(machine);
        json!(crate::domain::conditions::find(&node, kind))
    }

    fn phase(&self, name: &str) -> Phase {
        self.machine(name).phase().clone()
    }

    fn operation(&self, name: &str) -> LastOperation {
        self.machine(name).status_or_empty().last_operation.clone()
    }

    /// Phase, operation and error code, such as `Failed Create/Failed Internal`.
    fn state(&self, name: &str) -> String {
        let LastOperation { type_, state, error_code, .. } = self.operation(name);
        format!("{} {type_}/{state} {error_code}", self.phase(name)).trim().to_owned()
    }

    #[track_caller]
    fn assert_event(&self, reason: &str, words: &str) {
        assert!(self.reported(reason)[0].contains(words), "{:?}", self.reported(reason));
    }

    #[track_caller]
    fn assert_description(&self, name: &str, words: &str) {
        let description = self.operation(name).description;
        assert!(description.contains(words), "{description:?} lacks {words:?}");
    }
}
