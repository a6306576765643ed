//! Wrong classes and Secrets.

use std::sync::Arc;

use mcm_provider::{Code, Driver, MachineRequest};
use serde_json::{Value, json};

use crate::aws::{Aws, DESCRIBE, TERMINATE};
use crate::fixtures::{KEY_ID, SECRET_KEY, listing, plain, request, with_id, with_secret};
use crate::replies::{instance, page};

/// The paths that a creation complains of, without `providerSpec.`.
async fn faults(aws: &Aws, request: &MachineRequest) -> String {
    let error = aws.driver.create_machine(request).await.unwrap_err();
    assert_eq!((error.code, aws.actions().len()), (Code::InvalidArgument, 0), "{error}");
    let list = error.message.strip_prefix("error while validating ProviderSpec [").unwrap();
    let paths = list.split("; ").map(|problem| problem.split_once(": ").unwrap().0);
    paths.map(|path| path.trim_start_matches("providerSpec.")).collect::<Vec<_>>().join(" ")
}

fn with_spec(mut request: MachineRequest, spec: Value) -> MachineRequest {
    Arc::make_mut(&mut request.class).spec.provider_spec = spec;
    request
}

#[tokio::test]
async fn one_error_lists_every_problem() {
    let aws = Aws::start().await;
    let empty = with_secret(with_spec(plain(), Value::Null), &[]);
    let want = "ami blockDevices iam machineType networkInterfaces region tags \
                secret.providerAccessKeyId secret.providerSecretAccessKey secret.userData";
    assert_eq!(faults(&aws, &empty).await, want);
    assert_eq!(faults(&aws, &with_spec(plain(), json!("text"))).await, "providerSpec");
}

#[tokio::test]
async fn the_status_before_a_launch_lists_the_launchs_problems_too() {
    let aws = Aws::start().await;
    let mut request = request(json!({"ami": null, "region": null}));
    assert_eq!(faults(&aws, &request).await, "ami region");
    let of_launch = aws.driver.create_machine(&request).await;
    assert_eq!(aws.driver.get_machine_status(&request).await, of_launch);

    let now = serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
    Arc::make_mut(&mut request.machine).metadata.deletion_timestamp = Some(now);
    let error = aws.driver.get_machine_status(&request).await.unwrap_err();
    assert!(error.message.contains(".region") && !error.message.contains(".ami"), "{error}");
}

#[tokio::test]
async fn each_rule_names_its_field() {
    let aws = Aws::start().await;
    let ebs = json!({"volumeType": "gp3", "volumeSize": 1});
    let disks = |names: &[&str]| {
        let disks: Vec<_> = names.iter().map(|it| json!({"deviceName": it, "ebs": ebs})).collect();
        json!({"blockDevices": disks})
    };
    for (changes, want) in [
        (json!({"ami": 5, "keyName": [], "monitoring": "yes"}), "ami keyName monitoring"),
        (json!({"region": "elsewhere.example/"}), "region"),
        (json!({"iam": {"name": "a", "arn": "b"}}), "iam"),
        (json!({"tags": {"kubernetes.io/role/a": 1}}), "tags tags[kubernetes.io/role/a]"),
        (json!({"tags": {"kubernetes.io/cluster/a": "1"}}), "tags"),
        (json!({"srcAndDstChecksEnabled": "no"}), "srcAndDstChecksEnabled"),
        (json!({"instanceMarketOptions": {}}), "instanceMarketOptions.marketType"),
        (json!({"instanceMarketOptions": {"marketType": "x"}}), "instanceMarketOptions.marketType"),
        (disks(&["/dev/sdb", "/dev/sdc"]), "blockDevices"),
        (disks(&["/root", "/root"]), "blockDevices[1].deviceName"),
        (disks(&["/root", "/dev/xvdc", "/dev/xvdd"]), "blockDevices[2].deviceName"),
        (
            json!({"capacityReservation":
                {"capacityReservationId": "a", "capacityReservationResourceGroupArn": "b"}}),
            "capacityReservation",
        ),
        (json!({"cpuOptions": {"coreCount": 2}}), "cpuOptions.threadsPerCore"),
    ] {
        assert_eq!(faults(&aws, &request(changes.clone())).await, want, "{changes}");
    }
}

#[tokio::test]
async fn each_rule_of_a_nested_object_names_its_field() {
    let aws = Aws::start().await;
    let disk = |ebs| ("blockDevices[0].ebs.", json!({"blockDevices": [{"ebs": ebs}]}));
    let interface = |it| ("networkInterfaces[0].", json!({"networkInterfaces": [it]}));
    let metadata = json!({"instanceMetadataOptions": {
        "httpEndpoint": "on", "httpProtocolIpv6": "on", "httpTokens": "on",
        "httpPutResponseHopLimit": 65,
    }});
    let cpu = json!({"cpuOptions": {"threadsPerCore": 3, "amdSevSnp": ""}});
    let placement = json!({"tenancy": "x", "hostId": "h", "affinity": "x", "partitionNumber": 0});
    let misplaced = json!({
        "subnetID": "a", "securityGroupIDs": ["x", ""], "interfaceType": "trunk",
        "deviceIndex": -1, "networkCardIndex": -1, "ipv6PrefixCount": "1",
    });
    for ((prefix, changes), want) in [
        (disk(json!({})), "volumeSize volumeType"),
        (disk(json!({"volumeType": "io1", "volumeSize": 0})), "iops volumeSize"),
        (
            disk(
                json!({"volumeType": "io2", "volumeSize": 1_u64 << 31, "iops": -1, "throughput": 0}),
            ),
            "iops throughput volumeSize volumeType",
        ),
        (interface(json!({})), "securityGroupIDs subnetID"),
        (
            interface(misplaced),
            "deviceIndex interfaceType ipv6PrefixCount networkCardIndex securityGroupIDs[1]",
        ),
        (
            ("instanceMetadataOptions.http", metadata),
            "Endpoint ProtocolIpv6 PutResponseHopLimit Tokens",
        ),
        (("cpuOptions.", cpu), "amdSevSnp coreCount threadsPerCore"),
        (
            ("placement.", json!({"placement": placement})),
            "affinity hostId partitionNumber tenancy",
        ),
    ] {
        let want: Vec<_> = want.split(' ').map(|name| format!("{prefix}{name}")).collect();
        assert_eq!(faults(&aws, &request(changes)).await, want.join(" "));
    }
}

#[tokio::test]
async fn unusable_credentials_are_refused_and_never_replaced_by_the_hosts() {
    let aws = Aws::start().await;
    let (id, key, data) = (("accessKeyID", "a"), ("secretAccessKey", "b"), ("userData", "c"));
    for (secret, want) in [
        (vec![("providerAccessKeyId", " \n"), key, data], "secret.providerAccessKeyId"),
        (vec![("accessKeyId", "a"), key, data], "secret.providerAccessKeyId"),
        (vec![("accessKeyID", "a\nb"), key, data], "secret.providerAccessKeyId"),
        (vec![id, key, ("userData", "")], "secret.userData"),
        (
            vec![id, key, data, ("workloadIdentityTokenFile", "")],
            "secret.roleARN secret.workloadIdentityTokenFile",
        ),
    ] {
        assert_eq!(faults(&aws, &with_secret(plain(), &secret)).await, want);
    }
}

#[tokio::test]
async fn no_call_touches_a_class_of_another_provider() {
    let aws = Aws::start().await;
    let mut request = with_id(plain(), "aws:///eu-west-1/i-1");
    Arc::make_mut(&mut request.class).spec.provider = "GCP".to_owned();
    let errors = [
        aws.driver.create_machine(&request).await.unwrap_err(),
        aws.driver.initialize_machine(&request).await.unwrap_err(),
        aws.driver.get_machine_status(&request).await.unwrap_err(),
        aws.driver.delete_machine(&request).await.unwrap_err(),
        aws.driver.list_machines(&listing(&request)).await.unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.code), [Code::InvalidArgument; 5]);
    assert_eq!(aws.actions(), [""; 0]);
}

#[tokio::test]
async fn a_broken_class_does_not_block_the_deletion_of_an_instance_that_can_be_identified() {
    let aws = Aws::start().await;
    let keys = [("accessKeyID", KEY_ID), ("secretAccessKey", SECRET_KEY)];
    let deleting = |request| {
        let mut request = with_secret(request, &keys);
        let now = serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
        Arc::make_mut(&mut request.machine).metadata.deletion_timestamp = Some(now);
        request
    };
    let by_id = deleting(with_id(with_spec(plain(), Value::Null), "aws:///eu-west-1/i-1"));
    let by_name = deleting(request(json!({"ami": 1, "blockDevices": 2, "networkInterfaces": 3})));
    aws.on(DESCRIBE, [page(&[instance("i-2", "running")], "")]);
    for (request, node) in [(&by_id, "i-1.internal"), (&by_name, "i-2.internal")] {
        assert_eq!(aws.driver.get_machine_status(request).await.unwrap().node_name, node);
        aws.driver.delete_machine(request).await.unwrap();
    }
    assert_eq!(aws.sent(TERMINATE, "InstanceId.1"), ["i-1", "i-2"]);
    assert_eq!(aws.driver.list_machines(&listing(&by_name)).await.unwrap().len(), 1);
}

#[tokio::test]
async fn nothing_is_searched_or_deleted_without_both_tags_and_a_name() {
    let aws = Aws::start().await;
    let untagged = request(json!({"tags": {"kubernetes.io/role/node": "1"}}));
    let mut nameless = plain();
    Arc::make_mut(&mut nameless.machine).metadata.name = None;
    for request in [&untagged, &nameless, &with_id(plain(), "i-1"), &with_id(plain(), "aws:///")] {
        let error = aws.driver.delete_machine(request).await.unwrap_err();
        assert_eq!(error.code, Code::InvalidArgument, "{error}");
    }
    let error = aws.driver.list_machines(&listing(&untagged)).await.unwrap_err();
    assert_eq!((error.code, aws.actions().len()), (Code::InvalidArgument, 0));
}
