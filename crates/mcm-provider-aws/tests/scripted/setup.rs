//! Initialisation, and the status that asks for it.

use mcm_provider::{Code, Driver, MachineRequest, Vm};
use serde_json::json;

use crate::aws::{Aws, DESCRIBE};
use crate::fixtures::{plain, request};
use crate::replies::{error, instance, page, success};

const MODIFY: &str = "ModifyNetworkInterfaceAttribute";
const ASSIGN: &str = "AssignIpv6Addresses";

fn interface(
    id: &str,
    kind: &str,
    checks: bool,
    (card, device): (u8, u8),
    prefixes: usize,
) -> String {
    format!(
        "<item><networkInterfaceId>{id}</networkInterfaceId><interfaceType>{kind}</interfaceType>\
         <sourceDestCheck>{checks}</sourceDestCheck><ipv6PrefixSet>{}</ipv6PrefixSet><attachment>\
         <networkCardIndex>{card}</networkCardIndex><deviceIndex>{device}</deviceIndex>\
         </attachment></item>",
        "<item><ipv6Prefix>2001:db8::/80</ipv6Prefix></item>".repeat(prefixes)
    )
}

fn attach(aws: &Aws, interfaces: &[String]) {
    let (instance, interfaces) = (instance("i-1", "running"), interfaces.concat());
    let instance = format!(
        "{instance}<sourceDestCheck>false</sourceDestCheck>\
         <networkInterfaceSet>{interfaces}</networkInterfaceSet>"
    );
    aws.on(DESCRIBE, [page(&[instance], "")]);
}

async fn assert_uninitialized(aws: &Aws, request: &MachineRequest) {
    let error = aws.driver.get_machine_status(request).await.unwrap_err();
    assert_eq!(error.code, Code::Uninitialized, "{error}");
    assert_eq!((&*error.provider_id, &*error.node_name), ("aws:///eu-west-1/i-1", "i-1.internal"));
}

#[tokio::test]
async fn every_interface_is_tried_and_a_partial_failure_is_repaired() {
    let aws = Aws::start().await;
    let unchecked = request(json!({"srcAndDstChecksEnabled": false}));
    let show = |checks: [bool; 3]| {
        let interfaces = [
            interface("eni-0", "interface", checks[0], (0, 0), 0),
            interface("eni-1", "interface", checks[1], (0, 1), 0),
            interface("eni-2", "interface", checks[2], (0, 2), 0),
            interface("eni-3", "efa", true, (1, 0), 0),
            interface("eni-4", "efa-only", true, (2, 0), 0),
        ];
        attach(&aws, &interfaces);
    };
    show([false, true, true]);
    aws.driver.get_machine_status(&plain()).await.unwrap();
    aws.on(MODIFY, [error(403, "UnauthorizedOperation"), success(MODIFY, "")]);
    let error = aws.driver.initialize_machine(&unchecked).await.unwrap_err();
    assert!(error.code == Code::Uninitialized && error.message.contains("Unauthorized"), "{error}");

    show([false, true, false]);
    assert_uninitialized(&aws, &unchecked).await;
    aws.driver.initialize_machine(&unchecked).await.unwrap();

    show([false; 3]);
    let vm = Ok(Vm::new("aws:///eu-west-1/i-1", "i-1.internal"));
    assert_eq!(aws.driver.get_machine_status(&unchecked).await, vm);
    assert_eq!(aws.driver.initialize_machine(&unchecked).await, vm);
    assert_eq!(aws.sent(MODIFY, "NetworkInterfaceId"), ["eni-1", "eni-2", "eni-1"]);
    assert_eq!(aws.sent(MODIFY, "SourceDestCheck.Value"), ["false"; 3]);
    assert!(aws.reports().contains(&("instance_disable_source_dest_check", false)));
}

#[tokio::test]
async fn missing_prefixes_go_to_the_interface_in_the_same_slot() {
    let aws = Aws::start().await;
    let request = request(json!({"networkInterfaces": [
        {"networkCardIndex": 1, "deviceIndex": 1, "ipv6PrefixCount": 3},
        {"ipv6PrefixCount": 1},
        {"deviceIndex": 0},
    ]}));
    let show = |prefixes| {
        let interfaces = [
            interface("eni-none", "interface", true, (0, 0), 0),
            interface("eni-surplus", "interface", true, (0, 1), 2),
            interface("eni-short", "interface", true, (1, 1), prefixes),
        ];
        attach(&aws, &interfaces);
    };
    show(1);
    assert_uninitialized(&aws, &request).await;
    aws.on(ASSIGN, [success(ASSIGN, "")]);
    aws.driver.initialize_machine(&request).await.unwrap();
    show(3);
    aws.driver.get_machine_status(&request).await.unwrap();
    assert_eq!(aws.sent(ASSIGN, "NetworkInterfaceId"), ["eni-short"]);
    assert_eq!(aws.sent(ASSIGN, "Ipv6PrefixCount"), ["2"]);
    assert!(aws.reports().contains(&("instance_assign_ipv6_prefixes", true)));
}

#[tokio::test]
async fn an_instance_that_is_listed_late_or_without_interfaces_is_uninitialized() {
    let aws = Aws::start().await;
    let request = request(json!({"srcAndDstChecksEnabled": false}));
    assert_eq!(
        aws.driver.initialize_machine(&request).await.unwrap_err().code,
        Code::Uninitialized
    );
    attach(&aws, &[]);
    assert_eq!(
        aws.driver.initialize_machine(&request).await.unwrap_err().code,
        Code::Uninitialized
    );
    assert_uninitialized(&aws, &request).await;
}

#[tokio::test]
async fn an_instance_that_cannot_be_looked_up_is_uninitialized() {
    let aws = Aws::start().await;
    aws.on(DESCRIBE, [error(401, "AuthFailure")]);
    let error = aws.driver.initialize_machine(&plain()).await.unwrap_err();
    assert!(error.code == Code::Uninitialized && error.message.contains("AuthFailure"), "{error}");
}
