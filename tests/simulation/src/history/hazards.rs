//! Hazards: rare settings and short runs of inputs, each of which can cost a healthy VM.
//!
//! A history gets at most two, among its ordinary inputs. That keeps it cheap, and still brings
//! each hazard together with every other fault.

use mcm_core::Side;
use mcm_provider::Code;

use super::MachineAction as M;
use super::PoolAction as P;
use super::{
    DriverFault, HistorySetup, Input, Lookup, NodeNames, OneOffFault, PodKind, PoolStrategy,
    ProgramId, SecondCreation, TimedFault,
};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::random::Random;

/// Inputs, each with the time until the next.
pub(super) type HazardInputs = Vec<(Input, Millis)>;

type Hazard = fn(&mut HistorySetup, &mut Random) -> HazardInputs;

const HAZARDS: &[Hazard] = &[
    restore,
    restore,
    recovery_behind_a_restore,
    wrong_target,
    crash_in_creation,
    duplicate_id,
    odd_node_names,
    respelt_ids,
    mass_node_deletion,
    no_health_timeout,
    absent_replicas,
    mistyped_label,
    node_joins_at_a_hook,
    hooks,
    return_to_an_overdue_machine,
    return_to_an_overdue_drain,
    skewed_kubelets,
    silent_orphan,
    unlabelled_pool,
    false_not_found,
    restored_manifest,
    twins,
    odd_pods,
    in_place_update,
    migration,
    suspension,
    network_outage,
];

pub(super) fn draw(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    random.one_of(HAZARDS)(setup, random)
}

fn first(action: M) -> Input {
    Input::Machine(0, action)
}

fn pool(action: P) -> Input {
    Input::Pool(0, action)
}

fn pause(random: &mut Random) -> Millis {
    let longest = random.one_of(&[100, 5 * SECOND, 40 * SECOND]);
    random.within(0..=longest)
}

fn closed_budget(span: Millis) -> (Input, Millis) {
    (Input::Timed(TimedFault::ClosedBudget { misconfigured: false }, span), 0)
}

/// An input that creates or deletes a machine.
fn change(random: &mut Random) -> Input {
    random.one_of(&[first(M::Delete), pool(P::Roll(1)), pool(P::Scale(4)), pool(P::Scale(1))])
}

fn restore(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.busy_percent = 90;
    let side = random.one_of(&[Side::Control, Side::Target]);
    let age = random.within(SECOND..=2 * MINUTE);
    vec![
        (change(random), random.within(0..=age)),
        (Input::Once(OneOffFault::Restore { side, age }), pause(random)),
        (change(random), 25 * SECOND),
        (Input::Machine(random.below(5), M::Delete), 0),
    ]
}

/// The Node recovers while the watch is silent, and the health timeout runs out meanwhile.
fn recovery_behind_a_restore(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.health_timeout = 30 * SECOND;
    let age = random.within(5 * SECOND..=30 * SECOND);
    vec![
        (first(M::Break(Some(10 * SECOND))), 3 * SECOND),
        (Input::Once(OneOffFault::Restore { side: Side::Target, age }), 0),
    ]
}

fn wrong_target(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.pools[0].replicas = random.within(3..=4);
    setup.busy_percent = 90;
    vec![(Input::Timed(TimedFault::WrongTarget, random.within(MINUTE..=6 * MINUTE)), pause(random))]
}

fn crash_in_creation(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.cloud.lookup = random.one_of(&[Lookup::OnlyById, Lookup::OnlyById, Lookup::ByIdOrName]);
    setup.busy_percent = 90;
    let downtime = setup.creation_timeout + pause(random);
    vec![
        (Input::Once(OneOffFault::CrashInCreation { downtime }), 0),
        (pool(P::AutoscalerUp), MINUTE),
    ]
}

fn duplicate_id(_: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    let span = random.within(10 * SECOND..=5 * MINUTE);
    vec![(Input::Timed(TimedFault::DuplicateIds, span), 0), (pool(P::AutoscalerUp), pause(random))]
}

fn odd_node_names(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    match random.percent(50) {
        true => setup.cloud.reports_node_names = false,
        false => setup.cloud.node_names = NodeNames::TooLongForALabel,
    }
    setup.busy_percent = 90;
    vec![(first(M::Delete), pause(random))]
}

fn respelt_ids(_: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    vec![(Input::Once(OneOffFault::RespellIds), pause(random))]
}

fn mass_node_deletion(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.pools[0].replicas = random.within(3..=5);
    vec![(Input::Once(OneOffFault::DeleteNodes(random.one_of(&[2, 3, 9]))), pause(random))]
}

fn no_health_timeout(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.health_timeout = random.one_of(&[0, 0, -SECOND]);
    vec![(first(M::Break(Some(SECOND + pause(random)))), 0)]
}

fn absent_replicas(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.pools[0].is_autoscaled = random.percent(85);
    vec![(pool(P::DropReplicas), pause(random))]
}

fn mistyped_label(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.busy_percent = 90;
    let mistype = first(M::MistypeNodeLabel { as_other_node: random.percent(50) });
    let mut inputs = vec![(mistype, pause(random))];
    inputs.extend(random.percent(70).then_some((first(M::Delete), 0)));
    inputs
}

fn node_joins_at_a_hook(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.busy_percent = 90;
    let hook = M::Hook { before_drain: random.percent(20), span: MINUTE + 4 * pause(random) };
    vec![
        (pool(P::AutoscalerUp), random.within(SECOND..=6 * SECOND)),
        (Input::NewestMachine(hook), 0),
        (Input::NewestMachine(M::Delete), 0),
    ]
}

fn hooks(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.busy_percent = 90;
    let span = random.within(SECOND..=5 * MINUTE);
    let hook = M::Hook { before_drain: random.percent(50), span };
    vec![(first(hook), pause(random)), (change(random), 0)]
}

fn return_to_an_overdue_machine(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    let away = setup.health_timeout.max(0) + pause(random);
    vec![
        (first(M::Break(Some(away + MINUTE))), 2 * SECOND),
        (Input::Timed(TimedFault::Down(ProgramId::Machines), away), 0),
    ]
}

fn return_to_an_overdue_drain(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.busy_percent = 90;
    let away = setup.drain_timeout + pause(random);
    vec![
        closed_budget(away + 2 * MINUTE),
        (Input::Timed(TimedFault::Down(ProgramId::Machines), away), 0),
        (first(M::Delete), 0),
    ]
}

fn skewed_kubelets(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.kubelet_skew = random.one_of(&[-10 * MINUTE, -10 * MINUTE, 10 * MINUTE]);
    setup.busy_percent = 90;
    vec![
        closed_budget(3 * MINUTE),
        (first(M::Delete), pause(random)),
        (first(M::Break(Some(MINUTE))), 0),
    ]
}

fn silent_orphan(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.orphan_grace = MINUTE;
    setup.has_odd_pods = random.percent(40);
    vec![
        (Input::Once(OneOffFault::StrayVm), 0),
        (Input::Once(OneOffFault::StrayVm), 30 * SECOND),
        (Input::Timed(TimedFault::SilentOrphans, 5 * MINUTE), 0),
        // A new process lists the VMs at once.
        (Input::Timed(TimedFault::Down(ProgramId::Machines), SECOND), 0),
    ]
}

fn unlabelled_pool(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.pools[0].has_name_label = false;
    setup.pools[0].replicas = random.within(3..=4);
    let span = setup.health_timeout.max(0) + MINUTE;
    match random.percent(50) {
        true => vec![(Input::Timed(TimedFault::Partition(Some(0)), span), 0)],
        false => (0..3).map(|nth| (Input::Machine(nth, M::Break(Some(span))), 0)).collect(),
    }
}

fn false_not_found(_: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    let fault = DriverFault { code: Some(Code::NotFound), percent: 100, only_changes: true };
    let fault = random.one_of(&[TimedFault::Driver(fault), TimedFault::BlindCloud]);
    vec![(Input::Timed(fault, 20 * SECOND + pause(random)), 0), (first(M::Delete), 0)]
}

fn restored_manifest(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.cloud.second_creation = match random.percent(80) {
        true => SecondCreation::Adopts,
        false => SecondCreation::MakesTwin,
    };
    setup.cloud.node_names = random.one_of(&[NodeNames::Address, setup.cloud.node_names]);
    setup.cloud.lookup = random.one_of(&[Lookup::OnlyById, Lookup::OnlyById, Lookup::ByIdOrName]);
    vec![(first(M::RestoreFromManifest), pause(random))]
}

fn twins(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.cloud.second_creation = SecondCreation::MakesTwin;
    setup.cloud.is_slow_to_list = true;
    setup.cloud.lookup = random.one_of(&[Lookup::OnlyByName, Lookup::ByIdOrName]);
    setup.cloud.node_names = random.one_of(&[NodeNames::Machine, NodeNames::Address]);
    let crash = OneOffFault::CrashInCreation { downtime: 4 * SECOND };
    vec![(Input::Once(crash), 0), (pool(P::AutoscalerUp), MINUTE)]
}

fn odd_pods(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.has_odd_pods = true;
    setup.busy_percent = 90;
    let mut bind = || (first(M::BindPod(random.one_of(&PodKind::ALL))), 2 * SECOND);
    vec![bind(), bind(), (first(M::BindPod(PodKind::WithVolume)), 0), (first(M::Delete), 0)]
}

fn in_place_update(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.pools[0].strategy = PoolStrategy::InPlace { surge: random.one_of(&["0", "0", "1"]) };
    setup.busy_percent = 90;
    vec![(pool(P::Roll(2)), pause(random))]
}

fn migration(_: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    vec![(Input::Once(OneOffFault::Migration), MINUTE + pause(random))]
}

/// All that would cost a VM, under the emergency stop.
fn suspension(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    setup.busy_percent = 90;
    let span = random.percent(50).then_some(3 * MINUTE + pause(random));
    let trouble = [first(M::Break(None)), first(M::DeleteNode), Input::Once(OneOffFault::StrayVm)];
    vec![
        (change(random), pause(random)),
        (pool(P::Suspend(span)), pause(random)),
        (random.one_of(&trouble), 0),
        (change(random), 0),
    ]
}

fn network_outage(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    let span = 5 * setup.health_timeout.max(SECOND) + pause(random);
    vec![(Input::Timed(TimedFault::NetworkOutage(None), span), pause(random))]
}
