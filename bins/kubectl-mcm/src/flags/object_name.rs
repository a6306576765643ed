//! Arguments of the form `NAME` or `KIND/NAME`.

use std::fmt;

use mcm_core::Kind;
use mcm_core::inspect::{NameError, Snapshot};

/// A name as the operator typed it, or that of the object that it was found to mean.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ObjectName {
    /// `None` for a bare name that may be of several kinds.
    pub(crate) kind: Option<Kind>,
    pub(crate) name: String,
}

impl ObjectName {
    /// The Machine that has this name, or whose Node has it.
    pub(crate) fn find_machine(&self, snapshot: &Snapshot) -> Result<Self, NameError> {
        let name = snapshot.find_machine(self.kind, &self.name)?.to_owned();
        Ok(Self { kind: Some(Kind::Machine), name })
    }

    /// The Machine or MachineDeployment that this name means.
    pub(crate) fn find(&self, snapshot: &Snapshot) -> Result<Self, NameError> {
        let (kind, name) = snapshot.find(self.kind, &self.name)?;
        Ok(Self { kind: Some(kind), name: name.to_owned() })
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kind) = self.kind {
            write!(f, "{}/", kind.resource().kind.to_lowercase())?;
        }
        f.write_str(&self.name)
    }
}

pub(super) fn any_kind(text: &str) -> Result<ObjectName, String> {
    // A name from a file with CRLF line ends, or from a spreadsheet, comes with white space.
    let text = text.trim();
    let Some((resource, name)) = text.split_once('/') else {
        return Ok(ObjectName { kind: None, name: text.to_owned() });
    };
    let resource = resource.to_lowercase();
    let kind = match resource.strip_suffix(".machine.sapcloud.io").unwrap_or(&resource) {
        "machine" | "machines" | "mc" => Kind::Machine,
        "machinedeployment" | "machinedeployments" | "mcd" => Kind::MachineDeployment,
        "node" | "nodes" | "no" => Kind::Node,
        _ => return Err("the kind must be machine, node or machinedeployment".to_owned()),
    };
    Ok(ObjectName { kind: Some(kind), name: name.to_owned() })
}

/// A provider ID has slashes of its own, as in `aws:///eu-west-1a/i-0abc`.
pub(super) fn name_or_provider_id(text: &str) -> Result<ObjectName, String> {
    match text.contains("://") {
        true => Ok(ObjectName { kind: None, name: text.trim().to_owned() }),
        false => any_kind(text),
    }
}

pub(super) fn machine(text: &str) -> Result<ObjectName, String> {
    let name = Some(any_kind(text)?).filter(|it| it.kind != Some(Kind::MachineDeployment));
    name.ok_or_else(|| "it must be a Machine or its Node".to_owned())
}

pub(super) fn deployment(text: &str) -> Result<ObjectName, String> {
    match any_kind(text)? {
        ObjectName { kind: None | Some(Kind::MachineDeployment), name } => {
            Ok(ObjectName { kind: Some(Kind::MachineDeployment), name })
        }
        _ => Err("it must be a MachineDeployment".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_have_its_kind_but_no_other() {
        for (text, want) in [
            ("a", Some("a")),
            (" a\r", Some("a")),
            ("mc/a", Some("machine/a")),
            ("Machine.machine.sapcloud.io/a.b", Some("machine/a.b")),
            ("node/a", Some("node/a")),
            ("no/a", Some("node/a")),
            ("mcd/a", None),
            ("machine.cluster.x-k8s.io/a", None),
        ] {
            assert_eq!(machine(text).ok().map(|it| it.to_string()).as_deref(), want, "{text}");
        }
        assert!(deployment("node/a").is_err());
    }
}
