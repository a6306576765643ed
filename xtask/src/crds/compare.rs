//! Finds every difference between two sets of CRDs.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use serde_json::{Map, Value};

/// One line for each place where the specs differ, starting with the path to that place.
pub(super) fn differences(
    ours: &[CustomResourceDefinition],
    theirs: &[CustomResourceDefinition],
) -> Result<Vec<String>> {
    let mut found = Vec::new();
    compare("", Some(&specs_by_name(ours)?), Some(&specs_by_name(theirs)?), &mut found);
    Ok(found)
}

fn specs_by_name(crds: &[CustomResourceDefinition]) -> Result<Value> {
    let mut specs = Map::new();
    for crd in crds {
        let mut spec = serde_json::to_value(&crd.spec)?;
        normalise(&mut spec);
        let name = crd.name_any();
        ensure!(specs.insert(name.clone(), spec).is_none(), "{name} is defined twice");
    }
    Ok(specs.into())
}

/// Removes what the API server does not act on: descriptions, and the order within sets.
fn normalise(value: &mut Value) {
    match value {
        Value::Object(members) => {
            // A field that is itself called `description` has a schema here, not a string.
            members.retain(|key, member| key != "description" || !member.is_string());
            for (key, member) in members {
                if let ("required" | "shortNames", Value::Array(set)) = (key.as_str(), &mut *member)
                {
                    set.sort_by_key(Value::to_string);
                }
                normalise(member);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalise),
        _ => {}
    }
}

fn compare(path: &str, ours: Option<&Value>, theirs: Option<&Value>, found: &mut Vec<String>) {
    match (ours, theirs) {
        _ if ours == theirs => {}
        (Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
            for key in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
                let path = if path.is_empty() { key.clone() } else { format!("{path}/{key}") };
                compare(&path, ours.get(key), theirs.get(key), found);
            }
        }
        (Some(Value::Array(ours)), Some(Value::Array(theirs)))
            if ours.iter().any(Value::is_object) =>
        {
            for index in 0..ours.len().max(theirs.len()) {
                compare(&format!("{path}/{index}"), ours.get(index), theirs.get(index), found);
            }
        }
        _ => found.push(format!("{path}: ours is {}, theirs is {}", show(ours), show(theirs))),
    }
}

fn show(value: Option<&Value>) -> String {
    match value {
        None => "absent".to_owned(),
        Some(Value::Object(_)) => "present".to_owned(),
        Some(value) => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SETS: &str = "machinesets.machine.sapcloud.io";
    const SPEC: &str = "versions/0/schema/openAPIV3Schema/properties/spec/properties";
    const STATUS: &str = "versions/0/schema/openAPIV3Schema/properties/status/properties";

    /// Our CRDs, with the member at `path` in MachineSet's replaced. Null removes it.
    fn edited(path: &str, value: Value) -> Vec<CustomResourceDefinition> {
        let mut crds = mcm_api::crds();
        let crd = crds.iter_mut().find(|crd| crd.name_any() == SETS).unwrap();
        let mut spec = serde_json::to_value(&crd.spec).unwrap();
        let pointer = format!("/{path}");
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        match (spec.pointer_mut(parent).unwrap(), value) {
            (Value::Array(items), Value::Null) => drop(items.remove(key.parse().unwrap())),
            (Value::Object(members), Value::Null) => drop(members.remove(key).unwrap()),
            (parent, value) => parent[key] = value,
        }
        crd.spec = serde_json::from_value(spec).unwrap();
        crds
    }

    #[test]
    fn each_kind_of_difference_is_reported_by_path_in_both_directions() {
        for (path, value) in [
            (format!("{SPEC}/extra"), json!({"type": "string"})),
            (format!("{SPEC}/replicas"), json!(null)),
            (format!("{SPEC}/replicas/type"), json!("string")),
            (format!("{SPEC}/replicas/format"), json!("int64")),
            (format!("{SPEC}/replicas/pattern"), json!("^1$")),
            (format!("{SPEC}/replicas/nullable"), json!(true)),
            (format!("{SPEC}/replicas/default"), json!(1)),
            (format!("{SPEC}/replicas/enum"), json!([1, 2])),
            (format!("{SPEC}/replicas/x-kubernetes-int-or-string"), json!(true)),
            (format!("{SPEC}/selector/x-kubernetes-map-type"), json!(null)),
            (
                format!("{SPEC}/selector/properties/matchLabels/additionalProperties/type"),
                json!("x"),
            ),
            (format!("{SPEC}/template/x-kubernetes-preserve-unknown-fields"), json!(true)),
            (format!("{STATUS}/failedMachines/x-kubernetes-list-type"), json!("set")),
            (format!("{STATUS}/machineSetCondition/items/required"), json!(["type"])),
            (format!("{STATUS}/lastOperation/properties/description"), json!(null)),
            ("versions/0/subresources/status".to_owned(), json!(null)),
            ("versions/0/subresources/scale/labelSelectorPath".to_owned(), json!(".status.x")),
            ("versions/0/additionalPrinterColumns/3".to_owned(), json!(null)),
            ("versions/0/additionalPrinterColumns/0/jsonPath".to_owned(), json!(".spec.x")),
            ("versions/0/additionalPrinterColumns/0/priority".to_owned(), json!(1)),
            ("versions/0/served".to_owned(), json!(false)),
            ("names/listKind".to_owned(), json!("Sets")),
            ("names/shortNames".to_owned(), json!(["mcs", "ms"])),
            ("scope".to_owned(), json!("Cluster")),
        ] {
            let (ours, theirs) = (mcm_api::crds(), edited(&path, value));
            for found in [differences(&ours, &theirs), differences(&theirs, &ours)] {
                let found = found.unwrap();
                let places: Vec<_> = found.iter().filter_map(|it| it.split(':').next()).collect();
                assert_eq!(places, [format!("{SETS}/{path}")]);
            }
        }
    }

    #[test]
    fn descriptions_and_the_order_of_required_fields_are_no_difference() {
        for (path, value) in [
            (format!("{SPEC}/replicas/description"), json!("Other words")),
            ("versions/0/additionalPrinterColumns/0/description".to_owned(), json!("Words")),
            (format!("{STATUS}/machineSetCondition/items/required"), json!(["type", "status"])),
        ] {
            assert_eq!(differences(&mcm_api::crds(), &edited(&path, value)).unwrap(), [""; 0]);
        }
    }

    #[test]
    fn a_missing_or_repeated_crd_is_named() {
        let ours = mcm_api::crds();
        let found = differences(&ours, &ours[..3]).unwrap();
        assert_eq!(found, [format!("{SETS}: ours is present, theirs is absent")]);
        let error = differences(&ours, &[ours[3].clone(), ours[3].clone()]).unwrap_err();
        assert_eq!(error.to_string(), format!("{SETS} is defined twice"));
    }
}
