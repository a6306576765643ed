//! Provider IDs, and whose an instance is.

use aws_sdk_ec2::types::{Instance, InstanceStateName};
use mcm_provider::{Code, DriverError, Vm};

pub(crate) const NAME_TAG: &str = "Name";

#[derive(Debug, PartialEq)]
pub(crate) struct ProviderId<'a> {
    /// Known only for an ID of our own format. Nodes have a zone in that place.
    pub region: Option<&'a str>,
    pub instance: &'a str,
}

impl<'a> ProviderId<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, DriverError> {
        let Some((front, instance)) = text.rsplit_once('/').filter(|(_, id)| !id.is_empty()) else {
            let message = format!("the provider ID {text:?} is not like aws:///REGION/INSTANCE");
            return Err(DriverError::new(Code::InvalidArgument, message));
        };
        Ok(Self { region: front.strip_prefix("aws:///").filter(|it| is_region(it)), instance })
    }
}

/// Words and then a number, as in `us-gov-west-1`. A zone's name goes on after that number.
fn is_region(text: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase());
    let is_number = |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit());
    (text.rsplit_once('-'))
        .is_some_and(|(words, number)| words.split('-').all(is_word) && is_number(number))
}

/// The tag keys that mark an instance as this cluster's. It must have all of them.
pub(crate) struct ClusterTags {
    pub keys: Vec<String>,
}

impl ClusterTags {
    pub(crate) fn covers(&self, instance: &Instance) -> bool {
        self.keys.iter().all(|key| tag(instance, key).is_some())
    }
}

/// The name of the Machine that the instance was launched for.
pub(crate) fn machine_name(instance: &Instance) -> Option<&str> {
    tag(instance, NAME_TAG).filter(|name| !name.is_empty())
}

/// Only EC2's word makes an instance gone. One in a state that we do not know exists.
pub(crate) fn is_gone(instance: &Instance) -> bool {
    let state = instance.state().and_then(|state| state.name());
    matches!(state, Some(InstanceStateName::ShuttingDown | InstanceStateName::Terminated))
}

pub(crate) fn id(instance: &Instance) -> &str {
    instance.instance_id().unwrap_or_default()
}

pub(crate) fn vm(region: &str, instance: &Instance) -> Vm {
    let node_name = instance.private_dns_name().unwrap_or_default();
    Vm::new(format!("aws:///{region}/{}", id(instance)), node_name)
}

fn tag<'a>(instance: &'a Instance, key: &str) -> Option<&'a str> {
    let tag = instance.tags().iter().find(|tag| tag.key() == Some(key))?;
    Some(tag.value().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_id_of_our_format_names_a_region() {
        for (text, region) in [
            ("aws:///eu-west-1/i-1", Some("eu-west-1")),
            ("aws:///us-gov-west-1/i-1", Some("us-gov-west-1")),
            ("aws:///eu-west-1a/i-1", None),
            ("aws:///us-east-1-wl1-bos-wlz-1/i-1", None),
            ("aws:///a.example/x-1/i-1", None),
            ("aws:////i-1", None),
            ("other/i-1", None),
        ] {
            assert_eq!(ProviderId::parse(text), Ok(ProviderId { region, instance: "i-1" }));
        }
        for text in ["i-1", "aws:///eu-west-1/"] {
            assert_eq!(ProviderId::parse(text).unwrap_err().code, Code::InvalidArgument);
        }
    }
}
