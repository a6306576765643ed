//! What a class makes of the launch request.

use std::sync::Arc;

use mcm_provider::{Code, Driver, MachineRequest, Vm};
use serde_json::{Value, json};

use crate::aws::{Aws, AwsRequest, RUN};
use crate::fixtures::{CLUSTER_TAG, ROLE_TAG, plain, request};

async fn launch(request: &MachineRequest) -> AwsRequest {
    let aws = Aws::start().await;
    let vm = aws.driver.create_machine(request).await.unwrap();
    assert_eq!(vm, Vm::new("aws:///eu-west-1/i-1", "i-1.internal"));
    let [sent] = aws.requests(RUN).try_into().ok().unwrap();
    sent
}

async fn assert_sends(changes: Value, prefix: &str, want: &str) {
    let sent = launch(&request(changes.clone())).await.below(prefix);
    assert_eq!(sent, want.split_whitespace().collect::<Vec<_>>(), "{changes}");
}

#[tokio::test]
async fn a_minimal_class_sends_the_defaults_and_nothing_else() {
    let mut sent = launch(&request(json!({"keyName": "", "spotPrice": null, "new": 1}))).await;
    let varies = ["TagSpecification", "ClientToken", "Version"];
    sent.form.retain(|key, _| !varies.iter().any(|prefix| key.starts_with(prefix)));
    let want = "Action=RunInstances BlockDeviceMapping.1.DeviceName=/dev/xvda
        BlockDeviceMapping.1.Ebs.DeleteOnTermination=true BlockDeviceMapping.1.Ebs.Encrypted=false
        BlockDeviceMapping.1.Ebs.VolumeSize=20 BlockDeviceMapping.1.Ebs.VolumeType=gp3
        IamInstanceProfile.Name=nodes ImageId=ami-1 InstanceType=m7i.large MaxCount=1 MinCount=1
        NetworkInterface.1.DeleteOnTermination=true NetworkInterface.1.DeviceIndex=0
        NetworkInterface.1.SecurityGroupId.1=sg-1 NetworkInterface.1.SubnetId=subnet-1
        UserData=am9pbiB0aGUgY2x1c3Rlcg==";
    assert_eq!(sent.below(""), want.split_whitespace().collect::<Vec<_>>());
}

#[tokio::test]
async fn the_instance_its_volumes_and_its_interfaces_are_tagged_with_the_machines_name() {
    let tags = json!({"tags": {CLUSTER_TAG: "1", ROLE_TAG: "", "Name": "other"}});
    let sent = launch(&request(tags)).await;
    for (number, kind) in (1..).zip(["instance", "volume", "network-interface"]) {
        let want = format!(
            "ResourceType={kind} Tag.1.Key={CLUSTER_TAG} Tag.1.Value=1 Tag.2.Key={ROLE_TAG} \
             Tag.2.Value= Tag.3.Key=Name Tag.3.Value=worker-1"
        );
        assert_eq!(sent.below(&format!("TagSpecification.{number}.")).join(" "), want);
    }
}

#[tokio::test]
async fn disks_are_sent_without_the_fields_that_have_no_effect() {
    let data = json!({
        "volumeType": "io1", "volumeSize": 9, "iops": 300, "throughput": 125, "encrypted": true,
        "deleteOnTermination": false, "snapshotId": "snap-1", "kmsKeyID": "key",
    });
    let disks = json!({"blockDevices": [
        {"deviceName": "/dev/xvdba", "virtualName": "v", "noDevice": "n", "ebs": data},
        {"deviceName": "/root", "ebs": {"volumeType": "gp2", "volumeSize": 8, "iops": 0}},
    ]});
    let want = "1.DeviceName=/dev/xvdba 1.Ebs.DeleteOnTermination=false 1.Ebs.Encrypted=true
        1.Ebs.Iops=300 1.Ebs.SnapshotId=snap-1 1.Ebs.Throughput=125 1.Ebs.VolumeSize=9
        1.Ebs.VolumeType=io1 2.DeviceName=/dev/xvda 2.Ebs.DeleteOnTermination=true
        2.Ebs.Encrypted=false 2.Ebs.VolumeSize=8 2.Ebs.VolumeType=gp2";
    assert_sends(disks, "BlockDeviceMapping.", want).await;
    assert_sends(json!({"ebsOptimized": true}), "EbsOptimized", "").await;
    assert_sends(json!({"monitoring": true}), "Monitoring", "").await;
}

#[tokio::test]
async fn interfaces_are_sent_whatever_the_case_of_their_keys() {
    let interfaces = json!({"networkInterfaces": [
        {
            "subnetId": "a", "SECURITYGROUPIDS": ["x", "y"], "associatePublicIpAddress": false,
            "deleteOnTermination": false, "description": "d", "interfaceType": "efa",
            "deviceIndex": 3, "networkCardIndex": 1, "ipv6AddressCount": 1, "ipv6PrefixCount": 2,
        },
        {"subnetID": "b", "securityGroupIDs": ["x"], "interfaceType": "", "primaryIpv6": true},
    ]});
    let want = "1.AssociatePublicIpAddress=false 1.DeleteOnTermination=false 1.Description=d
        1.DeviceIndex=3 1.InterfaceType=efa 1.Ipv6AddressCount=1 1.NetworkCardIndex=1
        1.PrimaryIpv6=true 1.SecurityGroupId.1=x 1.SecurityGroupId.2=y 1.SubnetId=a
        2.DeleteOnTermination=true 2.DeviceIndex=1 2.SecurityGroupId.1=x 2.SubnetId=b";
    assert_sends(interfaces, "NetworkInterface.", want).await;
}

#[tokio::test]
async fn an_empty_spot_price_means_spot_and_market_options_win() {
    let prefix = "InstanceMarketOptions.";
    let spot = "MarketType=spot SpotOptions.SpotInstanceType=one-time";
    assert_sends(json!({"spotPrice": ""}), prefix, spot).await;
    let priced = "MarketType=spot SpotOptions.MaxPrice=0.5 SpotOptions.SpotInstanceType=one-time";
    assert_sends(json!({"spotPrice": "0.5"}), prefix, priced).await;
    let both = json!({"spotPrice": "1", "instanceMarketOptions": {"marketType": "capacity-block"}});
    assert_sends(both, prefix, "MarketType=capacity-block").await;
}

#[tokio::test]
async fn the_optional_objects_are_passed_on() {
    assert_sends(json!({"iam": {"arn": "a", "name": ""}}), "IamInstanceProfile.", "Arn=a").await;
    assert_sends(json!({"keyName": "pair"}), "Key", "Name=pair").await;
    for (key, want) in [
        ("Preference", "Preference=x"),
        ("Id", "Target.CapacityReservationId=x"),
        ("ResourceGroupArn", "Target.CapacityReservationResourceGroupArn=x"),
    ] {
        let changes = json!({"capacityReservation": {format!("capacityReservation{key}"): "x"}});
        assert_sends(changes, "CapacityReservationSpecification.CapacityReservation", want).await;
    }
    let metadata = json!({"instanceMetadataOptions": {
        "httpEndpoint": "", "httpProtocolIpv6": "enabled", "httpTokens": "required",
        "httpPutResponseHopLimit": 2,
    }});
    let want = "ProtocolIpv6=enabled PutResponseHopLimit=2 Tokens=required";
    assert_sends(metadata, "MetadataOptions.Http", want).await;
    let cpu = json!({"cpuOptions": {"coreCount": 4, "threadsPerCore": 1, "amdSevSnp": "enabled"}});
    assert_sends(cpu, "CpuOptions.", "AmdSevSnp=enabled CoreCount=4 ThreadsPerCore=1").await;
    let placement = json!({"placement": {
        "groupId": "g", "tenancy": "host", "hostId": "h", "affinity": "host", "partitionNumber": 2,
    }});
    let want = "Affinity=host GroupId=g HostId=h PartitionNumber=2 Tenancy=host";
    assert_sends(placement, "Placement.", want).await;
}

fn placed(mut request: MachineRequest, annotation: &str) -> MachineRequest {
    let annotations =
        &mut Arc::make_mut(&mut request.machine).spec.node_template.metadata.annotations;
    annotations.insert("machine.sapcloud.io/awsPlacement".to_owned(), annotation.to_owned());
    request
}

#[tokio::test]
async fn the_placement_annotation_counts_only_if_the_class_has_no_placement() {
    let annotation = json!({
        "Affinity": "a", "availabilityzone": "b", "availabilityZoneId": "c", "groupId": "d",
        "groupName": "e", "hostId": "f", "hostResourceGroupArn": "g", "partitionNumber": 1,
        "spreadDomain": "h", "tenancy": "host",
    });
    let sent = launch(&placed(plain(), &annotation.to_string())).await.below("Placement.");
    let want = "Affinity=a AvailabilityZone=b AvailabilityZoneId=c GroupId=d GroupName=e HostId=f \
                HostResourceGroupArn=g PartitionNumber=1 SpreadDomain=h Tenancy=host";
    assert_eq!(sent.join(" "), want);

    let overruled = placed(request(json!({"placement": {}})), &annotation.to_string());
    for request in [overruled, placed(plain(), ""), placed(plain(), "{}")] {
        assert_eq!(launch(&request).await.below("Placement"), [""; 0]);
    }
    let aws = Aws::start().await;
    for annotation in ["{", "[]", r#"{"partitionNumber": "1"}"#] {
        let error = aws.driver.create_machine(&placed(plain(), annotation)).await.unwrap_err();
        assert_eq!(error.code, Code::Internal, "{error}");
        assert!(error.message.contains("awsPlacement"), "{error}");
    }
    assert_eq!(aws.actions(), [""; 0]);
}

#[tokio::test]
async fn an_empty_reservation_preference_is_absent() {
    let alone = json!({"capacityReservation": {"capacityReservationPreference": ""}});
    assert_sends(alone, "CapacityReservation", "").await;
    let beside_an_id = json!({"capacityReservation":
        {"capacityReservationPreference": "", "capacityReservationId": "x"}});
    let prefix = "CapacityReservationSpecification.CapacityReservation";
    assert_sends(beside_an_id, prefix, "Target.CapacityReservationId=x").await;
}
