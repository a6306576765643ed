//! What the driver logs.

use std::sync::Arc;

use mcm_provider::Driver;
use serde_json::json;

use crate::aws::{Aws, DESCRIBE};
use crate::fixtures::{CLUSTER_TAG, ROLE_TAG, listing, request};
use crate::replies::{page, tagged};

#[tokio::test]
async fn unsent_and_unknown_keys_are_logged_once_for_each_class_and_nameless_instances_by_their_id()
{
    let file = tempfile::NamedTempFile::new().unwrap();
    // Global, because other threads decide whether a log statement is enabled. What the other
    // tests log has neither these classes nor this instance.
    tracing_subscriber::fmt().with_writer(file.reopen().unwrap()).init();
    let aws = Aws::start().await;
    let ebs = json!({"volumeType": "gp3", "volumeSize": 1, "kmsKeyID": "key", "encrypt": true});
    let mut request = request(json!({
        "monitoring": true, "blockDevices": [{"ebs": ebs}],
        "apiVersion": "v1", "KEYNAME": "known", "absent": null, "spot\nPrice": "1",
    }));
    for class in ["watched-a", "watched-a", "watched-b"] {
        Arc::make_mut(&mut request.class).metadata.name = Some(class.to_owned());
        aws.driver.create_machine(&request).await.unwrap();
    }
    let nameless = tagged("i-watched", "running", &[(CLUSTER_TAG, "1"), (ROLE_TAG, "1")]);
    aws.on(DESCRIBE, [page(&[nameless], "")]);
    aws.driver.list_machines(&listing(&request)).await.unwrap();

    let log = std::fs::read_to_string(&file).unwrap();
    let fields = "sets providerSpec.monitoring, providerSpec.blockDevices[0].ebs.kmsKeyID";
    let unknown = r"sets providerSpec.blockDevices[0].ebs.encrypt, providerSpec.spot\nPrice, which";
    let of_classes = [("a", fields), ("b", fields), ("a", unknown), ("b", unknown)];
    let of_classes = of_classes.map(|(class, text)| format!("watched-{class} {text}"));
    for text in of_classes.into_iter().chain(["i-watched".to_owned()]) {
        assert_eq!(log.matches(&text).count(), 1, "{text} in {log}");
    }
}
