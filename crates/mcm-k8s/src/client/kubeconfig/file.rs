//! Reads one kubeconfig file as kubectl does.

use std::path::Path;

use kube::config::Kubeconfig;
use serde_json::{Map, Value};

use super::{MALFORMED, NOT_TEXT, explain};

const PATHS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

pub(super) fn read(path: &Path) -> Result<Kubeconfig, String> {
    // kube 5.3 panics if UTF-16 is cut within a character. A pipe cannot be checked beforehand.
    let is_cut = |bytes: Vec<u8>| matches!(bytes[..], [0xFE | 0xFF, ..]) && bytes.len() % 2 == 1;
    if path.is_file() && std::fs::read(path).is_ok_and(is_cut) {
        return Err(NOT_TEXT.to_owned());
    }
    let parsed = std::panic::catch_unwind(|| Kubeconfig::read_from(path).map_err(explain));
    let parsed = parsed.map_err(|_| NOT_TEXT)??;
    // Serde's errors may quote credentials.
    let malformed = |_| format!("it {MALFORMED}");
    let mut fields = serde_json::to_value(parsed).map_err(malformed)?;
    if let Some(fields) = fields.as_object_mut() {
        // kubectl saves `current-context: ""`, which must not hide that of a later file.
        fields.retain(|_, value| value != "");
        let folder = path.parent().unwrap_or(Path::new("")).join("");
        for (list, member) in [("clusters", "cluster"), ("users", "user"), ("contexts", "context")]
        {
            let entries = fields.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            let members = entries.filter_map(|entry| entry.get_mut(member)?.as_object_mut());
            members.for_each(|settings| normalize(settings, &folder.to_string_lossy()));
        }
    }
    serde_json::from_value(fields).map_err(malformed)
}

/// To kubectl an empty value is absent, and base64 may be wrapped. kube accepts neither, and
/// resolves an empty path to the file's `folder`.
fn normalize(settings: &mut Map<String, Value>, folder: &str) {
    settings.retain(|key, value| {
        if let Value::String(base64) = value
            && key.ends_with("-data")
        {
            base64.retain(|c| !c.is_whitespace());
        }
        key == "cluster" || !(value == "" || (PATHS.contains(&&**key) && value == folder))
    });
}
