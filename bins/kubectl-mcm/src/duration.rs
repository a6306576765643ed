//! Durations in the short form of kubectl's AGE column.

use std::time::Duration;

use jiff::Timestamp;

const DAY: u64 = 86_400;

/// The time between two instants in either order: two units, or one once it counts ten or more.
pub(crate) fn between(one: Timestamp, other: Timestamp) -> String {
    let seconds = one.as_second().abs_diff(other.as_second());
    let precision = match seconds {
        0..600 => 1,
        600..36_000 => 60,
        36_000..864_000 => 3600,
        _ => DAY,
    };
    let rest = Duration::from_secs((seconds - seconds % precision) % DAY);
    let text = humantime::format_duration(rest).to_string().replace(' ', "");
    // humantime would turn days into months, which kubectl's ages do not have.
    match seconds / DAY {
        0 => text,
        days if rest.is_zero() => format!("{days}d"),
        days => format!("{days}d{text}"),
    }
}

/// `in 5m`, or `5m ago`.
pub(crate) fn relative(instant: Timestamp, now: Timestamp) -> String {
    let text = between(instant, now);
    if instant > now { format!("in {text}") } else { format!("{text} ago") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_at_most_two_units() {
        for (seconds, want) in [
            (59, "in 59s"),
            (60, "in 1m"),
            (599, "in 9m59s"),
            (601, "in 10m"),
            (7140, "in 1h59m"),
            (345_599, "in 3d23h"),
            (3_900_000, "in 45d"),
            (-90, "1m30s ago"),
        ] {
            let instant = Timestamp::from_second(seconds).unwrap();
            assert_eq!(relative(instant, Timestamp::UNIX_EPOCH), want);
        }
    }
}
