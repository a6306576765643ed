//! Lengths of time, as short as kubectl's ages.

use jiff::Timestamp;

/// The two largest units of the time between two instants, whichever is earlier.
pub(crate) fn between(one: Timestamp, other: Timestamp) -> String {
    let seconds = one.as_second().abs_diff(other.as_second());
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    let (large, small) = match seconds {
        0..60 => return format!("{seconds}s"),
        60..3600 => ((minutes, 'm'), (seconds % 60, 's')),
        3600..86_400 => ((hours, 'h'), (minutes % 60, 'm')),
        _ => ((days, 'd'), (hours % 24, 'h')),
    };
    match (large, small) {
        ((count @ 10.., unit), _) | ((count, unit), (0, _)) => format!("{count}{unit}"),
        ((count, unit), (rest, small_unit)) => format!("{count}{unit}{rest}{small_unit}"),
    }
}

/// `in 5m`, or `5m ago`.
pub(crate) fn relative(instant: Timestamp, now: Timestamp) -> String {
    let span = between(instant, now);
    if instant > now { format!("in {span}") } else { format!("{span} ago") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_has_at_most_two_units() {
        for (seconds, want) in [
            (59, "in 59s"),
            (60, "in 1m"),
            (599, "in 9m59s"),
            (601, "in 10m"),
            (7140, "in 1h59m"),
            (345_599, "in 3d23h"),
            (-90, "1m30s ago"),
        ] {
            let instant = Timestamp::from_second(seconds).unwrap();
            assert_eq!(relative(instant, Timestamp::UNIX_EPOCH), want);
        }
    }
}
