//! Objects decode into our types and encode again with nothing lost.

#![cfg(test)]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mcm_api::{API_VERSION, Machine, MachineClass, MachineDeployment, MachineSet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const ALL_KINDS: [&str; 4] = ["Machine", "MachineClass", "MachineDeployment", "MachineSet"];

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The objects of our API in a YAML file, or in those below a folder.
fn objects(path: &Path) -> Vec<Value> {
    if path.is_dir() {
        let paths = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let is_wanted = |it: &PathBuf| {
            it.is_dir() || it.extension().is_some_and(|end| end == "yaml" || end == "yml")
        };
        return paths.filter(is_wanted).flat_map(|path| objects(&path)).collect();
    }
    let fail = |error: &dyn std::fmt::Display| -> ! { panic!("{}: {error}", path.display()) };
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| fail(&error));
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap_or_else(|it| fail(&it));
    documents.into_iter().filter(|document| document["apiVersion"] == API_VERSION).collect()
}

fn round_trip(object: &Value) -> Value {
    fn through<K: Serialize + DeserializeOwned>(object: &Value) -> Value {
        let decoded: K = serde_json::from_str(&object.to_string())
            .unwrap_or_else(|error| panic!("{error} in {object}"));
        serde_json::to_value(decoded).unwrap()
    }
    match object["kind"].as_str().unwrap() {
        "Machine" => through::<Machine>(object),
        "MachineClass" => through::<MachineClass>(object),
        "MachineDeployment" => through::<MachineDeployment>(object),
        "MachineSet" => through::<MachineSet>(object),
        kind => panic!("{kind} is no kind of ours"),
    }
}

/// Returns the kinds that were checked.
fn assert_unchanged(path: &Path) -> Vec<String> {
    let mut kinds = BTreeSet::new();
    for object in objects(path) {
        assert_eq!(round_trip(&object), object, "in {}", path.display());
        kinds.insert(object["kind"].as_str().unwrap().to_owned());
    }
    kinds.into_iter().collect()
}

/// Adds the paths that `schema` has and `value` lacks.
fn find_unset(path: &str, schema: &Value, value: &Value, unset: &mut Vec<String>) {
    if value.is_null() {
        return unset.push(path.to_owned());
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        find_unset(&format!("{path}.{name}"), property, &value[name], unset);
    }
    if let Some(item) = schema.get("items") {
        find_unset(&format!("{path}[0]"), item, &value[0], unset);
    }
}

#[test]
fn the_examples_come_back_unchanged() {
    let kinds = assert_unchanged(&in_crate("../../deploy/examples"));
    assert!(kinds.iter().any(|kind| kind == "MachineDeployment"), "only {kinds:?}");
}

#[test]
fn every_field_of_the_schema_comes_back_unchanged() {
    let path = in_crate("tests/fixtures/every-field.yaml");
    assert_eq!(assert_unchanged(&path), ALL_KINDS);

    let (objects, mut unset) = (objects(&path), Vec::new());
    for crd in mcm_api::crds() {
        let kind = &crd.spec.names.kind;
        let object = objects.iter().find(|object| object["kind"] == **kind).unwrap();
        let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap();
        find_unset(kind, &schema["openAPIV3Schema"], object, &mut unset);
    }
    // The three kinds share one type for this, which the Machine fills.
    unset.retain(|path| !path.contains(".spec.template.spec."));
    assert_eq!(unset, [""; 0], "the fixture lacks these fields");
}

#[test]
fn unknown_fields_and_values_come_back_unchanged() {
    assert_eq!(assert_unchanged(&in_crate("tests/fixtures/unknown-fields.yaml")), ALL_KINDS);
}

#[test]
fn a_quantity_that_is_a_number_comes_back_as_its_text() {
    let class = |cpu: Value| {
        json!({
            "apiVersion": API_VERSION, "kind": "MachineClass", "metadata": {"name": "a"},
            "nodeTemplate": {"capacity": {"cpu": cpu}, "instanceType": "m", "region": "r", "zone": "z"},
        })
    };
    assert_eq!(round_trip(&class(json!(2))), class(json!("2")));
}

#[test]
#[ignore = "needs Gardener's samples in MCM_UPSTREAM_DIR; `cargo xtask test` runs it if it has them"]
fn gardeners_samples_come_back_unchanged() {
    let folder = std::env::var_os("MCM_UPSTREAM_DIR").expect("MCM_UPSTREAM_DIR is not set");
    assert_eq!(assert_unchanged(&Path::new(&folder).join("examples")), ALL_KINDS);
}
