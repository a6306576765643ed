use k8s_openapi::api::core::v1::Node;

use super::*;
use crate::client::mock;

fn record(name: &str, message: &str) -> EventRecord {
    EventRecord {
        resource: ApiResource::erase::<Node>(&()),
        namespace: String::new(),
        name: name.to_owned(),
        uid: format!("uid-{name}"),
        warning: false,
        reason: "Tested",
        message: message.to_owned(),
    }
}

#[test]
fn repeats_are_counted_and_the_tenth_similar_message_starts_a_combined_event() {
    let (mut correlator, now) = (EventCorrelator::default(), Instant::now());
    let mut merge =
        |message: &str, at| correlator.merge(&record("a", message), Timestamp::now(), at).unwrap();
    let (first, repeat) = (merge("1", now), merge("1", now));
    assert_eq!((&repeat.name, repeat.count, repeat.first), (&first.name, 2, first.first));

    let series: Vec<_> = (2..=11).map(|number| merge(&number.to_string(), now)).collect();
    let [.., ninth, tenth, eleventh] = &series[..] else { panic!("too few") };
    assert_eq!((ninth.message.as_str(), ninth.count), ("9", 1));
    assert_eq!((&eleventh.name, eleventh.count), (&tenth.name, 2));
    assert_eq!(eleventh.message, "(combined from similar events): 11");
    assert_eq!(merge("12", now + Duration::from_secs(601)).message, "12");
}

#[test]
fn an_object_gets_a_burst_of_events_and_then_one_in_five_minutes() {
    let (mut correlator, now) = (EventCorrelator::default(), Instant::now());
    let mut count =
        |record: EventRecord, at| Some(correlator.merge(&record, Timestamp::now(), at)?.count);
    assert_eq!((0..40).filter_map(|_| count(record("a", "same"), now)).count(), 25);
    assert_eq!(count(record("b", "same"), now), Some(1));
    assert_eq!(count(EventRecord { warning: true, ..record("a", "same") }, now), Some(1));
    assert_eq!(count(record("a", "same"), now + Duration::from_secs(310)), Some(41));
    assert_eq!(count(record("a", "same"), now + Duration::from_secs(320)), None);
}

#[tokio::test]
async fn a_repeat_is_patched_and_an_expired_event_is_created_again() {
    let (connection, mut server) = mock::connect();
    let (recorder, writer) = EventRecorder::new(connection, |_| "tester");
    tokio::spawn(writer);
    let long_name = "n-".repeat(126) + "n";
    recorder.record(record(&long_name, "hello"));
    recorder.record(record(&long_name, "hello"));

    let created = server.expect("POST /api/v1/namespaces/shoot/events").await;
    let name = created.body["metadata"]["name"].as_str().unwrap().to_owned();
    assert!(name.len() <= 253 && !name.contains("-."), "{name}");
    assert_eq!(created.body["source"]["component"], "tester");
    assert_eq!(created.body["involvedObject"]["namespace"], "shoot");
    created.answer(201, "{}");
    server.expect(&format!("PATCH /api/v1/namespaces/shoot/events/{name}")).await.answer(404, "");
    assert_eq!(server.expect("POST").await.body["count"], 2);
}

#[tokio::test]
async fn recording_never_waits_for_the_writer() {
    let (recorder, _stalled_writer) = EventRecorder::new(mock::connect().0, |_| "tester");
    (0..2 * BACKLOG).for_each(|_| recorder.record(record("a", "flood")));
    assert_eq!(recorder.commands.capacity(), 0);
}
