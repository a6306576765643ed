//! Reads and edits object metadata, treating absent maps and lists as empty. `id` is the UID.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use mcm_api::{Machine, MachineClass, MachineDeployment, MachineSet};

use super::Pod;

pub(crate) trait Meta: Resource + Sized {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn id(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn created(&self) -> Timestamp {
        self.meta().creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
    }

    fn deleted(&self) -> Option<Timestamp> {
        self.meta().deletion_timestamp.as_ref().map(|time| time.0)
    }

    fn is_deleting(&self) -> bool {
        self.deleted().is_some()
    }

    fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references().iter().find(|owner| owner.controller == Some(true))
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == name)
    }

    fn set_label(&mut self, key: &str, value: impl Into<String>) {
        self.labels_mut().insert(key.to_owned(), value.into());
    }

    fn remove_label(&mut self, key: &str) {
        if let Some(labels) = &mut self.meta_mut().labels {
            labels.remove(key);
        }
    }

    fn set_annotation(&mut self, key: &str, value: impl Into<String>) {
        self.annotations_mut().insert(key.to_owned(), value.into());
    }

    fn remove_annotation(&mut self, key: &str) {
        if let Some(annotations) = &mut self.meta_mut().annotations {
            annotations.remove(key);
        }
    }

    fn set_or_remove_annotation(&mut self, key: &str, value: Option<impl Into<String>>) {
        match value {
            Some(value) => self.set_annotation(key, value),
            None => self.remove_annotation(key),
        }
    }

    fn add_finalizer(&mut self, name: &str) {
        if !self.has_finalizer(name) {
            self.finalizers_mut().push(name.to_owned());
        }
    }

    fn remove_finalizer(&mut self, name: &str) {
        if let Some(finalizers) = &mut self.meta_mut().finalizers {
            finalizers.retain(|finalizer| finalizer != name);
        }
    }
}

impl Meta for Lease {}
impl Meta for Machine {}
impl Meta for MachineClass {}
impl Meta for MachineDeployment {}
impl Meta for MachineSet {}
impl Meta for PersistentVolume {}
impl Meta for PersistentVolumeClaim {}
impl Meta for Pod {}
impl Meta for PodDisruptionBudget {}
impl Meta for Secret {}
impl Meta for VolumeAttachment {}
