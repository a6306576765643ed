//! How the drivers of real clouds behave. `docs/clouds.md` describes each.

use super::{CloudBehavior, IdSpelling, Lookup, NodeNames, SecondCreation};
use crate::clock::SECOND;
use crate::coverage::Feature;
use crate::random::Random;

/// Each driver, under the name by which its histories are counted.
const REAL_DRIVERS: [(Feature, fn(CloudBehavior) -> CloudBehavior); 6] = [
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
    (Feature::Hetzner, |common| CloudBehavior {
        second_creation: SecondCreation::DestroysVm,
        status_hides_errors: true,
        status_zeroes_id: true,
        deletes_absent_vms: true,
        ..common
    }),
];

/// Gives one history in three a real driver, and some of the others odd provider IDs.
pub(super) fn draw(cloud: &mut CloudBehavior, random: &mut Random) {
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
        return;
    }
    cloud.errors_name_the_vm = random.percent(30);
    if random.percent(10) {
        cloud.id_spelling = IdSpelling::EndsInZero;
    }
}
