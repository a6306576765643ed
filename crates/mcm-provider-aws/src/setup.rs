//! What is done to an instance's network interfaces after its launch.

use std::collections::BTreeMap;
use std::fmt;

use aws_sdk_ec2::types::{Instance, InstanceNetworkInterface};

use crate::ec2::Ec2;
use crate::failure::AwsError;

/// Where an interface is attached.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct InterfaceSlot {
    pub card: i32,
    pub device: i32,
}

/// What a class wants.
pub(crate) struct InterfaceSetup {
    /// Whether EC2's check of source and destination stays on.
    pub checks_addresses: bool,
    /// How many IPv6 prefixes an interface should have at least.
    pub prefixes: BTreeMap<InterfaceSlot, i32>,
}

pub(crate) enum SetupStep<'a> {
    AwaitInterfaces,
    DisableAddressCheck { interface: &'a str },
    AssignPrefixes { interface: &'a str, count: i32 },
}

impl InterfaceSetup {
    /// What is left to do. Status and initialisation share it, so that they cannot disagree.
    pub(crate) fn outstanding<'a>(&self, instance: &'a Instance) -> Vec<SetupStep<'a>> {
        let wants_any = !self.checks_addresses || self.prefixes.values().any(|count| *count > 0);
        if wants_any && instance.network_interfaces().is_empty() {
            return vec![SetupStep::AwaitInterfaces];
        }
        let mut steps = Vec::new();
        for attached in instance.network_interfaces() {
            let Some(interface) = attached.network_interface_id() else { continue };
            let is_fabric = matches!(attached.interface_type(), Some("efa" | "efa-only"));
            if !self.checks_addresses && !is_fabric && attached.source_dest_check() != Some(false) {
                steps.push(SetupStep::DisableAddressCheck { interface });
            }
            if let Some(count) = self.missing_prefixes(attached) {
                steps.push(SetupStep::AssignPrefixes { interface, count });
            }
        }
        steps
    }

    fn missing_prefixes(&self, interface: &InstanceNetworkInterface) -> Option<i32> {
        let attachment = interface.attachment()?;
        let card = attachment.network_card_index().unwrap_or(0);
        let wanted =
            self.prefixes.get(&InterfaceSlot { card, device: attachment.device_index()? })?;
        let present = i32::try_from(interface.ipv6_prefixes().len()).ok()?;
        wanted.checked_sub(present).filter(|missing| *missing > 0)
    }
}

impl SetupStep<'_> {
    pub(crate) async fn take(&self, ec2: &Ec2<'_>) -> Result<(), AwsError> {
        match *self {
            Self::AwaitInterfaces => Err(AwsError::internal("there are none yet".to_owned())),
            Self::DisableAddressCheck { interface } => ec2.disable_address_check(interface).await,
            Self::AssignPrefixes { interface, count } => {
                ec2.assign_prefixes(interface, count).await
            }
        }
    }
}

impl fmt::Display for SetupStep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AwaitInterfaces => write!(f, "set up its network interfaces"),
            Self::DisableAddressCheck { interface } => {
                write!(f, "switch off the source and destination check of {interface}")
            }
            Self::AssignPrefixes { interface, count } => {
                write!(f, "assign {count} more IPv6 prefixes to {interface}")
            }
        }
    }
}
