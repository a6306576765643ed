//! Converts between the protocol's messages and the types of `mcm_core`.

use jiff::SignedDuration;
use mcm_core::ErrorClass;
use mcm_core::autoscaler::{
    Instance, InstanceProgress, NodeGroup, NodeGroupError, NodeGroupOptions, NodeRef, TemplateNode,
};
use prost::Message;
use tonic::{Code, Status};

use crate::wire::{self, InstanceStateCode, kubernetes};

pub(crate) fn status(error: NodeGroupError) -> Status {
    let code = match error {
        NodeGroupError::UnknownGroup(_) => Code::NotFound,
        NodeGroupError::Invalid(_) => Code::InvalidArgument,
        NodeGroupError::Refused(_) => Code::FailedPrecondition,
        // The only code on which the autoscaler skips one group and continues with the others.
        NodeGroupError::NoTemplate(_) => Code::Unimplemented,
        NodeGroupError::Unavailable(_) => Code::Unavailable,
        // Not `Unavailable`, which invites a proxy to repeat the call.
        _ => Code::Unknown,
    };
    Status::new(code, error.to_string())
}

pub(crate) fn node(node: wire::NodeMessage) -> NodeRef {
    NodeRef::new(node.name, node.provider_id, &node.annotations)
}

pub(crate) fn groups(groups: Vec<NodeGroup>) -> wire::GroupList {
    wire::GroupList { node_groups: groups.into_iter().map(group).collect() }
}

pub(crate) fn group_of_node(found: Option<NodeGroup>) -> wire::GroupOfNode {
    wire::GroupOfNode { node_group: Some(found.map(group).unwrap_or_default()) }
}

fn group(NodeGroup { name, min_size, max_size, .. }: NodeGroup) -> wire::GroupMessage {
    let debug = format!("MachineDeployment {name} ({min_size} to {max_size})");
    wire::GroupMessage { id: name, min_size, max_size, debug }
}

pub(crate) fn instances(instances: Vec<Instance>) -> wire::Instances {
    wire::Instances { instances: instances.into_iter().map(instance).collect() }
}

fn instance(Instance { id, progress, .. }: Instance) -> wire::InstanceMessage {
    let (state, error_info) = match progress {
        InstanceProgress::Creating => (InstanceStateCode::Creating, None),
        InstanceProgress::Running => (InstanceStateCode::Running, None),
        InstanceProgress::Deleting => (InstanceStateCode::Deleting, None),
        InstanceProgress::Failing(error, error_message) => {
            let class = match error.class {
                ErrorClass::OutOfResources => wire::OUT_OF_RESOURCES,
                _ => wire::OTHER_ERROR,
            };
            let info = wire::InstanceErrorInfo { error_code: error.code, error_message, class };
            (InstanceStateCode::Creating, Some(info))
        }
    };
    wire::InstanceMessage {
        id,
        status: Some(wire::InstanceStatus { state: state.into(), error_info }),
    }
}

pub(crate) fn template(group: &str, template: TemplateNode) -> wire::Template {
    let TemplateNode { labels, taints, resources, .. } = template;
    let taints = taints.into_iter().map(|taint| kubernetes::Taint {
        key: taint.key,
        value: taint.value.unwrap_or_default(),
        effect: taint.effect,
    });
    let quantity = |(name, text)| (name, kubernetes::Quantity { text });
    let capacity: kubernetes::ResourceList = resources.into_iter().map(quantity).collect();
    let ready = kubernetes::Condition { kind: "Ready".to_owned(), status: "True".to_owned() };
    let node = kubernetes::TemplateNodeMessage {
        metadata: Some(kubernetes::Metadata { name: format!("{group}-template"), labels }),
        spec: Some(kubernetes::NodeSpec { taints: taints.collect() }),
        status: Some(kubernetes::NodeStatus {
            allocatable: capacity.clone(),
            capacity,
            conditions: vec![ready],
        }),
    };
    let bytes = node.encode_to_vec();
    wire::Template { node_info: bytes.clone(), node_bytes: bytes }
}

pub(crate) fn provision_time(defaults: &wire::Options) -> Option<SignedDuration> {
    either_duration(defaults.provision_duration, defaults.provision_time)
}

/// The response replaces all defaults, and a missing duration crashes older autoscalers.
pub(crate) fn options(
    defaults: Option<wire::Options>,
    own: NodeGroupOptions,
) -> wire::OptionsResponse {
    let Some(mut all) = defaults else { return wire::OptionsResponse { options: None } };
    for (own, threshold) in [
        (own.scale_down_utilization_threshold, &mut all.utilization_threshold),
        (own.scale_down_gpu_utilization_threshold, &mut all.gpu_utilization_threshold),
    ] {
        *threshold = own.unwrap_or(*threshold);
    }
    for (own, new, old) in [
        (own.scale_down_unneeded_time, &mut all.unneeded_duration, &mut all.unneeded_time),
        (own.scale_down_unready_time, &mut all.unready_duration, &mut all.unready_time),
        (own.max_node_provision_time, &mut all.provision_duration, &mut all.provision_time),
    ] {
        let time = own.or(either_duration(*new, *old)).unwrap_or_default();
        let nanoseconds = time.as_nanos().try_into().unwrap_or(i64::MAX);
        *new = Some(wire::ProtobufDuration { seconds: time.as_secs(), nanos: time.subsec_nanos() });
        *old = Some(kubernetes::MetaDuration { nanoseconds });
    }
    wire::OptionsResponse { options: Some(all) }
}

fn either_duration(
    new: Option<wire::ProtobufDuration>,
    old: Option<kubernetes::MetaDuration>,
) -> Option<SignedDuration> {
    let nanoseconds = SignedDuration::from_nanos;
    let new = new.map(|it| {
        SignedDuration::from_secs(it.seconds).saturating_add(nanoseconds(it.nanos.into()))
    });
    new.or(old.map(|it| nanoseconds(it.nanoseconds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes are written out, since no other test here would notice a wrong field number.
    #[test]
    fn options_are_returned_in_both_the_old_and_the_new_fields() {
        let scale_down_unready_time = Some(SignedDuration::from_nanos(9));
        let own = NodeGroupOptions { scale_down_unready_time, ..NodeGroupOptions::default() };
        let old_request: &[u8] = &[0x1a, 2, 8, 1, 0x22, 2, 8, 2, 0x2a, 2, 8, 3, 0x38, 1];
        let new_request: &[u8] = &[0x38, 1, 0x42, 2, 16, 1, 0x4a, 2, 16, 2, 0x52, 2, 16, 3];
        let response = [
            [0x1a, 2, 8, 1, 0x22, 2, 8, 9, 0x2a, 2, 8, 3].as_slice(),
            &[0x38, 1, 0x42, 2, 16, 1, 0x4a, 2, 16, 9, 0x52, 2, 16, 3],
        ];
        for request in [old_request, new_request] {
            let defaults = wire::Options::decode(request).unwrap();
            assert_eq!(provision_time(&defaults), Some(SignedDuration::from_nanos(3)));
            let options = options(Some(defaults), own).options.unwrap();
            assert_eq!(options.encode_to_vec(), response.concat());
        }
        assert_eq!(options(None, own).options, None);
    }

    #[test]
    fn a_duration_at_the_limit_overflows_nothing() {
        let longest = Some(wire::ProtobufDuration { seconds: i64::MAX, nanos: i32::MAX });
        let defaults = wire::Options { unneeded_duration: longest, ..wire::Options::default() };
        let response = options(Some(defaults), NodeGroupOptions::default()).options.unwrap();
        let nanoseconds = |time: Option<kubernetes::MetaDuration>| time.unwrap().nanoseconds;
        assert_eq!([response.unneeded_time, response.unready_time].map(nanoseconds), [i64::MAX, 0]);
    }
}
