//! Merges repeated and similar Events and limits their rate per object, like client-go's
//! `EventCorrelator`.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::EventRecord;
use crate::client::RateLimiter;

/// From this many different messages with one reason on, they are combined into one Event.
const SIMILAR_LIMIT: usize = 10;
/// Combining ends once the reason has not come up for this long.
const SIMILAR_WINDOW: Duration = Duration::from_secs(600);
const BURST: u32 = 25;
const PER_SECOND: f64 = 1.0 / 300.0;
const REMEMBERED_OBJECTS: usize = 4096;
/// Leaves room for the suffix within the 253 characters of a name.
const LONGEST_STEM: usize = 230;

/// One Event object, which may stand for many records.
#[derive(Clone, Debug)]
pub(super) struct EventSeries {
    pub(super) name: String,
    pub(super) message: String,
    pub(super) count: i32,
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
}

#[derive(Default)]
pub(super) struct EventCorrelator {
    /// By UID, name and whether the Events are warnings, which routine ones must not crowd out.
    objects: HashMap<(String, String, bool), ObjectEvents>,
}

struct ObjectEvents {
    limiter: RateLimiter,
    last: Instant,
    reasons: HashMap<&'static str, SimilarEvents>,
}

struct SimilarEvents {
    last: Instant,
    distinct: HashMap<String, EventSeries>,
    combined: Option<EventSeries>,
}

impl EventCorrelator {
    /// The Event to write for a record, or `None` if its object is over the rate limit.
    pub(super) fn merge(
        &mut self,
        record: &EventRecord,
        time: Timestamp,
        now: Instant,
    ) -> Option<EventSeries> {
        self.evict_older_half();
        let key = (record.uid.clone(), record.name.clone(), record.warning);
        let events = self.objects.entry(key).or_insert_with(|| ObjectEvents {
            limiter: RateLimiter::new(PER_SECOND, BURST),
            last: now,
            reasons: HashMap::new(),
        });
        events.last = now;
        let fresh = || SimilarEvents { last: now, distinct: HashMap::new(), combined: None };
        let series =
            events.reasons.entry(record.reason).or_insert_with(fresh).add(record, time, now);
        events.limiter.try_take(now).then(|| series.clone())
    }

    fn evict_older_half(&mut self) {
        if self.objects.len() >= REMEMBERED_OBJECTS {
            let mut times: Vec<_> = self.objects.values().map(|events| events.last).collect();
            times.sort();
            let median = times.get(times.len() / 2).copied();
            self.objects.retain(|_, events| Some(events.last) > median);
        }
    }
}

impl SimilarEvents {
    fn add(&mut self, record: &EventRecord, time: Timestamp, now: Instant) -> &EventSeries {
        if now.duration_since(self.last) > SIMILAR_WINDOW {
            self.distinct.retain(|message, _| *message == record.message);
            self.combined = None;
        }
        self.last = now;
        let begin = || EventSeries {
            name: event_name(&record.name),
            message: record.message.clone(),
            count: 0,
            first: time,
            last: time,
        };
        let known = self.distinct.contains_key(&record.message);
        let series = if known || self.distinct.len() + 1 < SIMILAR_LIMIT {
            self.distinct.entry(record.message.clone()).or_insert_with(begin)
        } else {
            let combined = self.combined.get_or_insert_with(begin);
            combined.message = format!("(combined from similar events): {}", record.message);
            combined
        };
        series.count = series.count.saturating_add(1);
        series.last = time;
        series
    }
}

/// The time makes the names of an object's Events sort in their order.
fn event_name(object: &str) -> String {
    let stem: String = object.chars().take(LONGEST_STEM).collect();
    let (time, salt) = (Timestamp::now().as_microsecond(), rand::random::<u16>());
    format!("{}.{time:x}{salt:04x}", stem.trim_end_matches(['.', '-']))
}
