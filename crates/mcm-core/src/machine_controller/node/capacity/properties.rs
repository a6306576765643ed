use proptest::prelude::*;

use super::*;

fn resources() -> impl Strategy<Value = Resources> {
    prop::collection::btree_map("[a-d]", "[1-9][0-9]?(m|k|Gi)?".prop_map(Quantity), 0..4)
}

proptest! {
    #[test]
    fn a_node_has_its_last_virtual_capacity_and_its_own(
        corrupt_record in r#".{0,9}|\{"cpu":\[\]\}|\["cpu"\]"#,
        editions in prop::collection::vec(resources(), 1..4),
    ) {
        let own = Resources::from([("cpu".to_owned(), Quantity("4".to_owned()))]);
        let mut node = Node::default();
        VirtualCapacity(&own).apply(&mut node);
        node.set_annotation(RECORD, corrupt_record);
        for mut resources in editions {
            let wanted = VirtualCapacity(&resources);
            wanted.apply(&mut node);
            wanted.record_if_applied(&mut node);
            prop_assert!(wanted.is_applied(&node));
            prop_assert_eq!(&recorded(&node).unwrap_or_default(), &resources);
            resources.extend(own.clone());
            prop_assert_eq!(serde_json::json!(node.status.capacity), serde_json::json!(resources));
        }
    }
}
