//! Finding, listing and deleting, and whose instances they touch.

use mcm_provider::{Code, Driver, Vm, VmList};
use serde_json::json;

use crate::aws::{Aws, BY_ID, DESCRIBE, TERMINATE};
use crate::fixtures::{CLUSTER_TAG, KEY_ID, NAME, ROLE_TAG, listing, plain, request, with_id};
use crate::replies::{AwsReply, error, instance, no_such_instance, page, success, tagged};

const SECOND_CLUSTER_TAG: &str = "kubernetes.io/cluster/shared";

/// What a server that ignores filters might return.
fn strangers() -> Vec<String> {
    vec![
        tagged("i-other-cluster", "running", &[("Name", NAME), (ROLE_TAG, "1")]),
        tagged("i-bastion", "running", &[("Name", NAME), (CLUSTER_TAG, "1")]),
        tagged("i-nameless", "running", &[(CLUSTER_TAG, "1"), (ROLE_TAG, "1")]),
        tagged("i-blank", "running", &[("Name", ""), (CLUSTER_TAG, "1"), (ROLE_TAG, "1")]),
        instance("i-ended", "terminated"),
    ]
}

fn sibling() -> String {
    tagged("i-sibling", "running", &[("Name", "worker-2"), (CLUSTER_TAG, "x"), (ROLE_TAG, "")])
}

#[tokio::test]
async fn a_search_requires_every_cluster_and_role_tag() {
    let aws = Aws::start().await;
    let tags =
        json!({"tags": {CLUSTER_TAG: "1", SECOND_CLUSTER_TAG: "1", ROLE_TAG: "1", "a": "b"}});
    aws.on(DESCRIBE, [page(&[instance("i-1", "running")], "")]);
    let error = aws.driver.get_machine_status(&request(tags)).await.unwrap_err();
    assert_eq!(error.code, Code::NotFound);
    let want = format!(
        "1.Name=tag:Name 1.Value.1={NAME} 2.Name=tag-key 2.Value.1={CLUSTER_TAG} \
         3.Name=tag-key 3.Value.1={SECOND_CLUSTER_TAG} 4.Name=tag-key 4.Value.1={ROLE_TAG} \
         5.Name=instance-state-name 5.Value.1=pending 5.Value.2=running 5.Value.3=stopping \
         5.Value.4=stopped"
    );
    assert_eq!(aws.requests(DESCRIBE)[0].below("Filter.").join(" "), want);
    let absence = [("instance_get_by_tag_and_status", true), ("instance_get_by_machine", true)];
    assert_eq!(aws.reports(), absence);
}

#[tokio::test]
async fn a_listing_has_every_page_and_no_stranger() {
    let aws = Aws::start().await;
    let own = [instance("i-1", "stopped")];
    let pages = [(&own[..], "a"), (&[], "b"), (&strangers(), "c"), (&[sibling()], "")];
    aws.on(DESCRIBE, pages.map(|(instances, token)| page(instances, token)));
    let want = [("i-1", NAME), ("i-sibling", "worker-2")];
    let want = want.map(|(id, name)| (format!("aws:///eu-west-1/{id}"), name.to_owned()));
    assert_eq!(aws.driver.list_machines(&listing(&plain())).await, Ok(VmList::from(want)));
    let requests = aws.requests(DESCRIBE);
    let tokens: Vec<_> = requests.iter().map(|it| it.below("NextToken").concat()).collect();
    assert_eq!(tokens, ["", "=a", "=b", "=c"]);
    assert!(requests.iter().all(|request| request.form["Filter.1.Value.1"] == CLUSTER_TAG));
    assert_eq!(aws.sent(DESCRIBE, "MaxResults"), ["1000"; 4]);
    assert_eq!(aws.reports(), [("instance_list", true)]);
}

#[tokio::test]
async fn a_repeated_page_token_proves_no_absence() {
    let aws = Aws::start().await;
    aws.on(DESCRIBE, [page(&[sibling()], "a"), page(&[], "b"), page(&[], "a")]);
    let listed = aws.driver.list_machines(&listing(&plain())).await.unwrap_err();
    assert_eq!(aws.requests(DESCRIBE).len(), 3);
    let found = aws.driver.get_machine_status(&plain()).await.unwrap_err();
    let deleted = aws.driver.delete_machine(&plain()).await.unwrap_err();
    let created = aws.driver.create_machine(&plain()).await.unwrap_err();
    for error in [listed, found, deleted, created] {
        assert!(error.code == Code::Unavailable && error.message.contains("incomplete"), "{error}");
    }
}

#[tokio::test]
async fn one_failed_page_fails_the_listing() {
    let aws = Aws::start().await;
    aws.on(DESCRIBE, [page(&[sibling()], "a"), error(400, "InvalidPaginationToken")]);
    let error = aws.driver.list_machines(&listing(&plain())).await.unwrap_err();
    assert_eq!((error.code, aws.reports()), (Code::Internal, vec![("instance_list", false)]));
}

#[tokio::test]
async fn several_instances_of_one_name_are_out_of_range() {
    let aws = Aws::start().await;
    let [first, second] = ["i-1", "i-2"].map(|id| [instance(id, "running")]);
    aws.on(DESCRIBE, [page(&first, "a"), page(&first, "")]);
    aws.driver.get_machine_status(&plain()).await.unwrap();
    aws.on(DESCRIBE, [page(&first, "a"), page(&second, "")]);
    let error = aws.driver.get_machine_status(&plain()).await.unwrap_err();
    assert!(error.code == Code::OutOfRange && error.message.contains("i-1, i-2"), "{error}");
}

#[tokio::test]
async fn a_provider_id_outranks_the_instances_of_the_machines_name() {
    let aws = Aws::start().await;
    let request = with_id(plain(), "aws:///eu-west-1/i-1");
    let [own, twin] = ["i-1", "i-2"].map(|id| instance(id, "running"));
    aws.on(DESCRIBE, [page(&[twin.clone(), own], "")]);
    let found = aws.driver.get_machine_status(&request).await;
    assert_eq!(found, Ok(Vm::new("aws:///eu-west-1/i-1", "i-1.internal")));
    aws.on(DESCRIBE, [page(&[twin], "")]);
    aws.on(BY_ID, [no_such_instance()]);
    assert_eq!(aws.driver.get_machine_status(&request).await.unwrap_err().code, Code::NotFound);
}

#[tokio::test]
async fn an_instance_is_absent_only_if_ec2_says_so() {
    let aws = Aws::start().await;
    let request = with_id(plain(), "aws:///us-east-2/i-1");
    let untagged = |state| page(&[tagged("i-1", state, &[])], "");
    let exists = Ok(Vm::new("aws:///us-east-2/i-1", "i-1.internal"));
    for (reply, want) in [
        (untagged("stopped"), exists.clone()),
        (untagged("a-new-state"), exists),
        (untagged("shutting-down"), Err(Code::NotFound)),
        (untagged("terminated"), Err(Code::NotFound)),
        (no_such_instance(), Err(Code::NotFound)),
        (error(401, "AuthFailure"), Err(Code::Internal)),
        (AwsReply::Http(404, "no such page".to_owned()), Err(Code::Internal)),
        (AwsReply::Http(200, "<html>Welcome</html>".to_owned()), Err(Code::Internal)),
        (AwsReply::Http(200, String::new()), Err(Code::Internal)),
    ] {
        aws.on(BY_ID, [reply]);
        assert_eq!(aws.driver.get_machine_status(&request).await.map_err(|it| it.code), want);
    }
    assert_eq!(aws.requests(BY_ID)[0].signer(), (KEY_ID, "us-east-2"));
}

#[tokio::test]
async fn a_failed_search_gives_way_to_the_provider_id_but_proves_no_absence() {
    let aws = Aws::start().await;
    let request = with_id(request(json!({"region": "eu-wets-1"})), "aws:///eu-west-1/i-1");
    aws.on(DESCRIBE, [error(401, "AuthFailure")]);
    let found = aws.driver.get_machine_status(&request).await;
    assert_eq!(found, Ok(Vm::new("aws:///eu-west-1/i-1", "i-1.internal")));
    aws.on(BY_ID, [no_such_instance()]);
    for request in [request, plain()] {
        let error = aws.driver.get_machine_status(&request).await.unwrap_err();
        assert!(error.code == Code::Internal && error.message.contains("AuthFailure"), "{error}");
    }
}

#[tokio::test]
async fn a_provider_id_deletes_that_instance_alone_and_in_its_own_region() {
    for (id, region) in
        [("aws:///us-east-2/i-9", "us-east-2"), ("aws:///eu-west-1a/i-9", "eu-west-1")]
    {
        let aws = Aws::start().await;
        aws.on(DESCRIBE, [page(&[instance("i-1", "running")], "")]);
        aws.driver.delete_machine(&with_id(plain(), id)).await.unwrap();
        assert_eq!(aws.actions(), [TERMINATE]);
        let sent = &aws.requests(TERMINATE)[0];
        assert_eq!((sent.below("InstanceId").concat(), sent.signer().1), (".1=i-9".into(), region));
    }
}

#[tokio::test]
async fn a_deletion_by_name_tries_every_match_and_nothing_else() {
    let aws = Aws::start().await;
    let own = ["i-1", "i-2", "i-3"].map(|id| instance(id, "running"));
    aws.on(DESCRIBE, [page(&[&own[..], &strangers(), &[sibling()]].concat(), "")]);
    let protected = error(400, "OperationNotPermitted");
    aws.on(TERMINATE, [no_such_instance(), protected, success(TERMINATE, "")]);
    let error = aws.driver.delete_machine(&plain()).await.unwrap_err();
    assert!(error.message.contains("OperationNotPermitted"), "{error}");
    assert_eq!(aws.sent(TERMINATE, "InstanceId.1"), ["i-1", "i-2", "i-3"]);
    assert_eq!(aws.reports()[1..], [true, false, true].map(|ok| ("instance_terminate", ok)));
}

#[tokio::test]
async fn deleting_what_is_not_there_succeeds() {
    let aws = Aws::start().await;
    aws.on(TERMINATE, [no_such_instance()]);
    aws.driver.delete_machine(&plain()).await.unwrap();
    aws.driver.delete_machine(&with_id(plain(), "aws:///eu-west-1/i-1")).await.unwrap();
    assert_eq!(aws.actions(), [DESCRIBE, TERMINATE]);
}
