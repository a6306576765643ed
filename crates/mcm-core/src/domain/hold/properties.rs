use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const REASONS: [HoldReason; 4] =
    [HoldReason::Rollout, HoldReason::Preservation, HoldReason::Retention, HoldReason::Outage];

fn changes() -> impl Strategy<Value = Vec<(HoldReason, bool)>> {
    prop::collection::vec((select(&REASONS[..]), any::<bool>()), 0..12)
}

proptest! {
    #[test]
    fn the_list_is_a_set_that_holds_the_node_while_it_has_a_member(
        unknown in prop::collection::btree_set("[xyü]{1,3}", 0..3),
        separator in " ?,,? ?",
        changes in changes(),
    ) {
        let (mut node, machine) = (Node::default(), Machine::default());
        if !unknown.is_empty() {
            node.set_annotation(HELD_FOR, Vec::from_iter(unknown.clone()).join(&separator));
            node.set_annotation(SCALE_DOWN_DISABLED, "true");
            node.set_annotation(SCALE_DOWN_DISABLED_BY_MCM, "true");
        }
        let mut model: BTreeSet<&str> = unknown.iter().map(String::as_str).collect();
        for (reason, wanted) in changes {
            set_held(&mut node, &machine, reason, wanted);
            if wanted { model.insert(reason.as_str()) } else { model.remove(reason.as_str()) };
            prop_assert_eq!(&reasons(&node, &machine), &model);
            for key in [HELD_FOR, SCALE_DOWN_DISABLED, SCALE_DOWN_DISABLED_BY_MCM] {
                prop_assert_eq!(node.annotation(key).is_none(), model.is_empty());
            }
        }
    }

    #[test]
    fn someone_elses_hold_is_never_touched(list in ".{0,9}|rollout", changes in changes()) {
        let mut node = Node::default();
        node.set_annotation(SCALE_DOWN_DISABLED, "true");
        node.set_annotation(HELD_FOR, list);
        let before = node.clone();
        for (reason, wanted) in changes {
            set_held(&mut node, &Machine::default(), reason, wanted);
            prop_assert_eq!(&node, &before);
        }
    }
}
