//! Where an instance is placed: by its class, or else by an annotation in its node template.

use aws_sdk_ec2::types::{Placement, Tenancy};
use mcm_provider::api::Machine;
use mcm_provider::{Code, DriverError};
use serde_json::Value;

use crate::fields::{JsonField, SpecProblems};

const ANNOTATION: &str = "machine.sapcloud.io/awsPlacement";

pub(super) fn of_class(spec: &JsonField<'_>) -> Option<Placement> {
    let field = Some(spec.get("placement")).filter(JsonField::is_present)?;
    let tenancy = field.get("tenancy").choice(&["default", "dedicated", "host"]);
    let host = field.get("hostId");
    host.check(!host.is_present() || tenancy == Some(Tenancy::Host), "needs the tenancy host");
    let placement = Placement::builder()
        .set_group_id(field.get("groupId").text())
        .set_tenancy(tenancy)
        .set_host_id(host.text())
        .set_affinity(field.get("affinity").choice(&["default", "host"]))
        .set_partition_number(field.get("partitionNumber").integer_in(1..=i32::MAX));
    Some(placement.build())
}

pub(super) fn of_machine(machine: &Machine) -> Result<Option<Placement>, DriverError> {
    let text = machine.spec.node_template.metadata.annotations.get(ANNOTATION);
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    let unreadable = |cause: String| {
        DriverError::new(Code::Internal, format!("the annotation {ANNOTATION} is wrong: {cause}"))
    };
    let value: Value = serde_json::from_str(text).map_err(|error| unreadable(error.to_string()))?;
    let problems = SpecProblems::default();
    let field = JsonField::root("awsPlacement", &value, &problems);
    let placement = Placement::builder()
        .set_affinity(field.get("affinity").text())
        .set_availability_zone(field.get("availabilityZone").text())
        .set_availability_zone_id(field.get("availabilityZoneId").text())
        .set_group_id(field.get("groupId").text())
        .set_group_name(field.get("groupName").text())
        .set_host_id(field.get("hostId").text())
        .set_host_resource_group_arn(field.get("hostResourceGroupArn").text())
        .set_partition_number(field.get("partitionNumber").integer())
        .set_spread_domain(field.get("spreadDomain").text())
        .set_tenancy(field.get("tenancy").filled_text().map(|text| text.as_str().into()));
    problems.summary().map_or(Ok(Some(placement.build())), |summary| Err(unreadable(summary)))
}
