use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{from_value, json};

use super::*;

type Entries = BTreeMap<String, String>;

fn entries() -> impl Strategy<Value = Entries> {
    prop::collection::btree_map("[a-d]", r#"[<>&"\\uü]{0,3}"#, 0..4)
}

/// Has the entries as labels, as annotations and as taints.
fn template(entries: &Entries) -> NodeTemplate {
    let taint = |(key, value)| json!({"key": key, "value": value, "effect": "NoSchedule"});
    let taints: Vec<_> = entries.iter().map(taint).collect();
    let metadata = json!({"labels": entries, "annotations": entries});
    from_value(json!({"metadata": metadata, "spec": {"taints": taints}})).unwrap()
}

fn parts(node: &Node) -> [Entries; 3] {
    let mut annotations = node.annotations().clone();
    annotations.remove(LAST_APPLIED_TEMPLATE);
    let taints = node.spec.taints.iter();
    let taints: BTreeSet<_> = taints.map(|it| (it.key.clone(), value(it).to_owned())).collect();
    let entries =
        |map: &TextMap| map.iter().map(|(key, value)| (key.into(), value.into())).collect();
    [entries(node.labels()), entries(&annotations), taints.into_iter().collect()]
}

proptest! {
    #[test]
    fn a_node_has_its_last_template_and_what_others_gave_it(
        corrupt_record in r#".{0,9}|\{"metadata":(3|\{"labels":\[\]\})\}"#,
        templates in prop::collection::vec(entries(), 1..4),
    ) {
        let theirs = Entries::from([("theirs".to_owned(), "1".to_owned())]);
        let mut node = Node::default();
        apply(&mut node, &template(&theirs));
        node.set_annotation(LAST_APPLIED_TEMPLATE, corrupt_record);
        for mut entries in templates {
            apply(&mut node, &template(&entries));
            let applied = node.clone();
            apply(&mut node, &template(&entries));
            prop_assert_eq!(&node, &applied);
            entries.extend(theirs.clone());
            prop_assert_eq!(parts(&node), [(); 3].map(|()| entries.clone()));
        }
    }
}
