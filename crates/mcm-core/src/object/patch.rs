//! Turns "before" and "after" into a JSON merge patch, so that untouched fields survive.

use serde_json::{Map, Value};

/// The members that differ. An empty map or list equals an absent one.
pub(crate) fn difference(before: &Value, after: &Value) -> Map<String, Value> {
    let nothing = Map::new();
    let before = before.as_object().unwrap_or(&nothing);
    let after = after.as_object().unwrap_or(&nothing);
    let added = after.keys().filter(|key| !before.contains_key(*key));
    let changes = before.keys().chain(added).filter_map(|key| {
        let old = before.get(key).unwrap_or(&Value::Null);
        let new = after.get(key).unwrap_or(&Value::Null);
        let change = match (old, new) {
            // An empty object can mean something, as `rollbackTo: {}` does, so its removal counts.
            (Value::Object(members), Value::Null) if members.is_empty() => Value::Null,
            _ if old == new || (is_empty(old) && is_empty(new)) => return None,
            (Value::Object(_), Value::Object(_)) => {
                Value::Object(Some(difference(old, new)).filter(|inner| !inner.is_empty())?)
            }
            _ => new.clone(),
        };
        Some((key.clone(), change))
    });
    changes.collect()
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.values().all(is_empty),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_changed_is_in_the_patch() {
        for (before, after, want) in [
            (
                json!({"a": {"b": 1, "c": 2}}),
                json!({"a": {"b": 1, "c": 3}}),
                json!({"a": {"c": 3}}),
            ),
            (json!({"a": {"b": 1}}), json!({"a": {}}), json!({"a": {"b": null}})),
            (json!({"a": 1}), json!({}), json!({"a": null})),
            (json!({"a": {}}), json!({}), json!({"a": null})),
            (json!({"a": [1, 2]}), json!({"a": [1]}), json!({"a": [1]})),
            (json!({}), json!({"a": {"b": ""}}), json!({"a": {"b": ""}})),
            (json!({}), json!({"a": {"b": []}}), json!({})),
            (json!({"a": {"b": 1, "c": null}}), json!({"a": {"b": 1}}), json!({})),
        ] {
            assert_eq!(Value::Object(difference(&before, &after)), want, "{before} to {after}");
        }
    }
}
