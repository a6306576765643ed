//! When a maintenance window is open. 2030-01-01 is a Tuesday.

use super::*;

/// `open`, `never`, or when the next window opens. Times are UTC, in 2030, to the minute.
fn state(windows: &str, at: &str) -> String {
    let windows: MaintenanceWindows = windows.parse().unwrap();
    match windows.check(format!("2030-{at}Z").parse().unwrap()) {
        Ok(()) => "open".to_owned(),
        Err(None) => "never".to_owned(),
        Err(Some(time)) => time.strftime("%Y-%m-%d %H:%M").to_string().replace("2030-", ""),
    }
}

#[track_caller]
fn assert_states(cases: &[(&str, &str, &str)]) {
    for (windows, at, want) in cases {
        assert_eq!(state(windows, at), *want, "{windows:?} at {at}");
    }
}

#[test]
fn a_window_is_open_from_its_start_for_its_length() {
    const WEEKNIGHTS: &str = "0 22 * * mon-fri 6h Europe/Berlin";
    assert_states(&[
        (WEEKNIGHTS, "01-01 20:59:59.9", "01-01 21:00"),
        (WEEKNIGHTS, "01-01 21:00", "open"),
        (WEEKNIGHTS, "01-02 02:59:59.9", "open"),
        (WEEKNIGHTS, "01-02 03:00", "01-02 21:00"),
        (WEEKNIGHTS, "01-05 02:00", "open"),
        (WEEKNIGHTS, "01-05 22:00", "01-07 21:00"),
        (WEEKNIGHTS, "07-01 12:00", "07-01 20:00"),
        ("0 22 * * * 6h", "07-01 12:00", "07-01 22:00"),
        ("  0  22 * * MON-Fri 1H 30m  europe/berlin ", "01-01 22:29", "open"),
        ("0 22 * * * 6 hours", "01-02 03:59", "open"),
        ("0 9 * * * 1h Asia/Kathmandu", "01-01 00:00", "01-01 03:15"),
        ("0 0 * * 0 1h", "01-01 00:00", "01-06 00:00"),
        ("0 0 * * 7 1h", "01-01 00:00", "01-06 00:00"),
        ("0 0 * * sat,sun 1h", "01-05 12:00", "01-06 00:00"),
        ("0 0 15 * fri 1h", "01-01 00:00", "01-04 00:00"),
        ("*/20 * * * * 5m", "01-01 00:25", "01-01 00:40"),
        ("0 * * * * 2h", "01-01 05:59", "open"),
        ("0 0 1 12 * 60d", "01-15 00:00", "open"),
        ("0 0 29 2 * 1h", "01-01 00:00", "2032-02-29 00:00"),
    ]);
}

#[test]
fn of_several_windows_any_opens_the_gate() {
    const TWO: &str = "0 22 * * * 1h ; 0 6 * * * 1h America/New_York;";
    assert_states(&[
        (TWO, "01-01 00:00", "01-01 11:00"),
        (TWO, "01-01 11:30", "open"),
        (TWO, "01-01 12:00", "01-01 22:00"),
        (TWO, "01-01 22:30", "open"),
    ]);
}

/// In Berlin, 02:00 becomes 03:00 on 31 March at 01:00 UTC.
#[test]
fn a_start_that_the_clocks_skip_opens_when_they_have_jumped() {
    const SKIPPED: &str = "30 2 * * * 1h Europe/Berlin";
    const ACROSS: &str = "0 22 * * * 6h Europe/Berlin";
    assert_states(&[
        (SKIPPED, "03-30 01:29", "03-30 01:30"),
        (SKIPPED, "03-31 00:59", "03-31 01:00"),
        (SKIPPED, "03-31 01:00", "open"),
        (SKIPPED, "03-31 01:59", "open"),
        (SKIPPED, "03-31 02:00", "04-01 00:30"),
        (ACROSS, "03-31 02:59", "open"),
        (ACROSS, "03-31 03:00", "03-31 20:00"),
    ]);
}

/// In Berlin, 03:00 becomes 02:00 on 27 October at 01:00 UTC.
#[test]
fn a_start_that_the_clocks_repeat_opens_once() {
    const REPEATED: &str = "30 2 * * * 20m Europe/Berlin";
    const ACROSS: &str = "0 22 * * * 6h Europe/Berlin";
    assert_states(&[
        (REPEATED, "10-27 00:29", "10-27 00:30"),
        (REPEATED, "10-27 00:49", "open"),
        (REPEATED, "10-27 00:50", "10-28 01:30"),
        (REPEATED, "10-27 01:25", "10-28 01:30"),
        (REPEATED, "10-27 01:35", "10-28 01:30"),
        (ACROSS, "10-27 01:59", "open"),
        (ACROSS, "10-27 02:00", "10-27 21:00"),
    ]);
}

/// The controller sleeps until the announced time, and must find the gate as it was told.
#[test]
fn around_a_change_of_the_clocks_a_window_opens_exactly_when_announced() {
    let crons = ["30 2 * * *", "0 2 * * *", "0 3 * * *", "*/20 * * * *", "15 1-3 * * *"];
    for (cron, day) in crons.into_iter().flat_map(|it| [(it, "03-30"), (it, "10-26")]) {
        let windows: MaintenanceWindows = format!("{cron} 10m Europe/Berlin").parse().unwrap();
        let start: Timestamp = format!("2030-{day}T23:00Z").parse().unwrap();
        let mut announced = None;
        for now in (0..60).map(|step| start + minutes(5 * step)) {
            let found = windows.check(now);
            if let Some(at) = announced {
                assert_eq!(found, if now < at { Err(Some(at)) } else { Ok(()) }, "{cron} at {now}");
            }
            announced = found.err().flatten();
        }
    }
}

#[test]
fn an_invalid_window_is_closed_and_the_warning_says_why() {
    let too_many = "0 2 * * * 1h;".repeat(17);
    for (text, words) in [
        ("0 22 * * *", "five cron fields"),
        ("0 22 * * 6h", "five cron fields"),
        ("0 0 22 * * * 6h", "five cron fields"),
        ("@daily 6h", "five cron fields"),
        ("0 24 * * * 6h", "five cron fields"),
        ("0 22 * * * Europe/Berlin", "five cron fields"),
        (";", "five cron fields"),
        ("* * * * * 6h Europe/Berln", "Europe/Berln"),
        ("* * * * * 1h; nonsense", "five cron fields"),
        ("* * * * * 0s", "never"),
        ("0 0 30 2 * 1h", "never"),
        ("0 0 31 4,6,9,11 * 1h", "never"),
        (&too_many, "more than"),
    ] {
        let found = settings(json!({MAINTENANCE_WINDOW: text}));
        assert_eq!(found.windows_for(Age).unwrap().check(START), Err(None), "{text}");
        assert!(found.invalid[0].message().contains(words), "{}", found.invalid[0].message());
    }
}

#[test]
fn extreme_values_are_told_from_impossible_ones() {
    let list = |item: &str| vec![item; 1000 / (item.len() + 1)].join(",");
    for (text, is_valid) in [
        ("* * 30 2 * 1h Europe/Berlin;".repeat(16), false),
        ("59 23 31 2 * 1h Europe/Berlin;".repeat(16), false),
        ("59 23 30W 2 * 1h;".repeat(16), false),
        ("59 23 1 2 +mon#5 1h Europe/Berlin;".repeat(16), false),
        ("*/0 * * * * 1h".to_owned(), false),
        (format!("{} * * * * 1h", list("0-99")), false),
        (format!("* * * * * {}", "9y".repeat(500) + "!"), false),
        (format!("* * * * * 1h {}", "../".repeat(300)), false),
        (format!("{} * * * * 1h", list("0-59")), true),
        ("59 23 * 2 mon#5 1h Europe/Berlin;".repeat(16), true),
        ("* * * * * 200000000000y".to_owned(), true),
    ] {
        let found = settings(json!({MAINTENANCE_WINDOW: text}));
        let is_closed_for_good = found.windows_for(Age).unwrap().check(START) == Err(None);
        assert_eq!([found.invalid.is_empty(), !is_closed_for_good], [is_valid; 2], "{text}");
    }
}
