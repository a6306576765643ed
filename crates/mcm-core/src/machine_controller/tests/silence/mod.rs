//! Unreachable machines, which fail only for a stand-in. The tests play the set controller.

mod brake;
mod probe;
mod stand_ins;

use mcm_api::keys::annotation::{AWAITING_STAND_IN, OUTAGE_RECORD, REPLACES, STAND_IN_TRY};

use super::*;

const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const NOBODY: [&str; 0] = [];
const STAND_IN: &str = "s";

/// So many running machines of one set, of which the first few go silent.
fn pool(size: usize, silent: usize, adjust: impl FnOnce(&mut MachineSettings)) -> MachineWorld {
    let mut world = world_with(adjust);
    let set = json!({"metadata": {"uid": "set"}, "spec": {"replicas": size}});
    world.apply(Kind::MachineSet, "set", set);
    NAMES[..size].iter().for_each(|name| world.add_running(name, member()));
    NAMES[..silent].iter().for_each(|name| world.set_ready(name, "Unknown"));
    world
}

fn member() -> Value {
    owned_by("MachineSet", "set")
}

impl MachineWorld {
    fn failed(&self) -> Vec<String> {
        self.names(|machine: &Machine| *machine.phase() == Phase::Failed)
    }

    fn awaiting(&self) -> Vec<String> {
        self.names(|machine: &Machine| machine.annotation(AWAITING_STAND_IN).is_some())
    }

    /// Makes a stand-in as the set would. It gets a VM if the cloud allows, and no Node yet.
    fn add_stand_in(&mut self, original: &str, name: &str) {
        self.change_machine(original, annotated(STAND_IN_TRY, format!("{name},1")));
        let mut fields = member();
        json_patch::merge(&mut fields, &annotated(REPLACES, original));
        self.add(name, fields);
    }

    fn add_joined_stand_in(&mut self, original: &str, name: &str) {
        self.add_stand_in(original, name);
        self.register(name);
    }
}
