//! Reads the class and the Secrets from files. No error quotes a file, which may hold secrets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use mcm_api::MachineClass;
use mcm_api::k8s_openapi::ByteString;
use mcm_api::k8s_openapi::api::core::v1::Secret;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) fn class(path: &Path) -> Result<MachineClass> {
    read(path, "MachineClass")
}

/// Later files overlay earlier ones, and `stringData` overlays `data` as in an API server.
pub(crate) fn secret(paths: &[PathBuf]) -> Result<Secret> {
    let (mut metadata, mut data) = (None, BTreeMap::new());
    for path in paths {
        let secret: Secret = read(path, "Secret")?;
        metadata.get_or_insert(secret.metadata);
        data.extend(secret.data.into_iter().flatten());
        let texts = secret.string_data.into_iter().flatten();
        data.extend(texts.map(|(key, text)| (key, ByteString(text.into_bytes()))));
    }
    Ok(Secret { metadata: metadata.unwrap_or_default(), data: Some(data), ..Secret::default() })
}

fn read<T: DeserializeOwned>(path: &Path, kind: &str) -> Result<T> {
    let object = std::fs::read(path).map_err(Into::into).and_then(|bytes| parse(&bytes, kind));
    object.with_context(|| format!("cannot read a {kind} from {}", path.display()))
}

/// The YAML reader also decodes UTF-16, which PowerShell writes and kubectl reads.
fn parse<T: DeserializeOwned>(mut bytes: &[u8], kind: &str) -> Result<T> {
    let documents: Result<Vec<Value>, _> = serde_saphyr::read(&mut bytes).collect();
    let documents = documents.map_err(|error| match error.location() {
        Some(place) => anyhow!("line {} is not valid YAML or JSON", place.line()),
        None => anyhow!("it is not valid YAML or JSON"),
    })?;
    let objects = documents.iter().flat_map(|document| match document.get("items") {
        Some(Value::Array(items)) => items.as_slice(),
        _ => std::slice::from_ref(document),
    });
    let is_wanted = |object: &&Value| object.get("kind").is_some_and(|it| it == kind);
    match objects.filter(is_wanted).collect::<Vec<_>>().as_slice() {
        [object] => serde_path_to_error::deserialize(*object).map_err(|error| {
            let is_data = error.path().to_string().starts_with("data.");
            let want = if is_data { "is not base64" } else { "has the wrong type or value" };
            anyhow!("{} {want}", error.path())
        }),
        [] => bail!("it has no object with `kind: {kind}`"),
        several => bail!("it has {} of them; keep one", several.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "apiVersion: v1\nkind: Secret\ndata:\n  key: aHVudGVyMg==\n";

    #[test]
    fn a_secret_is_read_however_it_was_saved() {
        let marked = format!("\u{feff}{SECRET}");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
        let list = r#"{"kind": "List", "items": [
            {"apiVersion": "v1", "kind": "Secret", "data": {"key": "aHVudGVyMg=="}}]}"#;
        let files: [Vec<u8>; 5] = [
            marked.replace('\n', "\r\n").into(),
            format!("kind: MachineClass\n---\n{SECRET}---\n").into(),
            list.into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for file in files {
            let secret: Secret = parse(&file, "Secret").unwrap();
            assert_eq!(secret.data.unwrap()["key"].0, b"hunter2");
        }
    }

    #[test]
    fn a_mistake_is_named_and_not_quoted() {
        for (file, want) in [
            (SECRET.replace("aHVudGVyMg==", "hunter2!"), "data.key is not base64"),
            (SECRET.replace("aHVudGVyMg==", "hunter2: x"), "line 4 is not valid YAML or JSON"),
            (format!("{SECRET}---\n{SECRET}"), "it has 2 of them; keep one"),
            (String::new(), "it has no object with `kind: Secret`"),
        ] {
            assert_eq!(parse::<Secret>(file.as_bytes(), "Secret").unwrap_err().to_string(), want);
        }
    }
}
