//! One instance for a Machine, whatever gets lost.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use mcm_provider::{Code, Driver, DriverError};

use crate::aws::{Aws, BY_ID, BY_TOKEN, DESCRIBE, RUN};
use crate::fixtures::plain;
use crate::replies::{AwsReply, error, image, instance, launched, no_such_instance, page, success};

/// The SHA-256 of `uid-1/0` and of `uid-1/1`. A release that changed them could launch twice.
const TOKENS: [&str; 2] = [
    "f5d7c79962836a46e35a0e7d6f564e99ef2d8eb6eda947e5e7390183ec5b5e7c",
    "49a88c843035ee0c9ec0c2f0e12a9871374ae7927b66bf416ccda5671cce199c",
];

async fn create(aws: &Aws) -> String {
    aws.driver.create_machine(&plain()).await.unwrap().provider_id
}

fn mismatch() -> AwsReply {
    error(400, "IdempotentParameterMismatch")
}

fn of_token(id: &str, state: &str, token: &str) -> String {
    format!("{}<clientToken>{token}</clientToken>", instance(id, state))
}

#[tokio::test]
async fn a_lost_reply_a_restart_and_a_stale_search_repeat_the_same_token() {
    let before = Aws::start().await;
    before.on(RUN, [AwsReply::Lost]);
    let error = before.driver.create_machine(&plain()).await.unwrap_err();
    assert_eq!(error.code, Code::Unavailable, "{error}");
    let after = Aws::start().await;
    assert_eq!(create(&after).await, "aws:///eu-west-1/i-1");
    let tokens = [before, after].map(|aws| BTreeSet::from_iter(aws.sent(RUN, "ClientToken")));
    assert_eq!(tokens, [0, 0].map(|_| BTreeSet::from([TOKENS[0].to_owned()])));
}

#[tokio::test]
async fn machines_share_no_token_even_without_a_uid() {
    let aws = Aws::start().await;
    for uid in [Some("uid-1"), Some("uid-2"), None, None] {
        let mut request = plain();
        Arc::make_mut(&mut request.machine).metadata.uid = uid.map(str::to_owned);
        aws.driver.create_machine(&request).await.unwrap();
    }
    assert_eq!(BTreeSet::from_iter(aws.sent(RUN, "ClientToken")).len(), 4);
}

#[tokio::test]
async fn an_instance_that_is_listed_is_not_launched_again() {
    let aws = Aws::start().await;
    aws.on(DESCRIBE, [page(&[instance("i-7", "stopped")], "")]);
    assert_eq!(create(&aws).await, "aws:///eu-west-1/i-7");
    assert_eq!(aws.actions(), [DESCRIBE]);
}

#[tokio::test]
async fn changed_parameters_lead_to_the_tokens_instance() {
    let aws = Aws::start().await;
    aws.on(RUN, [mismatch()]);
    let listed = [of_token("i-0", "running", "another"), of_token("i-1", "running", TOKENS[0])];
    aws.on(BY_TOKEN, [page(&listed, "")]);
    assert_eq!(create(&aws).await, "aws:///eu-west-1/i-1");
    assert_eq!(aws.sent(RUN, "ClientToken"), TOKENS[..1]);
    assert_eq!(aws.sent(BY_TOKEN, "Filter.1.Value.1"), TOKENS[..1]);
}

#[tokio::test]
async fn a_token_whose_instance_has_ended_gives_way_to_the_next() {
    let ended = of_token("i-0", "terminated", TOKENS[0]);
    for first in [launched(&ended), error(400, "IdempotentInstanceTerminated"), mismatch()] {
        let aws = Aws::start().await;
        aws.on(RUN, [first, launched(&instance("i-1", "pending"))]);
        let listed = page(&[ended.clone(), instance("i-1", "running")], "");
        aws.on(BY_ID, [listed.clone()]);
        aws.on(BY_TOKEN, [listed]);
        assert_eq!(create(&aws).await, "aws:///eu-west-1/i-1");
        assert_eq!(aws.sent(RUN, "ClientToken"), TOKENS);
    }
}

#[tokio::test]
async fn a_launch_that_ends_at_once_is_reported_and_the_next_call_takes_the_next_token() {
    for (reason, code, state_when_repeated) in [
        ("Client.InvalidKMSKey.InvalidState", Code::Internal, "pending"),
        ("Server.InsufficientInstanceCapacity", Code::ResourceExhausted, "terminated"),
        ("Client.VolumeLimitExceeded", Code::ResourceExhausted, "pending"),
    ] {
        let aws = Aws::start().await;
        let launches = [("i-0", "pending"), ("i-0", state_when_repeated), ("i-1", "pending")];
        aws.on(RUN, launches.map(|(id, state)| launched(&instance(id, state))));
        let why = format!("<stateReason><code>{reason}</code><message>no</message></stateReason>");
        let listed = [instance("i-0", "shutting-down") + &why, instance("i-1", "running")];
        aws.on(BY_ID, [page(&listed, "")]);
        let error = aws.driver.create_machine(&plain()).await.unwrap_err();
        assert_eq!(error, DriverError::new(code, format!("EC2 ended i-0: {reason}: no")));
        assert_eq!(aws.sent(RUN, "ClientToken"), TOKENS[..1]);
        assert_eq!(create(&aws).await, "aws:///eu-west-1/i-1");
        assert_eq!(aws.sent(RUN, "ClientToken")[1..], TOKENS);
    }
}

#[tokio::test]
async fn the_tokens_of_a_machine_run_out() {
    let aws = Aws::start().await;
    let reason = "<stateReason><message>Client.InvalidKMSKey</message></stateReason>";
    aws.on(RUN, [launched(&(instance("i-0", "shutting-down") + reason))]);
    let error = aws.driver.create_machine(&plain()).await.unwrap_err();
    assert!(error.message.contains("i-0: Client.InvalidKMSKey"), "{error}");
    assert_eq!((error.code, aws.requests(RUN).len()), (Code::Internal, 16));
}

#[tokio::test]
async fn a_used_token_without_an_instance_blocks_launches_until_ec2_must_have_caught_up() {
    for (window, second_call, last_token) in [
        (Duration::from_secs(3600), Err(Code::Unavailable), TOKENS[0]),
        (Duration::ZERO, Ok(()), TOKENS[1]),
    ] {
        let aws = Aws::with_consistency_window(window).await;
        aws.on(RUN, [mismatch(), mismatch(), launched(&instance("i-1", "pending"))]);
        aws.on(BY_TOKEN, [page(&[], "")]);
        for want in [Err(Code::Unavailable), second_call] {
            let result = aws.driver.create_machine(&plain()).await;
            assert_eq!(result.map(drop).map_err(|error| error.code), want);
        }
        assert_eq!(aws.sent(RUN, "ClientToken").last().unwrap(), last_token);
    }
}

#[tokio::test]
async fn a_creation_waits_for_a_late_listing_and_takes_the_name_from_it() {
    let aws = Aws::start().await;
    aws.on(RUN, [launched("<instanceId>i-1</instanceId>")]);
    aws.on(BY_ID, [no_such_instance(), page(&[], ""), page(&[instance("i-1", "pending")], "")]);
    assert_eq!(aws.driver.create_machine(&plain()).await.unwrap().node_name, "i-1.internal");
    assert_eq!(aws.requests(BY_ID).len(), 3);
    assert!(aws.reports().iter().all(|(_, succeeded)| *succeeded));
}

#[tokio::test]
async fn the_id_is_kept_if_the_instance_cannot_be_described() {
    let mut request = plain();
    request.timeout = Duration::from_secs(10);
    for describing in [AwsReply::Never, error(403, "UnauthorizedOperation")] {
        let aws = Aws::start().await;
        aws.on(BY_ID, [describing]);
        let vm = aws.driver.create_machine(&request).await.unwrap();
        assert_eq!((&*vm.provider_id, aws.requests(BY_ID).len()), ("aws:///eu-west-1/i-1", 1));
    }
    let aws = Aws::start().await;
    aws.on(RUN, [launched("<instanceId>i-1</instanceId>")]);
    aws.on(BY_ID, [error(403, "UnauthorizedOperation")]);
    let error = aws.driver.create_machine(&request).await.unwrap_err();
    assert_eq!((error.code, &*error.provider_id), (Code::Unavailable, "aws:///eu-west-1/i-1"));
    assert!(error.message.contains("i-1"), "{error}");
}

#[tokio::test]
async fn nothing_is_launched_from_an_unusable_image() {
    let aws = Aws::start().await;
    for (reply, want) in [
        (success("DescribeImages", "<imagesSet/>"), Code::NotFound),
        (image("<imageId>ami-1</imageId>"), Code::InvalidArgument),
        (error(400, "InvalidAMIID.NotFound"), Code::Internal),
    ] {
        aws.on("DescribeImages", [reply]);
        assert_eq!(aws.driver.create_machine(&plain()).await.unwrap_err().code, want);
    }
    assert!(aws.requests(RUN).is_empty());
}

#[tokio::test]
async fn launches_keep_to_ec2_s_rate_and_a_look_up_by_id_has_no_page_size() {
    let (aws, started) = (Aws::start().await, std::time::Instant::now());
    for _ in 0..8 {
        aws.driver.create_machine(&plain()).await.unwrap();
    }
    // Five go at once, and each of the others waits half a second for its token.
    assert!(started.elapsed() >= Duration::from_millis(1500));
    assert_eq!(aws.requests(BY_ID).len(), 8);
    assert!(aws.requests(BY_ID).iter().all(|request| !request.form.contains_key("MaxResults")));
}
