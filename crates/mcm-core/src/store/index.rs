//! The indexes of the caches, like client-go's indexers.

use std::borrow::Cow;

use k8s_openapi::api::storage::v1::VolumeAttachment;
use mcm_api::Machine;
use mcm_api::keys::{annotation, label};

use crate::object::{Kind, Meta, Node, Object, provider_id};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Index {
    /// Machines and sets by their controller's UID. The empty value finds the ownerless ones.
    Controller,
    /// Machines by their `node` label, and VolumeAttachments by their node.
    Node,
    /// Machines by the name of their class.
    Class,
    /// Machines by their group for the replacement limit.
    Group,
    /// Machines by their provider ID.
    ProviderId,
    /// Machines and Nodes by what all spellings of their provider ID have in common.
    Vm,
    /// Machines that are retained, or about to be, by the deployment or set that they leave.
    RetainedFrom,
    /// Machines that are retained, all under the empty value.
    Retained,
    /// Machines that are being deleted, all under the empty value.
    Deleting,
    /// Nodes by the Machine that their label names.
    Machine,
    /// VolumeAttachments by their PersistentVolume.
    Volume,
}

/// The index values under which an object is found.
pub(crate) fn entries(object: &Object) -> Vec<(Index, Cow<'_, str>)> {
    let mut entries = Vec::new();
    if matches!(object.kind(), Kind::Machine | Kind::MachineSet) {
        let mut owners = object.metadata().owner_references.iter().flatten();
        let controller = owners.find(|owner| owner.controller == Some(true));
        entries.push((Index::Controller, Some(controller.map_or("", |owner| owner.uid.as_str()))));
    }
    if let Some(machine) = object.get::<Machine>() {
        let provider_id = machine.spec.provider_id.as_str();
        let leaving = machine.annotation(annotation::LEAVING_FOR_RETENTION);
        entries.extend([
            (Index::RetainedFrom, machine.label(label::RETAINED_FROM).or(leaving)),
            (Index::Retained, machine.label(label::RETAINED_FROM).map(|_| "")),
            (Index::Deleting, machine.is_deleting().then_some("")),
            (Index::Node, machine.node_name()),
            (Index::Class, Some(machine.spec.class.name.as_str())),
            (Index::Group, machine.label(label::GROUP)),
            (Index::ProviderId, (!provider_id.is_empty()).then_some(provider_id)),
        ]);
    }
    if let Some(node) = object.get::<Node>() {
        entries.push((Index::Machine, node.label(label::MACHINE_NAME)));
    }
    if let Some(attachment) = object.get::<VolumeAttachment>() {
        entries.extend([
            (Index::Node, Some(attachment.spec.node_name.as_str())),
            (Index::Volume, attachment.spec.source.persistent_volume_name.as_deref()),
        ]);
    }
    let of_machine = object.get::<Machine>().map(|machine| machine.spec.provider_id.as_str());
    let id = of_machine.or_else(|| object.get::<Node>().map(|node| provider_id::of_node(node)));
    let vm = id.and_then(provider_id::key).map(|key| (Index::Vm, key));
    let present = entries.into_iter().filter_map(|(index, value)| Some((index, value?.into())));
    present.chain(vm).collect()
}
