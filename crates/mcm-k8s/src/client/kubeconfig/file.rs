//! Reads one kubeconfig file as kubectl does.

use std::path::Path;

use kube::config::Kubeconfig;
use serde_json::{Map, Value};

use super::{MALFORMED, explain};

const PATHS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

/// The file is read once, since it may be a pipe.
pub(super) fn read(path: &Path) -> Result<Kubeconfig, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let text = decode(bytes).ok_or("it is neither UTF-8 nor UTF-16")?;
    let parsed = Kubeconfig::from_yaml(&text).map_err(explain)?;
    // Serde's errors may quote credentials.
    let malformed = |_| format!("it {MALFORMED}");
    let mut fields = serde_json::to_value(parsed).map_err(malformed)?;
    if let Some(fields) = fields.as_object_mut() {
        // kubectl saves `current-context: ""`, which must not hide that of a later file.
        fields.retain(|_, value| value != "");
        let folder = path.parent().unwrap_or(Path::new(""));
        for (list, member) in [("clusters", "cluster"), ("users", "user"), ("contexts", "context")]
        {
            let entries = fields.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            let members = entries.filter_map(|entry| entry.get_mut(member)?.as_object_mut());
            members.for_each(|settings| tidy(settings, folder));
        }
    }
    serde_json::from_value(fields).map_err(malformed)
}

fn decode(bytes: Vec<u8>) -> Option<String> {
    let unit = match bytes[..] {
        [0xFF, 0xFE, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] => u16::from_be_bytes,
        _ => return Some(String::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').to_owned()),
    };
    let ([_mark, pairs @ ..], []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

/// To kubectl an empty value is none, base64 may be wrapped, and a path starts at the file.
fn tidy(settings: &mut Map<String, Value>, folder: &Path) {
    let resolve = |path: &mut String| *path = folder.join(&path).to_string_lossy().into_owned();
    settings.retain(|key, value| value != "" || key == "cluster");
    for (key, value) in settings {
        match value {
            Value::String(path) if PATHS.contains(&key.as_str()) => resolve(path),
            Value::String(base64) if key.ends_with("-data") => {
                base64.retain(|c| !c.is_whitespace())
            }
            Value::Object(exec) if key == "exec" => match exec.get_mut("command") {
                // A bare name is looked for in `PATH`.
                Some(Value::String(path)) if path.contains(std::path::is_separator) => {
                    resolve(path)
                }
                _ => {}
            },
            _ => {}
        }
    }
}
