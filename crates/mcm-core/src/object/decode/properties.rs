use mcm_api::MachineSet;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::{Kind, Object};

const KINDS: [Kind; 7] = [
    Kind::Machine,
    Kind::MachineSet,
    Kind::MachineDeployment,
    Kind::MachineClass,
    Kind::Secret,
    Kind::Node,
    Kind::Pod,
];
const FIELDS: &str = "spec|status|data|replicas|template|metadata|labels|class|name|conditions";
const SECRET: &str = "hunter2!";

fn value() -> impl Strategy<Value = Value> {
    let leaves = [json!(null), json!(true), json!(3), json!(1e30), json!(u64::MAX), json!(SECRET)];
    select(leaves.to_vec()).prop_recursive(4, 24, 3, |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::btree_map(FIELDS, inner, 0..4).prop_map(|it| json!(it)),
        ]
    })
}

fn set() -> Value {
    json!({
        "metadata": {"name": "a"},
        "spec": {
            "replicas": 7,
            "minReadySeconds": 1,
            "selector": {"matchLabels": {"name": "a"}},
            "template": {"metadata": {"labels": {"name": "a"}}, "spec": {"class": {"name": "c"}}},
        },
        "status": {"readyReplicas": 1},
    })
}

proptest! {
    #[test]
    fn an_object_with_metadata_never_looks_absent(
        members in prop::collection::btree_map("spec|status|data|provider", value(), 0..4),
    ) {
        let mut json = json!(members);
        json["metadata"] = json!({"name": "a", "uid": "u", "finalizers": ["f"]});
        for kind in KINDS {
            let object = Object::decode(kind, &json.to_string())?;
            prop_assert_eq!(&json!(object.metadata()), &json["metadata"]);
            let problem = object.decode_error().unwrap_or_default();
            prop_assert!(kind != Kind::Secret || !problem.contains(SECRET), "{problem}");
        }
    }

    #[test]
    fn one_bad_field_is_named_and_costs_no_other(
        field in select(&[
            "spec.minReadySeconds",
            "spec.selector.matchLabels.name",
            "spec.template.metadata.labels.name",
            "spec.template.spec.class.name",
            "status.readyReplicas",
        ][..]),
        inner in value(),
    ) {
        let mut json = set();
        *json.pointer_mut(&format!("/{}", field.replace('.', "/"))).unwrap() = json!([inner]);
        let object = Object::decode(Kind::MachineSet, &json.to_string())?;
        prop_assert!(object.decode_error().is_some_and(|it| it.starts_with(field)), "{:?}", object.decode_error());
        prop_assert_eq!(object.get::<MachineSet>().unwrap().spec.replicas, 7);
    }

    #[test]
    fn other_text_and_an_object_that_is_cut_short_are_errors(text in ".*", cut: Index) {
        let whole = set().to_string();
        for kind in KINDS {
            prop_assert!(Object::decode(kind, &text).is_err());
            prop_assert!(Object::decode(kind, &whole[..cut.index(whole.len())]).is_err());
        }
    }
}
