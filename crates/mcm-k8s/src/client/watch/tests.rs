use mcm_core::{Kind, Object};
use serde_json::{Value, json};

use super::*;
use crate::client::error::REFUSALS_AT_START;
use crate::client::mock;
use crate::client::mock::{MockServer, status};

const LIST: &str = "machines?limit=100";
const REVISION: &str = "machines?fieldSelector=metadata.name%3Ddummy_name";
const CACHED_REVISION: &str = "dummy_name&resourceVersion=0";
/// With this, every watch that the server closes has run its full time.
const AT_ONCE: Range<u64> = 0..1;

fn machine(name: &str, version: u32) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version.to_string()}, "spec": {}})
}

fn page(version: u32, next: &str, items: &[Value]) -> Value {
    json!({"metadata": {"resourceVersion": version.to_string(), "continue": next}, "items": items})
}

fn line(type_: &str, object: Value) -> String {
    format!("{{\"type\":\"{type_}\",\"object\":{object}}}\n")
}

fn watch_from(version: u32) -> String {
    format!("watch=true&allowWatchBookmarks=true&resourceVersion={version}&")
}

/// What a vital watch delivers until the script or the watch ends, and why the watch did.
async fn run(
    silence: Duration,
    script: impl AsyncFnOnce(MockServer),
) -> (Vec<String>, Option<String>) {
    run_with(RestoreChecks::None, RENEWAL, silence, script).await
}

async fn run_with(
    checks: RestoreChecks,
    renewal: Range<u64>,
    silence: Duration,
    script: impl AsyncFnOnce(MockServer),
) -> (Vec<String>, Option<String>) {
    let (connection, server) = mock::connect();
    let (scope, mut seen) = (Scope::All(Kind::Machine), Vec::new());
    let name = |object: &Object| object.metadata().name.clone().unwrap();
    let mut watch = ListWatch::new(&connection, &scope, |event| {
        seen.push(match event {
            WatchEvent::Listed { objects, version } => {
                format!("{} at {version}", objects.iter().map(name).collect::<String>())
            }
            WatchEvent::Applied(object) => format!("+{}", name(&object)),
            WatchEvent::Deleted(object) => format!("-{}", name(&object)),
            other => format!("{other:?}"),
        });
    });
    (watch.checks, watch.renewal, watch.silence) = (checks, renewal, silence);
    let end = tokio::select! {
        error = watch.run(true) => Some(error.to_string()),
        () = script(server) => None,
    };
    (seen, end)
}

#[tokio::test]
async fn a_paged_list_is_followed_by_watches_that_resume() {
    let (seen, _) = run_with(RestoreChecks::None, AT_ONCE, SILENCE, async |mut server| {
        server.expect(LIST).await.answer(200, page(5, "p2", &[machine("a", 1)]));
        server.expect("continue=p2").await.answer(200, page(5, "", &[machine("b", 2)]));
        let stream = server.expect(&watch_from(5)).await.stream(200);
        let lines = line("ADDED", machine("c", 6)) + &line("DELETED", machine("a", 7));
        let (head, tail) = lines.split_at(20);
        stream.send(head);
        stream.send(tail);
        stream.send("{\"type\": \"cut sho");
        drop(stream);
        let metadata = json!({"resourceVersion": "9"});
        let bookmark =
            line("BOOKMARK", json!({"apiVersion": "v1", "kind": "M", "metadata": metadata}));
        server.expect(&watch_from(7)).await.answer(200, bookmark);
        server.expect(&watch_from(9)).await;
    })
    .await;
    assert_eq!(seen, ["Listing", "ab at 5", "+c", "-a"]);
}

#[tokio::test]
async fn a_version_that_cannot_be_resumed_or_a_lost_change_brings_a_new_list() {
    let too_large = json!({"causes": [{"reason": "ResourceVersionTooLarge"}]});
    for (code, body) in [
        (200, line("ERROR", status(410, "Expired", Value::Null))),
        (410, String::new()),
        // The API server may have been restarted on a restored etcd.
        (200, String::new()),
        (502, String::new()),
        (504, status(504, "Timeout", too_large).to_string()),
        (200, line("MODIFIED", json!({"metadata": 3}))),
        (
            200,
            format!("{:.40}\n{}", line("DELETED", machine("a", 6)), line("ADDED", machine("b", 7))),
        ),
        (200, "<html>\n".to_owned()),
    ] {
        let (seen, _) = run(SILENCE, async |mut server| {
            server.expect(LIST).await.answer(200, page(5, "", &[machine("a", 1)]));
            server.expect(&watch_from(5)).await.answer(code, &body);
            server.expect(LIST).await.answer(200, page(3, "", &[]));
            server.expect(&watch_from(3)).await;
        })
        .await;
        assert_eq!(seen, ["Listing", "a at 5", "Listing", " at 3"], "{body}");
    }
}

#[tokio::test]
async fn an_incomplete_list_is_never_delivered() {
    for (code, second_page) in [
        (200, page(5, "", &[json!({"metadata": {}})])),
        (200, json!({"metadata": {"resourceVersion": "5"}})),
        (410, status(410, "Expired", Value::Null)),
    ] {
        let (seen, _) = run(SILENCE, async |mut server| {
            server.expect(LIST).await.answer(200, page(5, "p2", &[machine("a", 1)]));
            server.expect("continue=p2").await.answer(code, &second_page);
            assert!(server.expect(LIST).await.line.ends_with(LIST));
        })
        .await;
        assert_eq!(seen, ["Listing", "Listing"], "{second_page}");
    }
}

#[tokio::test]
async fn a_damaged_object_is_delivered_by_lists_and_watches() {
    let damaged = |name| json!({"metadata": {"name": name, "resourceVersion": "6"}, "spec": 3});
    let (seen, _) = run(SILENCE, async |mut server| {
        server.expect(LIST).await.answer(200, page(5, "", &[damaged("a")]));
        server.expect(&watch_from(5)).await.answer(200, line("ADDED", damaged("b")));
        server.expect(LIST).await;
    })
    .await;
    assert_eq!(seen, ["Listing", "a at 5", "+b", "Listing"]);
}

#[tokio::test]
async fn a_silent_watch_is_replaced() {
    let (seen, _) = run(Duration::from_millis(50), async |mut server| {
        server.expect(LIST).await.answer(200, page(5, "", &[]));
        let _never_answered = server.expect(&watch_from(5)).await;
        server.expect(LIST).await.answer(200, page(4, "", &[]));
        let _never_fed = server.expect(&watch_from(4)).await.stream(200);
        server.expect(LIST).await.answer(200, page(3, "", &[]));
        server.expect(&watch_from(3)).await;
    })
    .await;
    assert_eq!(seen, ["Listing", " at 5", "Listing", " at 4", "Listing", " at 3"]);
}

#[tokio::test]
async fn a_renewal_lists_only_if_the_revision_has_gone_back() {
    let (seen, _) = run_with(RestoreChecks::AtEachRenewal, AT_ONCE, SILENCE, async |mut server| {
        server.expect(CACHED_REVISION).await.answer(200, page(2, "", &[]));
        server.expect(LIST).await.answer(200, page(5, "", &[]));
        for revision in [5, 9, 8] {
            server.expect(&watch_from(5)).await.answer(200, "");
            server.expect(REVISION).await.answer(200, page(revision, "", &[]));
        }
        server.expect(CACHED_REVISION).await;
    })
    .await;
    assert_eq!(seen, ["Listing", " at 5", "Rewound", "Listing"]);
}

#[tokio::test]
async fn an_api_server_whose_cache_is_ahead_of_etcd_is_listed_and_not_watched() {
    let (seen, _) = run_with(RestoreChecks::AtEachList, RENEWAL, SILENCE, async |mut server| {
        for revision in [5, 9] {
            server.expect(CACHED_REVISION).await.answer(200, page(9, "", &[]));
            server.expect(LIST).await.answer(200, page(revision, "", &[]));
        }
        server.expect(&watch_from(9)).await;
    })
    .await;
    assert_eq!(seen, ["Listing", " at 5", "Listing", " at 9"]);
}

#[tokio::test]
async fn a_refusal_ends_a_watch_only_if_it_never_ran() {
    let (_, end) = run(SILENCE, async |mut server| {
        loop {
            server.expect(LIST).await.answer(404, "404 page not found");
        }
    })
    .await;
    assert!(end.unwrap().ends_with("the CRD machines.machine.sapcloud.io is not installed"));

    let (_, end) = run(SILENCE, async |mut server| {
        server.expect(LIST).await.answer(200, page(5, "", &[]));
        server.expect("watch").await.answer(200, "");
        for _ in 0..=REFUSALS_AT_START {
            server.expect(LIST).await.answer(404, "");
        }
    })
    .await;
    assert_eq!(end, None);
}

#[tokio::test]
async fn a_watch_goes_on_from_a_list_that_was_just_made() {
    let (connection, mut server) = mock::connect();
    let (scope, mut seen) = (Scope::All(Kind::Machine), Vec::new());
    let mut watch = ListWatch::new(&connection, &scope, |event| seen.push(format!("{event:?}")));
    let client = async {
        let (request, keep) =
            (mcm_core::Request::List(scope.clone()), |end| watch.continue_from(end));
        connection.execute_sharing(&request, identity, keep).await.unwrap();
        watch.run(true).await
    };
    let script = async {
        server.expect(LIST).await.answer(200, page(5, "", &[machine("a", 1)]));
        server.expect(&watch_from(5)).await.answer(200, line("DELETED", machine("a", 6)));
        server.expect(LIST).await;
    };
    tokio::select! {
        error = client => panic!("{error}"),
        () = script => {}
    }
    let listed = r#"Listed { objects: [Machine a at 1], version: "5" }"#;
    assert_eq!(seen, ["Listing", listed, "Deleted(Machine a at 6)", "Listing"]);
}
