//! How the drivers of real clouds behave. `docs/reference/clouds.md` describes each.

use mcm_provider::Code;

use super::hazards::HazardInputs;
use super::{
    CloudBehavior, DriverFault, IdSpelling, Input, Lookup, NodeNames, OneOffFault, PoolAction,
    SecondCreation, TimedFault,
};
use crate::clock::SECOND;
use crate::coverage::Feature;
use crate::random::Random;

/// Adds a driver's own behaviour to what all have in common.
type Imitation = fn(CloudBehavior) -> CloudBehavior;

/// Each driver, under the name by which its histories are counted.
const REAL_DRIVERS: [(Feature, Imitation); 7] = [
    (Feature::Azure, |common| CloudBehavior {
        lookup: Lookup::OnlyByName,
        id_spelling: IdSpelling::LongerOnNode,
        lists_all_classes: true,
        lists_leftovers: true,
        deletes_absent_vms: true,
        delete_wait: 35 * SECOND,
        ..common
    }),
    (Feature::Gcp, |common| CloudBehavior {
        lookup: Lookup::OnlyByName,
        id_spelling: IdSpelling::LongerOnNode,
        lists_all_classes: true,
        second_creation: SecondCreation::Fails,
        ..common
    }),
    // The waits are scaled like the driver timeout, which this deletion can exceed.
    (Feature::OpenStack, |common| CloudBehavior {
        lookup: Lookup::NoStatus,
        second_creation: SecondCreation::AdoptsOrDestroys,
        deletes_absent_vms: true,
        create_wait: 35 * SECOND,
        delete_wait: 50 * SECOND,
        ..common
    }),
    (Feature::Alicloud, |common| CloudBehavior {
        lookup: Lookup::StatusByName,
        second_creation: SecondCreation::MakesTwin,
        node_names: NodeNames::Address,
        ..common
    }),
    (Feature::Stackit, |common| CloudBehavior {
        lookup: Lookup::OnlyById,
        deletes_absent_vms: true,
        ..common
    }),
    (Feature::MetalStack, |common| CloudBehavior {
        lookup: Lookup::OnlyById,
        second_creation: SecondCreation::MakesTwin,
        deletes_absent_vms: true,
        ..common
    }),
    (Feature::Hetzner, |common| CloudBehavior {
        second_creation: SecondCreation::DestroysVm,
        status_hides_errors: true,
        status_zeroes_id: true,
        deletes_absent_vms: true,
        ..common
    }),
];

/// Gives one history in three a real driver, and some of the others odd provider IDs. Drivers differ
/// most in a creation that goes wrong, so many of these get the inputs for one.
pub(super) fn draw(cloud: &mut CloudBehavior, random: &mut Random) -> HazardInputs {
    if random.percent(33) {
        let (name, behavior) = random.one_of(&REAL_DRIVERS);
        *cloud = behavior(CloudBehavior {
            real_driver: Some(name),
            lacks_initialization: true,
            reports_node_names: true,
            is_slow_to_list: cloud.is_slow_to_list,
            lists_all_classes: cloud.lists_all_classes,
            ..CloudBehavior::default()
        });
        return if random.percent(50) { troubled_creation(random) } else { Vec::new() };
    }
    cloud.errors_name_the_vm = random.percent(30);
    if random.percent(10) {
        cloud.id_spelling = IdSpelling::EndsInZero;
    }
    let is_odd = cloud.errors_name_the_vm || cloud.id_spelling == IdSpelling::EndsInZero;
    if is_odd && random.percent(30) { troubled_creation(random) } else { Vec::new() }
}

/// A crash inside a creation, while the driver's calls fail now and then.
fn troubled_creation(random: &mut Random) -> HazardInputs {
    let downtime = random.within(SECOND..=30 * SECOND);
    let any = random.one_of(Code::ALL);
    let code = Some(random.one_of(&[Code::Unavailable, any, any]));
    let fault = DriverFault { code, percent: 60, only_changes: false };
    vec![
        (Input::Once(OneOffFault::CrashInCreation { downtime }), 0),
        (Input::Pool(0, PoolAction::AutoscalerUp), random.one_of(&[0, 5 * SECOND])),
        (Input::Timed(TimedFault::Driver(fault), downtime + 40 * SECOND), 0),
    ]
}
