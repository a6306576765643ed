//! The codes and texts of failures.

use std::time::Duration;

use mcm_provider::{Code, Driver};

use crate::aws::{Aws, DESCRIBE, RUN};
use crate::fixtures::{KEY_ID, SECRET_KEY, USER_DATA, plain};
use crate::replies::{AwsReply, error, error_saying};

#[tokio::test]
async fn a_shortage_is_reported_without_a_retry() {
    let codes = "InsufficientCapacity InsufficientAddressCapacity InsufficientInstanceCapacity
        InsufficientVolumeCapacity InstanceLimitExceeded VcpuLimitExceeded VolumeLimitExceeded
        MaxIOPSLimitExceeded RouteLimitExceeded Unsupported InsufficientFreeAddressesInSubnet
        MaxSpotInstanceCountExceeded SpotMaxPriceTooLow InsufficientHostCapacity
        ReservationCapacityExceeded HostLimitExceeded NetworkInterfaceLimitExceeded
        InsufficientReservedInstanceCapacity";
    for code in codes.split_whitespace() {
        let aws = Aws::start().await;
        aws.on(RUN, [error(500, code)]);
        let error = aws.driver.create_machine(&plain()).await.unwrap_err();
        assert_eq!(error.message, format!("RunInstances failed: {code}: as EC2 puts it"));
        assert_eq!((error.code, aws.requests(RUN).len()), (Code::ResourceExhausted, 1));
        assert_eq!(aws.reports()[1..], [("image_get_by_id", true), ("instance_create", false)]);
    }

    let aws = Aws::start().await;
    aws.on(DESCRIBE, [error(400, "Unsupported")]);
    assert_eq!(aws.driver.create_machine(&plain()).await.unwrap_err().code, Code::Internal);
}

#[tokio::test]
async fn only_throttling_server_errors_and_the_network_make_ec2_unavailable() {
    let aws = Aws::start().await;
    for (reply, code, text) in [
        (error(503, "RequestLimitExceeded"), Code::Unavailable, "RequestLimitExceeded: as EC2"),
        (error(400, "Throttling"), Code::Unavailable, "Throttling: as EC2"),
        (error(500, "InternalError"), Code::Unavailable, "InternalError: as EC2"),
        (AwsReply::Http(502, "no route".to_owned()), Code::Unavailable, "502"),
        (AwsReply::Lost, Code::Unavailable, "connection"),
        (error(401, "AuthFailure"), Code::Internal, "AuthFailure: as EC2"),
        (error(403, "UnauthorizedOperation"), Code::Internal, "UnauthorizedOperation: as EC2"),
    ] {
        aws.on(RUN, [reply]);
        let error = aws.driver.create_machine(&plain()).await.unwrap_err();
        assert!(error.code == code && error.message.contains(text), "{error}");
    }
}

#[tokio::test]
async fn a_call_ends_at_its_deadline() {
    let aws = Aws::start().await;
    aws.on(DESCRIBE, [AwsReply::Never]);
    let mut request = plain();
    request.timeout = Duration::from_millis(100);
    let error = aws.driver.get_machine_status(&request).await.unwrap_err();
    assert_eq!(error.code, Code::DeadlineExceeded);
}

#[tokio::test]
async fn secrets_that_ec2_quotes_are_hidden() {
    let aws = Aws::start().await;
    let quoted = format!("{KEY_ID} {SECRET_KEY} {USER_DATA} am9pbiB0aGUgY2x1c3Rlcg==");
    aws.on(RUN, [error_saying(400, "InvalidUserData", &quoted)]);
    let error = aws.driver.create_machine(&plain()).await.unwrap_err();
    let want = format!("RunInstances failed: InvalidUserData:{}", " [redacted]".repeat(4));
    assert_eq!(error.message, want);
}
