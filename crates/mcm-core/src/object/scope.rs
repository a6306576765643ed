//! Label and field selectors for lists and watches.

use std::collections::BTreeMap;

use super::{Kind, Object};

/// The objects that a list or a watch covers.
///
/// In the control cluster that is within the one namespace, in the target across all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// Every object of a kind.
    All(Kind),
    /// The objects of a kind that carry all these labels.
    Labelled(Kind, BTreeMap<String, String>),
    /// The pods that are bound to a node.
    PodsOn(String),
}

impl Scope {
    pub fn kind(&self) -> Kind {
        match self {
            Self::All(kind) | Self::Labelled(kind, _) => *kind,
            Self::PodsOn(_) => Kind::Pod,
        }
    }

    /// The `labelSelector` parameter, if one is needed.
    pub fn label_selector(&self) -> Option<String> {
        let Self::Labelled(_, labels) = self else { return None };
        let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Some(pairs.join(","))
    }

    /// The `fieldSelector` parameter, if one is needed.
    pub fn field_selector(&self) -> Option<String> {
        let Self::PodsOn(node) = self else { return None };
        Some(format!("spec.nodeName={node}"))
    }

    /// Whether the scope covers this object of its kind.
    pub fn covers(&self, object: &Object) -> bool {
        match self {
            Self::All(_) => true,
            Self::Labelled(_, wanted) => {
                wanted.iter().all(|(key, value)| object.label(key) == Some(value))
            }
            Self::PodsOn(node) => {
                let pod = object.get::<super::Pod>();
                pod.and_then(|pod| pod.spec.as_ref()?.node_name.as_ref()) == Some(node)
            }
        }
    }
}
