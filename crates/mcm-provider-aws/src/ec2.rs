//! The requests that the driver makes.
//!
//! What a filter returns is checked again here, because it decides what gets terminated.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::sync::Arc;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::operation::describe_instances::builders::DescribeInstancesFluentBuilder;
use aws_sdk_ec2::operation::run_instances::builders::RunInstancesInputBuilder;
use aws_sdk_ec2::types::{AttributeBooleanValue, Filter, Image, Instance};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::buckets::Ec2Buckets;
use crate::clients::Account;
use crate::failure::AwsError;
use crate::identity::{self, ClusterTags, NAME_TAG};
use crate::meter::Meter;

const NO_SUCH_INSTANCE: &str = "InvalidInstanceID.NotFound";
const LIVE_STATES: [&str; 4] = ["pending", "running", "stopping", "stopped"];
/// The most that EC2 allows. It may not be sent together with instance IDs.
const PAGE_SIZE: i32 = 1000;

/// EC2 in one region, with one set of credentials.
pub(crate) struct Ec2<'a> {
    pub client: aws_sdk_ec2::Client,
    pub buckets: Arc<Ec2Buckets>,
    pub account: &'a Account,
    pub meter: &'a Meter,
}

impl Ec2<'_> {
    /// The live instances of a cluster.
    pub(crate) async fn list(&self, scope: &ClusterTags) -> Result<Vec<Instance>, AwsError> {
        let request = self.client.describe_instances();
        self.meter.measure("instance_list", self.describe_live(request, scope)).await
    }

    /// The live instances of a cluster that were launched for the Machine `name`.
    pub(crate) async fn search(
        &self,
        scope: &ClusterTags,
        name: &str,
    ) -> Result<Vec<Instance>, AwsError> {
        let named = filter(&format!("tag:{NAME_TAG}"), &[name]);
        let live = self.describe_live(self.client.describe_instances().filters(named), scope);
        let mut instances = self.meter.measure("instance_get_by_tag_and_status", live).await?;
        instances.retain(|instance| identity::machine_name(instance) == Some(name));
        Ok(instances)
    }

    /// The instance `id`, in whatever state.
    pub(crate) async fn instance(&self, id: &str) -> Result<Option<Instance>, AwsError> {
        let described = async {
            match self.describe(self.client.describe_instances().instance_ids(id)).await {
                Err(failure) if failure.is(NO_SUCH_INSTANCE) => Ok(None),
                result => Ok(result?.into_iter().find(|instance| identity::id(instance) == id)),
            }
        };
        self.meter.measure("instance_get_by_id", described).await
    }

    /// The instances that were launched with `token`, in whatever state.
    pub(crate) async fn launched_with(&self, token: &str) -> Result<Vec<Instance>, AwsError> {
        let request = self.client.describe_instances().filters(filter("client-token", &[token]));
        let described = self.meter.measure("instance_get_by_client_token", self.describe(request));
        let mut instances = described.await?;
        instances.retain(|instance| instance.client_token() == Some(token));
        Ok(instances)
    }

    pub(crate) async fn image(&self, id: &str) -> Result<Option<Image>, AwsError> {
        self.buckets.describe_images.take().await?;
        let request = self.client.describe_images().image_ids(id);
        let reply = self.meter.measure("image_get_by_id", request.send()).await;
        let reply = reply.map_err(|error| self.failure("DescribeImages", &error))?;
        Ok(reply.images.into_iter().flatten().next())
    }

    pub(crate) async fn run(&self, input: RunInstancesInputBuilder) -> Result<Instance, AwsError> {
        self.buckets.run.take().await?;
        let encoded = input.get_user_data().clone().unwrap_or_default();
        let reply = self.meter.measure("instance_create", input.send_with(&self.client)).await;
        let reply = reply.map_err(|error| {
            let plain = BASE64_STANDARD.decode(&encoded).unwrap_or_default();
            let plain = String::from_utf8_lossy(&plain);
            self.failure("RunInstances", &error).hiding([encoded.as_str(), plain.trim()])
        })?;
        let instance =
            reply.instances.into_iter().flatten().find(|it| !identity::id(it).is_empty());
        instance.ok_or_else(|| AwsError::internal("RunInstances returned no instance".to_owned()))
    }

    /// One at a time, because EC2 terminates none of a batch if it does not know one of them.
    pub(crate) async fn terminate(&self, id: &str) -> Result<(), AwsError> {
        self.buckets.terminate.take().await?;
        let terminated = async {
            let reply = self.client.terminate_instances().instance_ids(id).send().await;
            match reply.map_err(|error| self.failure("TerminateInstances", &error)) {
                Err(failure) if failure.is(NO_SUCH_INSTANCE) => Ok(()),
                result => result.map(drop),
            }
        };
        self.meter.measure("instance_terminate", terminated).await
    }

    pub(crate) async fn disable_address_check(&self, interface: &str) -> Result<(), AwsError> {
        self.buckets.modify_interface.take().await?;
        let request = (self.client.modify_network_interface_attribute())
            .network_interface_id(interface)
            .source_dest_check(AttributeBooleanValue::builder().value(false).build());
        let reply = self.meter.measure("instance_disable_source_dest_check", request.send()).await;
        reply.map(drop).map_err(|error| self.failure("ModifyNetworkInterfaceAttribute", &error))
    }

    pub(crate) async fn assign_prefixes(
        &self,
        interface: &str,
        count: i32,
    ) -> Result<(), AwsError> {
        self.buckets.assign_addresses.take().await?;
        let request = self.client.assign_ipv6_addresses().network_interface_id(interface);
        let request = request.ipv6_prefix_count(count);
        let reply = self.meter.measure("instance_assign_ipv6_prefixes", request.send()).await;
        reply.map(drop).map_err(|error| self.failure("AssignIpv6Addresses", &error))
    }

    async fn describe_live(
        &self,
        mut request: DescribeInstancesFluentBuilder,
        scope: &ClusterTags,
    ) -> Result<Vec<Instance>, AwsError> {
        // The values of one filter are alternatives, so each key gets a filter of its own.
        for key in &scope.keys {
            request = request.filters(filter("tag-key", &[key]));
        }
        let request = request.filters(filter("instance-state-name", &LIVE_STATES));
        let mut instances = self.describe(request).await?;
        instances.retain(|instance| scope.covers(instance) && !identity::is_gone(instance));
        Ok(instances)
    }

    /// Every page or an error, and each instance once.
    async fn describe(
        &self,
        request: DescribeInstancesFluentBuilder,
    ) -> Result<Vec<Instance>, AwsError> {
        let page_size = request.get_instance_ids().is_none().then_some(PAGE_SIZE);
        let request = request.set_max_results(page_size);
        let mut instances = BTreeMap::new();
        let mut seen_tokens = BTreeSet::new();
        let mut token = None;
        loop {
            self.buckets.describe_instances.take().await?;
            let page = request.clone().set_next_token(token).send().await;
            let page = page.map_err(|error| self.failure("DescribeInstances", &error))?;
            let reservations = page.reservations.into_iter().flatten();
            for instance in reservations.filter_map(|it| it.instances).flatten() {
                if !identity::id(&instance).is_empty() {
                    instances.insert(identity::id(&instance).to_owned(), instance);
                }
            }
            token = page.next_token.filter(|it| !it.is_empty());
            let Some(next) = &token else { return Ok(instances.into_values().collect()) };
            // The pages would never end, and those so far may lack an instance that exists.
            if !seen_tokens.insert(next.clone()) {
                let text =
                    "DescribeInstances failed: EC2 repeats a page token, so its list is incomplete";
                return Err(AwsError::unavailable(text.to_owned()));
            }
        }
    }

    fn failure<E>(&self, action: &str, error: &SdkError<E>) -> AwsError
    where
        E: Error + ProvideErrorMetadata + 'static,
    {
        AwsError::of(action, error).hiding(self.account.credentials.secrets())
    }
}

fn filter(name: &str, values: &[&str]) -> Filter {
    let values = values.iter().map(|value| (*value).to_owned()).collect();
    Filter::builder().name(name).set_values(Some(values)).build()
}
