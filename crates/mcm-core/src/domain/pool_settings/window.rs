//! Maintenance windows: a cron start, a length and a time zone, as in
//! `0 22 * * mon-fri 6h Europe/Berlin`.

use std::str::FromStr;

use croner::{Cron, Weekday};
use jiff::civil::date;
use jiff::{SignedDuration, Span, Timestamp};
use jiff_zoned::tz::TimeZone;

use super::values;
use crate::object::time::after;

const CRON_FIELDS: usize = 5;
const MAX_WINDOWS: usize = 16;
const FORM: &str = "a window is five cron fields, a length and an optional zone, such as \
    0 22 * * mon-fri 6h Europe/Berlin";

/// Any number of windows. With none, as after an invalid value, it is never open.
#[derive(Clone, Debug, Default)]
pub(crate) struct MaintenanceWindows(Vec<MaintenanceWindow>);

#[derive(Clone, Debug)]
struct MaintenanceWindow {
    start: Cron,
    /// Elapsed time, so a window is as long on the day that the clocks change.
    length: SignedDuration,
    zone: TimeZone,
}

impl MaintenanceWindows {
    /// Succeeds while a window is open. Otherwise it tells when the next one opens, if one does.
    pub(crate) fn check(&self, now: Timestamp) -> Result<(), Option<Timestamp>> {
        let starts = self.0.iter().filter_map(|it| it.first_start_after(after(now, -it.length)));
        match starts.min() {
            Some(start) if start <= now => Ok(()),
            next => Err(next),
        }
    }
}

impl MaintenanceWindow {
    fn first_start_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = jiff_zoned::Timestamp::from_second(time.as_second().max(0)).ok()?;
        let time = time.to_zoned_datetime(self.zone.clone());
        let start = self.start.find_next_occurrence(&time, false).ok()?;
        Timestamp::from_second(start.timestamp().as_second()).ok()
    }
}

impl FromStr for MaintenanceWindows {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let windows: Vec<_> = text.split(';').filter(|it| !it.trim().is_empty()).collect();
        match windows.len() {
            0 => Err(FORM.to_owned()),
            1..=MAX_WINDOWS => {
                windows.into_iter().map(str::parse).collect::<Result<_, _>>().map(Self)
            }
            _ => Err(format!("there are more than {MAX_WINDOWS} windows")),
        }
    }
}

impl FromStr for MaintenanceWindow {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Vec<_> = text.split_whitespace().collect();
        let (cron, rest) = words.split_at_checked(CRON_FIELDS).ok_or(FORM)?;
        let (length, zone) = match rest.split_last() {
            None => return Err(FORM.to_owned()),
            Some((last, length)) if !length.is_empty() && last.starts_with(char::is_alphabetic) => {
                match TimeZone::get(last) {
                    Ok(zone) => (length, zone),
                    // The word may be the unit of a length such as `6 hours`.
                    Err(_) if values::duration(&rest.join(" ")).is_ok() => (rest, TimeZone::UTC),
                    Err(_) => {
                        return Err(format!("{last:?} is no time zone such as Europe/Berlin"));
                    }
                }
            }
            Some(_) => (rest, TimeZone::UTC),
        };
        let length = values::duration(&length.join(" "));
        let length = length.map_err(|problem| format!("{FORM}; {problem}"))?;
        let start = cron.join(" ").parse().map_err(|error| format!("{FORM}; {error}"))?;
        if length.is_zero() || !has_a_day(&start) {
            return Err("it would never be open".to_owned());
        }
        Ok(Self { start, length, zone })
    }
}

/// Whether any date matches. The calendar repeats after 28 years, and croner would search thousands
/// for a date such as 31 February, in every reconcile.
fn has_a_day(start: &Cron) -> bool {
    let mut days = date(2000, 1, 1).series(Span::new().days(1)).take_while(|day| day.year() < 2028);
    days.any(|day| {
        let (pattern, month) = (&start.pattern, day.month() as u32);
        let weekday = Weekday::from_days_from_sunday(day.weekday().to_sunday_zero_offset() as u32);
        pattern.month_match(month).unwrap_or(false)
            && pattern
                .day_match(day.year().into(), month, day.day() as u32, weekday)
                .unwrap_or(false)
    })
}
