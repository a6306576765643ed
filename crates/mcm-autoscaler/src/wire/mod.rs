//! The protocol's messages, limited to the fields that are read or written here.
//!
//! Protobuf does not transmit type names, so calls whose messages have the same fields share a
//! type, and `()` stands for an empty message. No field number has changed its meaning between
//! versions of the autoscaler, so these types are the union of all versions.

pub mod kubernetes;

use std::collections::BTreeMap;

use prost::{Enumeration, Message};

/// A call's path is this prefix and its name.
pub const PATH_PREFIX: &str = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/";
/// The class of an error that says that quota or capacity has run out.
pub const OUT_OF_RESOURCES: i32 = 1;
/// The class of any other error.
pub const OTHER_ERROR: i32 = 99;

/// The response of `NodeGroups`.
#[derive(Clone, PartialEq, Message)]
pub struct GroupList {
    #[prost(message, repeated, tag = "1")]
    pub node_groups: Vec<GroupMessage>,
}

#[derive(Clone, PartialEq, Message)]
pub struct GroupMessage {
    /// Empty for the group of a node that is in none.
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int32, tag = "2")]
    pub min_size: i32,
    #[prost(int32, tag = "3")]
    pub max_size: i32,
    #[prost(string, tag = "4")]
    pub debug: String,
}

/// The request of `NodeGroupForNode`.
#[derive(Clone, PartialEq, Message)]
pub struct NodeRequest {
    #[prost(message, optional, tag = "1")]
    pub node: Option<NodeMessage>,
}

/// The response of `NodeGroupForNode`.
#[derive(Clone, PartialEq, Message)]
pub struct GroupOfNode {
    #[prost(message, optional, tag = "1")]
    pub node_group: Option<GroupMessage>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeMessage {
    #[prost(string, tag = "1")]
    pub provider_id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub annotations: BTreeMap<String, String>,
}

/// The response of `GPULabel`.
#[derive(Clone, PartialEq, Message)]
pub struct GpuLabel {
    #[prost(string, tag = "1")]
    pub label: String,
}

/// The request of `NodeGroupTargetSize`, `NodeGroupNodes` and `NodeGroupTemplateNodeInfo`.
#[derive(Clone, PartialEq, Message)]
pub struct GroupRequest {
    #[prost(string, tag = "1")]
    pub id: String,
}

/// The response of `NodeGroupTargetSize`.
#[derive(Clone, PartialEq, Message)]
pub struct TargetSize {
    #[prost(int32, tag = "1")]
    pub target_size: i32,
}

/// The request of `NodeGroupIncreaseSize` and `NodeGroupDecreaseTargetSize`.
#[derive(Clone, PartialEq, Message)]
pub struct SizeChange {
    #[prost(int32, tag = "1")]
    pub delta: i32,
    #[prost(string, tag = "2")]
    pub id: String,
}

/// The request of `NodeGroupDeleteNodes`.
#[derive(Clone, PartialEq, Message)]
pub struct DeleteNodesRequest {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<NodeMessage>,
    #[prost(string, tag = "2")]
    pub id: String,
}

/// The response of `NodeGroupNodes`.
#[derive(Clone, PartialEq, Message)]
pub struct Instances {
    #[prost(message, repeated, tag = "1")]
    pub instances: Vec<InstanceMessage>,
}

#[derive(Clone, PartialEq, Message)]
pub struct InstanceMessage {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub status: Option<InstanceStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct InstanceStatus {
    #[prost(enumeration = "InstanceStateCode", tag = "1")]
    pub state: i32,
    #[prost(message, optional, tag = "2")]
    pub error_info: Option<InstanceErrorInfo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum InstanceStateCode {
    Unspecified = 0,
    Running = 1,
    Creating = 2,
    Deleting = 3,
}

#[derive(Clone, PartialEq, Message)]
pub struct InstanceErrorInfo {
    #[prost(string, tag = "1")]
    pub error_code: String,
    #[prost(string, tag = "2")]
    pub error_message: String,
    /// [`OUT_OF_RESOURCES`] or [`OTHER_ERROR`].
    #[prost(int32, tag = "3")]
    pub class: i32,
}

/// The response of `NodeGroupTemplateNodeInfo`: twice the same encoded [`kubernetes::TemplateNodeMessage`].
#[derive(Clone, PartialEq, Message)]
pub struct Template {
    /// Read up to 1.34.1.
    #[prost(bytes = "vec", tag = "1")]
    pub node_info: Vec<u8>,
    /// Read from 1.34.2.
    #[prost(bytes = "vec", tag = "2")]
    pub node_bytes: Vec<u8>,
}

/// The request of `NodeGroupGetOptions`.
#[derive(Clone, PartialEq, Message)]
pub struct OptionsRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub defaults: Option<Options>,
}

/// The response of `NodeGroupGetOptions`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct OptionsResponse {
    /// `None` keeps the defaults.
    #[prost(message, optional, tag = "1")]
    pub options: Option<Options>,
}

/// Autoscalers up to 1.34 send the `time`s, and those from 1.34.2 the `duration`s.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Options {
    #[prost(double, tag = "1")]
    pub utilization_threshold: f64,
    #[prost(double, tag = "2")]
    pub gpu_utilization_threshold: f64,
    #[prost(message, optional, tag = "3")]
    pub unneeded_time: Option<kubernetes::MetaDuration>,
    #[prost(message, optional, tag = "4")]
    pub unready_time: Option<kubernetes::MetaDuration>,
    #[prost(message, optional, tag = "5")]
    pub provision_time: Option<kubernetes::MetaDuration>,
    #[prost(bool, tag = "6")]
    pub zero_or_max_node_scaling: bool,
    #[prost(bool, tag = "7")]
    pub ignore_daemon_sets_utilization: bool,
    #[prost(message, optional, tag = "8")]
    pub unneeded_duration: Option<ProtobufDuration>,
    #[prost(message, optional, tag = "9")]
    pub unready_duration: Option<ProtobufDuration>,
    #[prost(message, optional, tag = "10")]
    pub provision_duration: Option<ProtobufDuration>,
}

/// Protobuf's own duration.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct ProtobufDuration {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}
