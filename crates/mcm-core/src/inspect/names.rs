//! Finds the object that a name on the command line means. A Node's name stands for its Machine.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use mcm_api::Machine;
use mcm_api::keys::{annotation, label};
use serde::Deserialize;

use super::{NotFound, Snapshot};
use crate::domain::node_identity::node_of;
use crate::object::{Kind, Meta, Node};

/// Why a name does not lead to one object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error(transparent)]
    NotFound(#[from] NotFound),
    /// The name could mean several machines, or the evidence for the only one is in doubt.
    #[error("{0}")]
    Unclear(String),
}

/// Whether the `managedFields` in a Machine's JSON show that its Node's name was last written by
/// someone who has written neither its provider ID nor its status, as `kubectl label` does.
pub fn is_relabelled(json: &str) -> bool {
    #[derive(Deserialize)]
    struct WithMetadata {
        metadata: ObjectMeta,
    }
    let Ok(WithMetadata { metadata }) = serde_json::from_str(json) else { return true };
    let entries = metadata.managed_fields.unwrap_or_default();
    let owners = |parent: &str, key: &str| {
        let owns = |entry: &&ManagedFieldsEntry| {
            let fields = entry.fields_v1.as_ref().and_then(|it| it.0.pointer(parent));
            fields.is_some_and(|fields| fields.get(format!("f:{key}")).is_some())
        };
        Vec::from_iter(entries.iter().filter(owns).map(|entry| &entry.manager))
    };
    let trusted = [owners("/f:spec", "providerID"), owners("/f:status", "currentStatus")].concat();
    let writers = [
        owners("/f:metadata/f:labels", label::NODE),
        owners("/f:metadata/f:annotations", annotation::NODE_NAME),
    ];
    writers.iter().any(|all| !all.is_empty() && !all.iter().any(|it| trusted.contains(it)))
}

impl Snapshot {
    /// The name of the Machine that has this name, or whose Node has it. `kind` is `Machine` or
    /// `Node` if the operator has said which is meant.
    pub fn find_machine(&self, kind: Option<Kind>, name: &str) -> Result<&str, NameError> {
        let own = self.store.get::<Machine>(name).filter(|_| kind != Some(Kind::Node));
        let mut found = Vec::from_iter(own.map(AsRef::as_ref));
        if kind != Some(Kind::Machine) {
            let is_new = |it: &&Machine| own.is_none_or(|own| own.name() != it.name());
            let machines = self.store.all::<Machine>().map(AsRef::as_ref).filter(is_new);
            found.extend(machines.filter(|it| self.node_name_of(it) == Some(name)));
        }
        match found[..] {
            [] => Err(self.not_found(&[kind.unwrap_or(Kind::Machine)], name).into()),
            [machine] if own.is_some() => Ok(machine.name()),
            [machine] => self.check_node_label(machine, name).map(|()| machine.name()),
            _ => {
                let names = Vec::from_iter(found.iter().map(|it| format!("machine/{}", it.name())));
                let names = names.join(" or ");
                Err(NameError::Unclear(format!("{name:?} could mean {names}; give one of those")))
            }
        }
    }

    /// Like [`Self::find_machine`], for a command that also takes a deployment. A bare name is a
    /// Machine's first, then a deployment's, then a Node's.
    pub fn find(&self, kind: Option<Kind>, name: &str) -> Result<(Kind, &str), NameError> {
        const DEPLOYMENT: Kind = Kind::MachineDeployment;
        let is_free = kind.is_none() && self.store.object(Kind::Machine, name).is_none();
        match self.store.object(DEPLOYMENT, name) {
            Some(it) if is_free || kind == Some(DEPLOYMENT) => Ok((DEPLOYMENT, it.name())),
            None if kind == Some(DEPLOYMENT) => Err(self.not_found(&[DEPLOYMENT], name).into()),
            _ => match self.find_machine(kind, name) {
                Err(NameError::NotFound(_)) if kind.is_none() => {
                    Err(self.not_found(&[Kind::Machine, DEPLOYMENT], name).into())
                }
                found => Ok((Kind::Machine, found?)),
            },
        }
    }

    /// The names of the machines' Nodes, also of those that cannot be seen.
    pub fn node_names(&self) -> impl Iterator<Item = &str> {
        self.store.all::<Machine>().filter_map(|machine| self.node_name_of(machine))
    }

    /// The label `node` counts only while no visible Node contradicts it.
    pub(super) fn node_name_of<'a>(&'a self, machine: &'a Machine) -> Option<&'a str> {
        let is_unseen = |name: &&str| !self.has_nodes || self.store.get::<Node>(name).is_none();
        self.real_node_of(machine).map(Meta::name).or(machine.node_name().filter(is_unseen))
    }

    /// The machine's Node, unless that is a placeholder.
    pub(super) fn real_node_of(&self, machine: &Machine) -> Option<&Node> {
        self.has_nodes.then(|| node_of(&self.store, machine)).flatten()
    }

    /// Without the Node and its provider ID, only a label that the controller wrote is believed.
    fn check_node_label(&self, machine: &Machine, node: &str) -> Result<(), NameError> {
        if self.real_node_of(machine).is_some() || !self.relabelled.contains(machine.name()) {
            return Ok(());
        }
        Err(NameError::Unclear(format!(
            "only the label node of machine/{name} says that {node:?} is its Node, and its \
             controller did not write that label; give machine/{name} if you mean that machine{}",
            if self.has_nodes { "" } else { ", or --target-kubeconfig to check the Node" },
            name = machine.name(),
        )))
    }
}
