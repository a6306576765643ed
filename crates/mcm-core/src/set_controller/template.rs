//! Compares and hashes machine templates, and so tells a deployment's new set from its old ones.

use mcm_api::keys::{annotation, label};
use mcm_api::{MachineDeployment, MachineSet, MachineTemplate};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::object::Meta;

/// The fields of `ObjectMeta` that our template type keeps untyped.
const OTHER_METADATA: [&str; 12] = [
    "name",
    "generateName",
    "namespace",
    "selfLink",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "ownerReferences",
    "managedFields",
];

/// The parts of a template whose change starts a rollout.
///
/// The comparison must be no stricter than upstream's, or switching from upstream to this
/// controller would replace every machine.
#[derive(Debug, PartialEq)]
pub(super) struct TemplateIdentity(Value);

impl TemplateIdentity {
    pub(super) fn of(template: &MachineTemplate) -> Self {
        let (metadata, spec) = (&template.metadata, &template.spec);
        let mut labels = metadata.labels.clone();
        labels.retain(|key, value| key != label::TEMPLATE_HASH && !value.is_empty());
        let other = OTHER_METADATA.map(|key| metadata.other.get(key).and_then(without_blanks));
        let (annotations, finalizers) = (&metadata.annotations, &metadata.finalizers);
        let source = [&spec.class.name, &spec.class.api_group, &spec.provider_id];
        Self(json!([labels, annotations, finalizers, other, source]))
    }

    /// The value of the `machine-template-hash` label. It need not equal upstream's: sets are
    /// matched by their templates, and a stored hash is never verified.
    pub(super) fn hash(&self, collisions: i32) -> String {
        let digest =
            Sha256::new().chain_update(self.0.to_string()).chain_update(collisions.to_le_bytes());
        let bytes = digest.finalize().into_iter().take(4);
        bytes.fold(0u32, |number, byte| number << 8 | u32::from(byte)).to_string()
    }
}

/// The end of a set's name: its hash, in an alphabet that spells no words.
pub(super) fn suffix(hash: &str) -> String {
    let letter = |digit: char| "456789bcdf".chars().nth(digit.to_digit(10)? as usize);
    hash.chars().filter_map(letter).take(5).collect()
}

/// Drops zero values, which upstream's Go types cannot tell from absent ones.
fn without_blanks(value: &Value) -> Option<Value> {
    let value = match value {
        Value::Array(items) => items.iter().filter_map(without_blanks).collect(),
        Value::Object(members) => {
            let members = members.iter().filter_map(|(k, v)| Some((k.clone(), without_blanks(v)?)));
            Value::Object(Map::from_iter(members))
        }
        other => other.clone(),
    };
    (![json!(null), json!(""), json!(0), json!([]), json!({})].contains(&value)).then_some(value)
}

pub(crate) fn shares_template(deployment: &MachineDeployment, set: &MachineSet) -> bool {
    TemplateIdentity::of(&deployment.spec.template) == TemplateIdentity::of(&set.spec.template)
}

pub(crate) fn revision(set: &MachineSet) -> Option<i64> {
    set.annotation(annotation::REVISION)?.parse().ok()
}
