use std::time::Duration;

use super::*;
use crate::telemetry::metrics::Metrics;

fn queue() -> WorkQueue<char> {
    WorkQueue::new(Metrics::new().unwrap().queue("test"))
}

fn take_all(queue: &WorkQueue<char>, now: Instant) -> String {
    std::iter::from_fn(|| queue.try_take(now).ok()).collect()
}

#[test]
fn keys_come_out_once_each_and_in_order() {
    let queue = queue();
    "babca".chars().for_each(|key| queue.add(key));
    queue.measure();
    assert_eq!((queue.metrics.adds.get(), queue.metrics.depth.get()), (3, 3.0));
    assert_eq!(take_all(&queue, Instant::now()), "bac");
}

#[test]
fn work_in_progress_overtakes_new_work_and_does_not_starve_it() {
    let queue = queue();
    "xyzf".chars().for_each(|key| queue.add(key));
    "abcdef".chars().for_each(|key| queue.resume(key));
    let now = Instant::now();
    assert_eq!([queue.try_take(now), queue.try_take(now)], [Ok('a'), Ok('b')]);
    assert_eq!(take_all(&queue, now + NEW_WORK_PERIOD), "xcdefyz");
}

#[test]
fn a_key_in_progress_keeps_its_priority_however_it_is_enqueued() {
    let (queue, now) = (queue(), Instant::now());
    "abcd".chars().for_each(|key| queue.add(key));
    assert_eq!(take_all(&queue, now), "abcd");
    queue.done('a', None, Priority::New);
    queue.done('b', None, Priority::InProgress);
    queue.done('c', Some(now), Priority::InProgress);
    "ab".chars().for_each(|key| queue.add(key));
    assert_eq!(take_all(&queue, now), "bca");
}

#[test]
fn a_key_enqueued_during_its_reconcile_runs_again_afterwards() {
    let (queue, now) = (queue(), Instant::now());
    queue.add('a');
    assert_eq!(take_all(&queue, now), "a");
    "aab".chars().for_each(|key| queue.add(key));
    assert_eq!(take_all(&queue, now), "b");
    "ab".chars().for_each(|key| queue.done(key, None, Priority::New));
    assert_eq!(take_all(&queue, now), "a");
}

#[test]
fn each_run_replaces_the_timer_of_its_key() {
    let (queue, now) = (queue(), Instant::now());
    let after = |seconds| now + Duration::from_secs(seconds);
    let run = |requeue| {
        queue.add('a');
        assert_eq!(take_all(&queue, now), "a");
        queue.done('a', requeue, Priority::New);
    };
    run(Some(after(10)));
    run(Some(after(20)));
    assert_eq!(queue.try_take(after(20) - Duration::from_nanos(1)), Err(Some(after(20))));
    assert_eq!(take_all(&queue, after(20)), "a");
    queue.done('a', Some(after(30)), Priority::New);
    run(None);
    assert_eq!(queue.try_take(after(99)), Err(None));
}

#[test]
fn a_closed_queue_accepts_only_work_in_progress() {
    let (queue, now) = (queue(), Instant::now());
    "ab".chars().for_each(|key| queue.add(key));
    assert_eq!(queue.try_take(now), Ok('a'));
    queue.close();
    queue.add('c');
    assert!(!queue.is_idle());
    queue.done('a', Some(now), Priority::New);
    assert!(queue.is_idle());
    queue.resume('d');
    assert_eq!(take_all(&queue, now), "d");
}

#[tokio::test]
async fn a_waiting_worker_notices_a_new_timer() {
    let queue = queue();
    queue.add('a');
    let key = queue.take().await;
    let due = Instant::now() + Duration::from_millis(30);
    assert_eq!(
        tokio::join!(queue.take(), async { queue.done(key, Some(due), Priority::New) }).0,
        'a'
    );
    assert!(Instant::now() >= due);
}
