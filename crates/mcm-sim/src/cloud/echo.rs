//! Error texts that reveal the request's Secret, as those of a careless driver do.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

/// A Secret's data as text.
pub(super) type Data = BTreeMap<String, String>;

pub(super) fn data_of(secret: &Secret) -> Data {
    let entries = secret.data.iter().flatten();
    entries.map(|(key, value)| (key.clone(), String::from_utf8_lossy(&value.0).into())).collect()
}

/// Fills in the placeholders that [`InjectedError::message`](super::InjectedError::message) lists.
pub(super) fn fill_in(message: &str, data: &Data) -> String {
    let values = || data.values().map(String::as_str);
    let json = json!(data).to_string();
    let encoded: Vec<_> = values().map(|value| STANDARD.encode(value)).collect();
    message
        .replace("{secret}", &values().collect::<Vec<_>>().join(" "))
        .replace("{secret:json}", &json)
        .replace("{secret:base64}", &encoded.join(" "))
        .replace("{secret:json:base64}", &STANDARD.encode(&json))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_placeholder_shows_every_value() {
        let data = Data::from([("a".into(), "x\n".into()), ("b".into(), "y".into())]);
        for (message, want) in [
            ("got {secret}", "got x\n y"),
            ("{secret:json}", r#"{"a":"x\n","b":"y"}"#),
            ("{secret:base64}", "eAo= eQ=="),
            ("{secret:json:base64}", "eyJhIjoieFxuIiwiYiI6InkifQ=="),
        ] {
            assert_eq!(fill_in(message, &data), want);
        }
    }
}
