//! Finds a machine's class and merges the class's Secrets for the driver.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Secret, SecretReference};
use kube::core::ObjectMeta;
use mcm_api::keys::{USER_DATA, finalizer};
use mcm_api::{Machine, MachineClass};
use mcm_provider::{ListRequest, MachineRequest};

use crate::domain::configuration;
use crate::object::Meta;
use crate::plan::{Call, CallLane, LaneKind};
use crate::store::Store;

/// A class together with all the Secrets that it names.
pub(crate) struct Class<'a> {
    pub(super) object: &'a Arc<MachineClass>,
    /// Where keys clash, the later Secret wins.
    secrets: Vec<&'a Arc<Secret>>,
}

/// Why the driver cannot be called.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum ClassProblem {
    #[error("MachineClass {0:?} does not exist")]
    Missing(String),
    #[error("MachineClass {0:?} is invalid: {1}")]
    Invalid(String, String),
    #[error("MachineClass {0:?} is being deleted")]
    Deleting(String),
    #[error("MachineClass {0:?} does not have its finalizer yet")]
    Unprotected(String),
    #[error("Secret {secret:?} of MachineClass {class:?} does not exist")]
    SecretMissing { class: String, secret: String },
    #[error("Secret {secret:?} of MachineClass {class:?} must be in namespace {namespace:?}")]
    SecretElsewhere { class: String, secret: String, namespace: String },
    #[error("no Secret of MachineClass {0:?} has the key {USER_DATA}")]
    NoUserData(String),
}

pub(crate) fn secret_references(class: &MachineClass) -> impl Iterator<Item = &SecretReference> {
    let references = class.spec.secret_ref.iter().chain(&class.spec.credentials_secret_ref);
    references.filter(|reference| reference.name.as_ref().is_some_and(|name| !name.is_empty()))
}

pub(super) fn names_secret(class: &MachineClass, secret: &str) -> bool {
    secret_references(class).any(|reference| reference.name.as_deref() == Some(secret))
}

impl<'a> Class<'a> {
    /// Looks up the class and its Secrets, which is enough to find, list or delete VMs.
    pub(crate) fn resolve(store: &'a Store, name: &str) -> Result<Self, ClassProblem> {
        let class = || name.to_owned();
        let object = store.get(name).ok_or_else(|| ClassProblem::Missing(class()))?;
        let secrets = secret_references(object).map(|reference| {
            let secret = reference.name.clone().unwrap_or_default();
            let namespace = store.namespace();
            if reference.namespace.as_ref().is_some_and(|n| !n.is_empty() && n != namespace) {
                let namespace = namespace.to_owned();
                return Err(ClassProblem::SecretElsewhere { class: class(), secret, namespace });
            }
            store.get(&secret).ok_or_else(|| ClassProblem::SecretMissing { class: class(), secret })
        });
        Ok(Self { object, secrets: secrets.collect::<Result<_, _>>()? })
    }

    /// Like [`Self::resolve`], but also checks what a new VM needs. That includes our finalizer on
    /// the class, without which the class could be gone before the VM is deleted.
    pub(super) fn resolve_for_creation(store: &'a Store, name: &str) -> Result<Self, ClassProblem> {
        let class = Self::resolve(store, name)?;
        let name = name.to_owned();
        let unreadable = store.decode_error(class.object.as_ref()).map(str::to_owned);
        let has_user_data =
            |secret: &&Arc<Secret>| secret.data.as_ref().is_some_and(|d| d.contains_key(USER_DATA));
        if let Some(why) = unreadable.or_else(|| incomplete_node_template(class.object)) {
            Err(ClassProblem::Invalid(name, why))
        } else if !class.secrets.iter().any(has_user_data) {
            Err(ClassProblem::NoUserData(name))
        } else if class.object.has_finalizer(finalizer::MANAGER) {
            Ok(class)
        } else if class.object.is_deleting() {
            Err(ClassProblem::Deleting(name))
        } else {
            Err(ClassProblem::Unprotected(name))
        }
    }

    /// A driver request about one VM of this class.
    pub(super) fn request(&self, mut machine: Machine, timeout: Duration) -> MachineRequest {
        configuration::remove_invalid_durations(&mut machine.spec);
        MachineRequest::new(machine, Arc::clone(self.object), self.secret(), timeout)
    }

    pub(super) fn name(&self) -> &str {
        self.object.name()
    }

    pub(super) fn lane(&self, kind: LaneKind) -> CallLane {
        kind.of_class(self.object.name())
    }

    pub(super) fn list_call(&self, timeout: Duration) -> Call {
        Call::ListMachines(ListRequest::new(Arc::clone(self.object), self.secret(), timeout))
    }

    /// The Secrets merged into the single one that the driver gets.
    fn secret(&self) -> Secret {
        let data = self.secrets.iter().flat_map(|secret| secret.data.iter().flatten());
        let first = self.secrets.first().map(|secret| &secret.metadata);
        Secret {
            metadata: ObjectMeta {
                name: first.and_then(|metadata| metadata.name.clone()),
                namespace: first.and_then(|metadata| metadata.namespace.clone()),
                ..ObjectMeta::default()
            },
            data: Some(data.map(|(key, value)| (key.clone(), value.clone())).collect()),
            ..Secret::default()
        }
    }

    /// A hash that changes whenever the class or the data of its Secrets does.
    pub(super) fn fingerprint(&self) -> u64 {
        use std::hash::{DefaultHasher, Hash, Hasher};
        let mut hasher = DefaultHasher::new();
        (self.object.id(), self.object.metadata.generation).hash(&mut hasher);
        for (key, value) in self.secrets.iter().flat_map(|secret| secret.data.iter().flatten()) {
            (key, &value.0).hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// Names the missing fields that the autoscaler needs to scale a group from zero.
fn incomplete_node_template(class: &MachineClass) -> Option<String> {
    let template = class.spec.node_template.as_ref()?;
    let resources = ["cpu", "gpu", "memory"].into_iter();
    let resources = resources.filter(|name| !template.capacity.contains_key(*name));
    let fields = [
        ("instanceType", &template.instance_type),
        ("region", &template.region),
        ("zone", &template.zone),
    ];
    let fields = fields.into_iter().filter(|(_, value)| value.is_empty());
    let lacking: Vec<_> = resources
        .map(|name| format!("capacity.{name}"))
        .chain(fields.map(|(name, _)| name.to_owned()))
        .collect();
    (!lacking.is_empty()).then(|| format!("nodeTemplate lacks {}", lacking.join(", ")))
}
