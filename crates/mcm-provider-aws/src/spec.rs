//! Reads from a class and its Secret just what one call needs, so that a fault elsewhere in them
//! cannot block the call.

mod disks;
mod interfaces;
mod options;
mod placement;

use aws_sdk_ec2::operation::run_instances::builders::RunInstancesInputBuilder;
use aws_sdk_ec2::types::{ResourceType, Tag, TagSpecification};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mcm_provider::api::MachineClass;
use mcm_provider::api::k8s_openapi::api::core::v1::Secret;
use mcm_provider::{Code, DriverError, MachineRequest};

use self::disks::Disk;
use crate::clients::Account;
use crate::credentials::Credentials;
use crate::fields::{JsonField, SpecProblems};
use crate::identity::{ClusterTags, NAME_TAG, ProviderId};
use crate::setup::InterfaceSetup;

const PROVIDER: &str = "AWS";
const SCOPE_MARKERS: [&str; 2] = ["kubernetes.io/cluster/", "kubernetes.io/role/"];

/// Where to look for a cluster's instances.
pub(crate) struct InstanceSearch {
    pub account: Account,
    pub scope: ClusterTags,
}

impl InstanceSearch {
    pub(crate) fn read(class: &MachineClass, secret: &Secret) -> Result<Self, DriverError> {
        validate(class, |spec, problems| Self::from_spec(spec, secret, problems))
    }

    fn from_spec(spec: &JsonField<'_>, secret: &Secret, problems: &SpecProblems) -> Self {
        let account =
            Account { region: region(spec), credentials: Credentials::read(secret, problems) };
        Self { account, scope: scope(&spec.get("tags")) }
    }
}

/// The instance that a Machine's provider ID names.
pub(crate) struct Named {
    pub account: Account,
    pub id: String,
}

impl Named {
    /// `None` for a Machine without a provider ID.
    pub(crate) fn read(request: &MachineRequest) -> Option<Result<Self, DriverError>> {
        let text = Some(&request.machine.spec.provider_id).filter(|text| !text.is_empty())?;
        Some(ProviderId::parse(text).and_then(|id| {
            validate(&request.class, |spec, problems| {
                let credentials = Credentials::read(&request.secret, problems);
                // The class may have moved to another region since the launch.
                let region = id.region.map_or_else(|| region(spec), str::to_owned);
                Self { account: Account { region, credentials }, id: id.instance.to_owned() }
            })
        }))
    }
}

/// All that a creation needs.
pub(crate) struct Launch {
    pub search: InstanceSearch,
    pub image: String,
    /// The paths of the fields that are set and have no effect.
    pub unsent: Vec<String>,
    /// The paths of the keys that mean nothing to the driver, as after a typing error.
    pub unknown: Vec<String>,
    disks: Vec<Disk>,
    input: RunInstancesInputBuilder,
}

impl Launch {
    pub(crate) fn read(request: &MachineRequest, name: &str) -> Result<Self, DriverError> {
        let mut launch = validate(&request.class, |spec, problems| {
            // A launch whose set-up cannot be read would never finish.
            interfaces::setup(spec);
            let image = spec.get("ami").required_text();
            let input = RunInstancesInputBuilder::default()
                .min_count(1)
                .max_count(1)
                .image_id(&image)
                .instance_type(spec.get("machineType").required_text().as_str().into())
                .iam_instance_profile(options::instance_profile(&spec.get("iam")))
                .set_key_name(spec.get("keyName").filled_text())
                .user_data(user_data(&request.secret, problems))
                .set_tag_specifications(Some(tags(&spec.get("tags"), name)))
                .set_network_interfaces(Some(interfaces::read(spec)))
                .set_instance_market_options(options::market(spec))
                .set_capacity_reservation_specification(options::reservation(spec))
                .set_metadata_options(options::metadata(spec))
                .set_cpu_options(options::processor(spec))
                .set_placement(placement::of_class(spec));
            let search = InstanceSearch::from_spec(spec, &request.secret, problems);
            let (unsent, disks) = (unsent(spec), disks::read(spec));
            // Any value is allowed, so it is looked up only to count as known.
            spec.get("apiVersion");
            Self { search, image, unsent, unknown: problems.unknown_keys(), disks, input }
        })?;
        if launch.input.get_placement().is_none() {
            launch.input = launch.input.set_placement(placement::of_machine(&request.machine)?);
        }
        Ok(launch)
    }

    /// The request, for an image whose root device is `root`.
    pub(crate) fn input(&self, root: &str) -> RunInstancesInputBuilder {
        let mappings = self.disks.iter().map(|disk| disk.mapping(root)).collect();
        self.input.clone().set_block_device_mappings(Some(mappings))
    }
}

/// What the class wants done after the launch.
pub(crate) fn setup(class: &MachineClass) -> Result<InterfaceSetup, DriverError> {
    validate(class, |spec, _| interfaces::setup(spec))
}

/// Hands out what `read` returns only if it met no problem.
fn validate<T>(
    class: &MachineClass,
    read: impl FnOnce(&JsonField<'_>, &SpecProblems) -> T,
) -> Result<T, DriverError> {
    let invalid = |message| Err(DriverError::new(Code::InvalidArgument, message));
    let provider = &class.spec.provider;
    if provider != PROVIDER {
        return invalid(format!("the class's provider is {provider:?}, and must be {PROVIDER:?}"));
    }
    let problems = SpecProblems::default();
    let value =
        read(&JsonField::root("providerSpec", &class.spec.provider_spec, &problems), &problems);
    match problems.summary() {
        None => Ok(value),
        Some(summary) => invalid(format!("error while validating ProviderSpec {summary}")),
    }
}

fn region(spec: &JsonField<'_>) -> String {
    let field = spec.get("region");
    let region = field.required_text();
    // It becomes part of the host name that signed requests go to.
    let is_label = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    field.check(is_label, "may have only letters, digits and hyphens");
    region
}

fn scope(tags: &JsonField<'_>) -> ClusterTags {
    let mut keys = Vec::new();
    let mut missing = Vec::new();
    for marker in SCOPE_MARKERS {
        let all = tags.members().into_iter().flat_map(|tags| tags.keys());
        let marked: Vec<_> = all.filter(|key| key.contains(marker)).cloned().collect();
        if marked.is_empty() {
            missing.push(format!("a key that contains {marker}"));
        }
        keys.extend(marked);
    }
    tags.check(missing.is_empty(), &format!("needs {}", missing.join(" and ")));
    ClusterTags { keys }
}

fn tags(field: &JsonField<'_>, name: &str) -> Vec<TagSpecification> {
    let tag = |key: &str, value: &str| Tag::builder().key(key).value(value).build();
    let given = field.entries().into_iter().filter(|(key, _)| *key != NAME_TAG);
    let given = given.map(|(key, value)| tag(key, &value.text().unwrap_or_default()));
    let tags: Vec<_> = given.chain([tag(NAME_TAG, name)]).collect();
    let on = |kind| TagSpecification::builder().resource_type(kind).set_tags(Some(tags.clone()));
    let kinds = [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface];
    kinds.into_iter().map(|kind| on(kind).build()).collect()
}

fn user_data(secret: &Secret, problems: &SpecProblems) -> String {
    let data = secret.data.as_ref().and_then(|data| data.get("userData"));
    let encoded = data.map(|data| BASE64_STANDARD.encode(&data.0)).unwrap_or_default();
    if encoded.is_empty() {
        problems.add("secret.userData", "is required");
    }
    encoded
}

/// Gardener's provider accepts these and drops them. To send them could break or reprice a launch.
fn unsent(spec: &JsonField<'_>) -> Vec<String> {
    let flags = ["ebsOptimized", "monitoring"].map(|name| spec.get(name));
    let flags = flags.into_iter().filter(|field| field.flag() == Some(true));
    let texts = spec.get("blockDevices").items().into_iter().flat_map(|device| {
        [device.get("noDevice"), device.get("virtualName"), device.get("ebs").get("kmsKeyID")]
    });
    let texts = texts.filter(|field| field.filled_text().is_some());
    flags.chain(texts).map(|field| field.path().to_owned()).collect()
}
