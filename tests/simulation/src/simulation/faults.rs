//! Starts faults, and keeps track of how long they last.

use mcm_core::{Kind, Side};

use super::throttling::CloudThrottle;
use super::{Checked, Simulation, Task};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::coverage::Feature;
use crate::history::{DriverFault, IdSpelling, OneOffFault, ProgramId, TimedFault, pool_name};

/// The probes of the API servers cannot miss an outage of this length.
const NOTICED_OUTAGE: Millis = 2 * MINUTE;

#[derive(Default)]
pub(super) struct ActiveFaults {
    pub(super) flaky_until: Millis,
    pub(super) slow_until: Millis,
    pub(super) late_listings_until: Millis,
    pub(super) no_joins_until: Millis,
    pub(super) bad_image_until: Millis,
    /// The start of the names of the machines whose network is down, and until when it is.
    pub(super) network_outage: (String, Millis),
    /// How many VMs the cloud allows, and until when.
    pub(super) quota: (usize, Millis),
    pub(super) throttle: CloudThrottle,
    pub(super) budget_closed_until: Millis,
    pub(super) duplicate_ids_until: Millis,
    pub(super) wrong_target_until: Millis,
    /// For each program, the earliest time at which it starts again.
    pub(super) stopped_until: [Millis; 2],
    /// For how long the next creation of a VM takes the machine controller down.
    pub(super) crash_in_creation: Option<Millis>,
    /// A restore or a wrong target has put the two clusters out of step.
    pub(super) clusters_disagreed: bool,
    /// A forced deletion does not wait for a target cluster that cannot show the Node.
    pub(super) force_was_used: bool,
    pub(super) last_input_at: Millis,
    /// When the last timed fault ends.
    pub(super) all_end_at: Millis,
    api_down_until: [Millis; 2],
    /// The end of each long API outage, on the monotonic and on the apparent clock.
    long_outages: Vec<(Millis, Millis)>,
    held_watches: Vec<(ProgramId, Kind, Millis)>,
    driver_faults: Vec<(DriverFault, Millis)>,
}

impl ActiveFaults {
    pub(super) fn lose_api_server(&mut self, side: Side, until: Millis) {
        let down_until = &mut self.api_down_until[side as usize];
        *down_until = until.max(*down_until);
    }

    pub(super) fn api_down_until(&self, kind: Kind) -> Millis {
        self.api_down_until[kind.side() as usize]
    }

    pub(super) fn watch_held_until(&self, program: ProgramId, kind: Kind) -> Millis {
        let holds = self.held_watches.iter().filter(|hold| (hold.0, hold.1) == (program, kind));
        holds.map(|hold| hold.2).fold(self.api_down_until(kind), Millis::max)
    }

    /// When an API server last came back from a long outage, on the apparent clock.
    pub(super) fn api_regained(&self, now: Millis) -> Millis {
        let over = self.long_outages.iter().filter(|(end, _)| *end <= now);
        over.map(|(_, apparent)| *apparent).max().unwrap_or(0)
    }

    pub(super) fn driver_fault(&self, now: Millis) -> Option<DriverFault> {
        self.driver_faults.iter().rev().find(|(_, until)| now < *until).map(|(fault, _)| *fault)
    }
}

impl Simulation<'_> {
    /// Returns when a fault of this length ends, and makes the history last until then.
    pub(super) fn register_fault(&mut self, span: Millis) -> Millis {
        let until = self.clock.elapsed + span;
        self.faults.all_end_at = self.faults.all_end_at.max(until);
        until
    }

    pub(super) fn inject_for(&mut self, fault: TimedFault, span: Millis) -> Checked {
        let until = self.register_fault(span);
        let faults = &mut self.faults;
        match fault {
            TimedFault::WatchHeld(program, kind) => {
                faults.held_watches.push((program, kind, until))
            }
            TimedFault::FlakyApi => faults.flaky_until = until,
            TimedFault::SlowApi => faults.slow_until = until,
            TimedFault::Driver(fault) => faults.driver_faults.push((fault, until)),
            TimedFault::LateListings => faults.late_listings_until = until,
            TimedFault::BlindCloud => self.cloud.blind_until = until,
            TimedFault::NodesNeverJoin => faults.no_joins_until = until,
            TimedFault::DuplicateIds => faults.duplicate_ids_until = until,
            TimedFault::SilentOrphans => self.silence_orphans(span),
            TimedFault::Down(program) => {
                self.count(Feature::LongDowntime);
                self.stop_for(program, span);
            }
            TimedFault::WrongTarget => {
                (faults.wrong_target_until, faults.clusters_disagreed) = (until, true);
                self.kill(ProgramId::Machines);
                self.after(span, Task::Restart(ProgramId::Machines));
            }
            TimedFault::ApiOutage(side) => self.cut_off(side, until),
            TimedFault::Partition(pool) => self.partition(pool, span),
            TimedFault::NetworkOutage(pool) => {
                faults.network_outage = (pool.map(pool_name).unwrap_or_default(), until);
                self.partition(pool, span);
            }
            TimedFault::Quota => faults.quota = (self.cloud.existing().count(), until),
            TimedFault::Throttling { interval, only_changes } => {
                faults.throttle = CloudThrottle { until, interval, only_changes, closed_until: 0 };
            }
            TimedFault::BadImage => faults.bad_image_until = until,
            TimedFault::ClosedBudget { misconfigured } => {
                faults.budget_closed_until = until;
                self.close_budget(misconfigured, span)?;
            }
        }
        Ok(())
    }

    /// Only the controllers lose the server. Their watches resume, or have to list again.
    fn cut_off(&mut self, side: Side, until: Millis) {
        self.faults.lose_api_server(side, until);
        let span = until - self.clock.elapsed;
        if span >= NOTICED_OUTAGE {
            self.faults.long_outages.push((until, self.clock.apparent() + span));
        }
        for program in ProgramId::ALL {
            if self.random.percent(50) {
                self.relist(program, |kind| kind.side() == side);
            }
        }
    }

    fn partition(&mut self, pool: Option<usize>, span: Millis) {
        let prefix = pool.map(pool_name).unwrap_or_default();
        let cut_off = self.cloud.indexes_where(|vm| vm.machine.starts_with(&prefix));
        self.count_if(!cut_off.is_empty(), Feature::Partition);
        cut_off.into_iter().for_each(|vm| self.silence(vm, span));
    }

    fn silence_orphans(&mut self, span: Millis) {
        let now = self.store.now();
        for vm in self.cloud.indexes_where(|vm| now.machine_with(&vm.id).is_none()) {
            self.count(Feature::SilentOrphan);
            self.silence(vm, span);
        }
    }

    /// As `kubectl delete nodes` does it: one request after the other.
    fn delete_nodes(&mut self, count: usize) {
        self.count(Feature::DeleteManyNodes);
        let gap = self.random.within(0..=SECOND / 5);
        for (place, node) in (0..).zip(self.all(Kind::Node).iter().take(count)) {
            self.after(place * gap, Task::RemoveNode(node.name().to_owned()));
        }
    }

    pub(super) fn inject(&mut self, fault: OneOffFault) {
        match fault {
            OneOffFault::CrashInCreation { downtime } => {
                self.faults.crash_in_creation = Some(downtime)
            }
            OneOffFault::Restore { side, age } => self.restore(side, age),
            OneOffFault::Migration => self.begin_migration(),
            OneOffFault::DeleteNodes(count) => self.delete_nodes(count),
            OneOffFault::StopVms(count) => {
                let vms = self.cloud.indexes_where(|vm| vm.machine.starts_with(&pool_name(0)));
                for vm in vms.into_iter().take(count) {
                    self.count(Feature::StoppedVm);
                    self.cloud.vms[vm].kubelet.silent_until = Millis::MAX;
                    self.silence(vm, 0);
                }
            }
            // Nothing would be left by which to know a respelt ID.
            OneOffFault::RespellIds if self.setup.cloud.id_spelling == IdSpelling::EndsInZero => {}
            OneOffFault::RespellIds => {
                self.cloud.respells_ids = true;
                self.kill(ProgramId::Machines);
            }
            OneOffFault::Relist(program, cut) => self.relist(program, |kind| kind == cut),
            OneOffFault::Crash { program, after_writes } => {
                self.processes[program as usize].crash_countdown = Some(after_writes + 1);
                self.count_down_to_crash(program);
            }
            OneOffFault::StrayVm => {
                self.count(Feature::StrayVm);
                self.launch(&format!("stray-{}", self.cloud.vms.len()), "class0");
            }
            OneOffFault::ClockStep(by) => {
                self.count(if by < 0 { Feature::ClockBack } else { Feature::ClockForward });
                self.clock.step(by);
            }
        }
    }
}
