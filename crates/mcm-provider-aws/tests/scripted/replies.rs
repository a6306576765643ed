//! EC2's replies.

use crate::fixtures::{CLUSTER_TAG, NAME, ROLE_TAG};

#[derive(Clone)]
pub(crate) enum AwsReply {
    Http(u16, String),
    /// The connection closes without an answer.
    Lost,
    Never,
}

pub(crate) fn success(action: &str, content: &str) -> AwsReply {
    AwsReply::Http(200, format!("<{action}Response>{content}</{action}Response>"))
}

pub(crate) fn error(status: u16, code: &str) -> AwsReply {
    error_saying(status, code, "as EC2 puts it")
}

pub(crate) fn error_saying(status: u16, code: &str, message: &str) -> AwsReply {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    AwsReply::Http(status, format!("<Response><Errors>{error}</Errors></Response>"))
}

pub(crate) fn no_such_instance() -> AwsReply {
    error(400, "InvalidInstanceID.NotFound")
}

pub(crate) fn image(content: &str) -> AwsReply {
    success("DescribeImages", &format!("<imagesSet><item>{content}</item></imagesSet>"))
}

pub(crate) fn launched(instance: &str) -> AwsReply {
    success("RunInstances", &format!("<instancesSet><item>{instance}</item></instancesSet>"))
}

pub(crate) fn page(instances: &[String], next_token: &str) -> AwsReply {
    let reserved = |it| format!("<item><instancesSet><item>{it}</item></instancesSet></item>");
    let items: String = instances.iter().map(reserved).collect();
    let content =
        format!("<reservationSet>{items}</reservationSet><nextToken>{next_token}</nextToken>");
    success("DescribeInstances", &content)
}

/// An instance of the fixtures' machine.
pub(crate) fn instance(id: &str, state: &str) -> String {
    tagged(id, state, &[("Name", NAME), (CLUSTER_TAG, "1"), (ROLE_TAG, "1")])
}

pub(crate) fn tagged(id: &str, state: &str, tags: &[(&str, &str)]) -> String {
    let tag =
        |(key, value): &(_, _)| format!("<item><key>{key}</key><value>{value}</value></item>");
    format!(
        "<instanceId>{id}</instanceId><instanceState><name>{state}</name></instanceState>\
         <privateDnsName>{id}.internal</privateDnsName><tagSet>{}</tagSet>",
        tags.iter().map(tag).collect::<String>()
    )
}
