//! Merges repeated and similar Events, and limits how many one object may cause.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::Report;
use crate::client::Limiter;

/// This many different messages with one reason become a single Event...
const SIMILAR_LIMIT: usize = 10;
/// ...until the reason has not come up for this long.
const SIMILAR_WINDOW: Duration = Duration::from_secs(600);
const BURST: u32 = 25;
const PER_SECOND: f64 = 1.0 / 300.0;
const REMEMBERED_OBJECTS: usize = 4096;
/// Leaves room for the suffix within the 253 characters of a name.
const LONGEST_STEM: usize = 230;

/// One Event object, which may stand for many reports.
#[derive(Clone, Debug)]
pub(super) struct Series {
    pub(super) name: String,
    pub(super) message: String,
    pub(super) count: i32,
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
}

#[derive(Default)]
pub(super) struct Merger {
    /// By UID, name and whether the Events are warnings, which routine ones must not crowd out.
    objects: HashMap<(String, String, bool), Subject>,
}

struct Subject {
    limiter: Limiter,
    last: Instant,
    reasons: HashMap<&'static str, Similar>,
}

struct Similar {
    last: Instant,
    distinct: HashMap<String, Series>,
    combined: Option<Series>,
}

impl Merger {
    /// The Event to write for a report, or `None` if its object has had too many.
    pub(super) fn merge(
        &mut self,
        report: &Report,
        time: Timestamp,
        now: Instant,
    ) -> Option<Series> {
        self.forget_the_oldest();
        let key = (report.uid.clone(), report.name.clone(), report.warning);
        let subject = self.objects.entry(key).or_insert_with(|| Subject {
            limiter: Limiter::new(PER_SECOND, BURST),
            last: now,
            reasons: HashMap::new(),
        });
        subject.last = now;
        let fresh = || Similar { last: now, distinct: HashMap::new(), combined: None };
        let series =
            subject.reasons.entry(report.reason).or_insert_with(fresh).add(report, time, now);
        subject.limiter.try_take(now).then(|| series.clone())
    }

    fn forget_the_oldest(&mut self) {
        if self.objects.len() >= REMEMBERED_OBJECTS {
            let mut times: Vec<_> = self.objects.values().map(|subject| subject.last).collect();
            times.sort();
            let median = times.get(times.len() / 2).copied();
            self.objects.retain(|_, subject| Some(subject.last) > median);
        }
    }
}

impl Similar {
    fn add(&mut self, report: &Report, time: Timestamp, now: Instant) -> &Series {
        if now.duration_since(self.last) > SIMILAR_WINDOW {
            self.distinct.retain(|message, _| *message == report.message);
            self.combined = None;
        }
        self.last = now;
        let begin = || Series {
            name: event_name(&report.name),
            message: report.message.clone(),
            count: 0,
            first: time,
            last: time,
        };
        let known = self.distinct.contains_key(&report.message);
        let series = if known || self.distinct.len() + 1 < SIMILAR_LIMIT {
            self.distinct.entry(report.message.clone()).or_insert_with(begin)
        } else {
            let combined = self.combined.get_or_insert_with(begin);
            combined.message = format!("(combined from similar events): {}", report.message);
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
