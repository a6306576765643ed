//! Kubernetes objects: their kinds behind one type, decoding, metadata, patches and time.

mod decode;
pub(crate) mod field_managers;
mod label_syntax;
mod meta;
mod node;
pub(crate) mod patch;
mod pod;
pub(crate) mod provider_id;
mod scope;
mod text;
pub(crate) mod time;

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::core::{ApiResource, ObjectMeta};
use mcm_api::{Machine, MachineClass, MachineDeployment, MachineSet};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::decode::DecodeError;
use self::decode::{lean, whole};
pub(crate) use self::label_syntax::{is_label, is_object_name};
pub(crate) use self::meta::Meta;
pub(crate) use self::node::{CachedCondition, Node};
pub(crate) use self::pod::Pod;
pub use self::scope::Scope;
pub(crate) use self::text::{SharedText, TextMap};

/// Which cluster an object lives in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The cluster that holds Machines. Only one namespace of it is ever touched.
    Control,
    /// The cluster that holds Nodes.
    Target,
}

/// A Rust type that an [`Object`] can hold.
pub(crate) trait Typed:
    Meta<DynamicType = ()> + Clone + PartialEq + Serialize + DeserializeOwned
{
    const KIND: Kind;
    fn held_by(object: &Object) -> Option<&Arc<Self>>;
    fn held_by_mut(object: &mut Object) -> Option<&mut Arc<Self>>;
}

macro_rules! kinds {
    ($($kind:ident: $side:ident, $read:path, $trim:path;)+) => {
        /// A kind of object, and with it the cluster that it lives in.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $(#[doc = concat!("A ", stringify!($kind), ".")] $kind,)+
            /// A Secret of the target cluster that holds a bootstrap token.
            BootstrapToken,
        }

        impl Kind {
            /// The cluster that holds objects of this kind.
            pub fn side(self) -> Side {
                match self {
                    $(Self::$kind => Side::$side,)+
                    Self::BootstrapToken => Side::Target,
                }
            }

            /// The kind's group, version and plural.
            pub fn resource(self) -> ApiResource {
                match self {
                    $(Self::$kind => ApiResource::erase::<$kind>(&()),)+
                    Self::BootstrapToken => ApiResource::erase::<Secret>(&()),
                }
            }
        }

        #[derive(Clone, PartialEq)]
        enum Body {
            $($kind(Arc<$kind>),)+
        }

        impl Object {
            /// Reads an object as the API server sent it, keeping only what the controllers use.
            ///
            /// A field that cannot be read is left out and noted, so that a damaged object never
            /// looks like an absent one. Only JSON without usable metadata is an error.
            pub fn decode(kind: Kind, json: &str) -> Result<Self, DecodeError> {
                let (body, problem) = match kind {
                    $(Kind::$kind => decode::decode_leniently(json, $read, $trim, Body::$kind)?,)+
                    Kind::BootstrapToken => {
                        decode::decode_leniently(json, whole, decode::trim_secret, Body::Secret)?
                    }
                };
                let omits_replicas = matches!(&body, Body::MachineDeployment(it) if it.spec.replicas == 0)
                    && decode::omits_replicas(json);
                Ok(Self { kind, body, problem, omits_replicas })
            }

            /// The value of a label.
            pub fn label(&self, key: &str) -> Option<&str> {
                match &self.body {
                    $(Body::$kind(object) => object.label(key),)+
                }
            }

            /// The value of an annotation.
            pub fn annotation(&self, key: &str) -> Option<&str> {
                match &self.body {
                    $(Body::$kind(object) => object.annotation(key),)+
                }
            }

            /// That of a Node lacks the labels and annotations, which are stored more compactly.
            pub fn metadata(&self) -> &ObjectMeta {
                match &self.body {
                    $(Body::$kind(object) => &object.metadata,)+
                }
            }
        }

        $(impl Typed for $kind {
            const KIND: Kind = Kind::$kind;

            fn held_by(object: &Object) -> Option<&Arc<Self>> {
                let Body::$kind(held) = &object.body else { return None };
                Some(held)
            }

            fn held_by_mut(object: &mut Object) -> Option<&mut Arc<Self>> {
                let Body::$kind(held) = &mut object.body else { return None };
                Some(held)
            }
        })+
    };
}

kinds! {
    Machine: Control, lean::machine, decode::keep;
    MachineSet: Control, whole, decode::keep;
    MachineDeployment: Control, whole, decode::keep;
    MachineClass: Control, whole, decode::keep;
    Secret: Control, whole, decode::trim_secret;
    Node: Target, whole, decode::keep;
    Pod: Target, whole, pod::trim;
    PodDisruptionBudget: Target, whole, decode::keep;
    VolumeAttachment: Target, whole, decode::keep;
    PersistentVolume: Target, whole, decode::keep;
    PersistentVolumeClaim: Target, whole, decode::keep;
}

/// A decoded object of any [`Kind`]. It is cheap to clone, and its `Debug` form shows no content.
#[derive(Clone)]
pub struct Object {
    kind: Kind,
    body: Body,
    problem: Option<Arc<str>>,
    omits_replicas: bool,
}

impl Object {
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn get<K: Typed>(&self) -> Option<&Arc<K>> {
        K::held_by(self)
    }

    /// Copies the object first if it is shared, so other clones stay as they are.
    pub(crate) fn get_mut<K: Typed>(&mut self) -> Option<&mut K> {
        K::held_by_mut(self).map(Arc::make_mut)
    }

    /// Whether both are the same version of the same object. A restored etcd gives out its
    /// versions a second time, so the content counts too.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.version() == other.version() && self.body == other.body
    }

    /// Which field could not be decoded, and why.
    pub(crate) fn decode_error(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// Whether this is a deployment whose `spec.replicas` is absent, which reads as 0.
    pub(crate) fn omits_replicas(&self) -> bool {
        self.omits_replicas
    }

    pub(crate) fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    pub(crate) fn uid(&self) -> &str {
        self.metadata().uid.as_deref().unwrap_or_default()
    }

    /// The resource version. Those of one kind are comparable as numbers.
    pub(crate) fn version(&self) -> u64 {
        self.metadata().resource_version.as_deref().map_or(0, parse_version)
    }

    pub(crate) fn reference(&self) -> ObjectRef {
        ObjectRef::with_metadata(self.kind, self.metadata())
    }
}

pub(crate) fn parse_version(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.reference(), self.version())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: Kind,
    /// The object's namespace, which is empty for a cluster-wide kind.
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub(crate) fn of<K: Typed>(object: &K) -> Self {
        Self::with_metadata(K::KIND, object.meta())
    }

    pub(crate) fn node(name: &str) -> Self {
        Self::new(Kind::Node, "", name)
    }

    fn with_metadata(kind: Kind, metadata: &ObjectMeta) -> Self {
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        Self::new(kind, namespace, metadata.name.as_deref().unwrap_or_default())
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{:?} {}", self.kind, self.name),
            namespace => write!(f, "{:?} {namespace}/{}", self.kind, self.name),
        }
    }
}
