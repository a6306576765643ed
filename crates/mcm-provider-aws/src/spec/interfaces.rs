//! `networkInterfaces` and `srcAndDstChecksEnabled`.

use aws_sdk_ec2::types::InstanceNetworkInterfaceSpecification as Interface;

use crate::fields::JsonField;
use crate::setup::{InterfaceSetup, InterfaceSlot};

const LIST: &str = "networkInterfaces";
const TYPES: [&str; 3] = ["interface", "efa", "efa-only"];

pub(super) fn read(spec: &JsonField<'_>) -> Vec<Interface> {
    let items = spec.get(LIST).required_items();
    items.iter().zip(0..).map(|(item, position)| interface(item, position)).collect()
}

pub(super) fn setup(spec: &JsonField<'_>) -> InterfaceSetup {
    let prefixes = |(item, position): (&JsonField<'_>, i32)| {
        let count = item.get("ipv6PrefixCount").integer()?;
        let slot = InterfaceSlot { card: card(item).unwrap_or(0), device: device(item, position) };
        Some((slot, count))
    };
    InterfaceSetup {
        checks_addresses: spec.get("srcAndDstChecksEnabled").flag().unwrap_or(true),
        prefixes: spec.get(LIST).items().iter().zip(0..).filter_map(prefixes).collect(),
    }
}

fn interface(item: &JsonField<'_>, position: i32) -> Interface {
    let groups = item.get("securityGroupIDs").required_items();
    let addresses = item.get("ipv6AddressCount").integer();
    let is_primary = item.get("primaryIpv6").flag().unwrap_or(true);
    Interface::builder()
        .subnet_id(item.get("subnetID").required_text())
        .set_groups(Some(groups.iter().map(JsonField::required_text).collect()))
        .set_associate_public_ip_address(item.get("associatePublicIPAddress").flag())
        .delete_on_termination(item.get("deleteOnTermination").flag().unwrap_or(true))
        .set_description(item.get("description").text())
        .set_interface_type(item.get("interfaceType").filled_choice(&TYPES))
        .device_index(device(item, position))
        .set_network_card_index(card(item))
        .set_ipv6_address_count(addresses)
        .set_primary_ipv6(addresses.map(|_| is_primary))
        .build()
}

fn card(item: &JsonField<'_>) -> Option<i32> {
    item.get("networkCardIndex").integer_in(0..=i32::MAX)
}

fn device(item: &JsonField<'_>, position: i32) -> i32 {
    item.get("deviceIndex").integer_in(0..=i32::MAX).unwrap_or(position)
}
