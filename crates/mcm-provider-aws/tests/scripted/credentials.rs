//! Who signs the requests.

use std::path::Path;
use std::sync::Arc;

use mcm_provider::{Code, Driver, MachineRequest};

use crate::aws::{Aws, DESCRIBE, TERMINATE};
use crate::fixtures::{listing, plain, with_id, with_secret};
use crate::replies::{AwsReply, success};

const ASSUME: &str = "AssumeRoleWithWebIdentity";

fn session(key_id: &str, year: u32) -> AwsReply {
    let credentials = format!(
        "<AccessKeyId>{key_id}</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>\
         <SessionToken>session</SessionToken><Expiration>{year}-01-01T00:00:00Z</Expiration>"
    );
    let result = format!("<Credentials>{credentials}</Credentials>");
    success(ASSUME, &format!("<{ASSUME}Result>{result}</{ASSUME}Result>"))
}

fn refusal(code: &str, message: &str) -> AwsReply {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    AwsReply::Http(400, format!("<ErrorResponse>{error}</ErrorResponse>"))
}

fn with_identity(token_file: &Path) -> MachineRequest {
    let file = ("workloadIdentityTokenFile", token_file.to_str().unwrap());
    let keys = [("accessKeyID", "static"), ("secretAccessKey", "static")];
    with_secret(plain(), &[file, ("roleARN", "the-role"), keys[0], keys[1]])
}

fn signers(aws: &Aws) -> Vec<String> {
    aws.requests(DESCRIBE).iter().map(|request| request.signer().0.to_owned()).collect()
}

#[tokio::test]
async fn the_first_key_that_is_not_blank_signs_from_the_next_call_on() {
    let aws = Aws::start().await;
    for primary in [" first\n", " \n"] {
        let ids = [("providerAccessKeyId", primary), ("accessKeyID", "second")];
        let request = with_secret(plain(), &[ids[0], ids[1], ("secretAccessKey", "secret")]);
        aws.driver.list_machines(&listing(&request)).await.unwrap();
    }
    assert_eq!(signers(&aws), ["first", "second"]);
}

#[tokio::test]
async fn a_session_lasts_until_it_expires_and_each_exchange_reads_the_token_anew() {
    let aws = Aws::start().await;
    aws.on(ASSUME, [session("expired", 2020), session("lasting", 2200)]);
    let file = tempfile::NamedTempFile::new().unwrap();
    for token in ["token-1\n", "token-2", "token-3"] {
        std::fs::write(&file, token).unwrap();
        aws.driver.list_machines(&listing(&with_identity(file.path()))).await.unwrap();
    }
    assert_eq!(aws.sent(ASSUME, "WebIdentityToken"), ["token-1", "token-2"]);
    assert_eq!(aws.sent(ASSUME, "RoleArn"), ["the-role"; 2]);
    assert_eq!(signers(&aws), ["expired", "lasting", "lasting"]);
    assert_eq!(aws.requests(DESCRIBE)[0].headers["x-amz-security-token"], "session");
}

#[tokio::test]
async fn a_failed_exchange_says_why_and_nothing_else_signs() {
    let aws = Aws::start().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("token");
    let request = with_id(with_identity(&file), "aws:///eu-west-1/i-1");
    let error = aws.driver.delete_machine(&request).await.unwrap_err();
    assert!(error.message.contains(file.to_str().unwrap()), "{error}");

    std::fs::write(&file, "the-web-token").unwrap();
    for (reply, code, text) in [
        (
            refusal("AccessDenied", "not the-web-token"),
            Code::Internal,
            "AccessDenied: not [redacted]",
        ),
        (refusal("Throttling", "slow down"), Code::Unavailable, "Throttling: slow down"),
    ] {
        aws.on(ASSUME, [reply]);
        let error = aws.driver.delete_machine(&request).await.unwrap_err();
        assert_eq!((error.code, error.message), (code, format!("{ASSUME} failed: {text}")));
    }
    assert!(aws.requests(TERMINATE).is_empty());
}

#[tokio::test]
async fn a_provider_id_is_served_by_one_session_whatever_the_classs_region() {
    let aws = Aws::start().await;
    aws.on(ASSUME, [session("lasting", 2200)]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "token").unwrap();
    let mut request = with_id(with_identity(file.path()), "aws:///eu-west-1/i-1");
    // A request to STS is unsigned and so shows no region, but each region has its own session.
    for region in ["eu-west-1", "eu-wets-1"] {
        Arc::make_mut(&mut request.class).spec.provider_spec["region"] = region.into();
        aws.driver.delete_machine(&request).await.unwrap();
    }
    assert_eq!(aws.actions(), [ASSUME, TERMINATE, TERMINATE]);
}

#[tokio::test]
async fn a_failed_exchange_leaves_an_instance_uninitialized() {
    let aws = Aws::start().await;
    aws.on(ASSUME, [refusal("AccessDenied", "no")]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "token").unwrap();
    let error = aws.driver.initialize_machine(&with_identity(file.path())).await.unwrap_err();
    assert!(error.code == Code::Uninitialized && error.message.contains("AccessDenied"), "{error}");
}
