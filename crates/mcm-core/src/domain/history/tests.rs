use proptest::prelude::*;

use super::*;

fn entry(number: usize, detail: &str) -> HistoryEntry {
    let entry = HistoryEntry {
        time: Timestamp::from_second(number as i64).unwrap(),
        machine: format!("m-{number}"),
        uid: format!("uid-{number}"),
        node: format!("node-{number}"),
        provider_id: format!("cloud:///{number}"),
        reason: "Rollout".to_owned(),
        detail: detail.to_owned(),
    };
    entry.printable()
}

fn secret(data: BTreeMap<String, ByteString>) -> Secret {
    Secret { type_: Some(SECRET_TYPE.to_owned()), data: Some(data), ..Secret::default() }
}

fn secret_with(lines: &[u8]) -> Secret {
    secret([("pool".to_owned(), ByteString(lines.to_vec()))].into())
}

#[test]
fn a_pool_keeps_its_newest_fifty_in_whatever_order_they_come() {
    let mut history = StoredHistory::default();
    for number in (0..120).map(|it| it * 37 % 120) {
        history.add("pool", entry(number, ""));
    }
    let seconds = Vec::from_iter(history.entries().map(|(_, it)| it.time.as_second()));
    assert_eq!(seconds, Vec::from_iter((70..120).rev()));

    let stored = secret(history.to_data());
    for (number, detail, want) in
        [(69, "", true), (70, "", true), (70, "x", false), (120, "", false)]
    {
        let is_stored = StoredHistory::is_stored(Some(&stored), "pool", &entry(number, detail));
        assert_eq!(is_stored, want, "{number} {detail:?}");
    }
}

#[test]
fn a_machine_has_one_entry_and_keeps_its_node_and_pool() {
    let mut history = StoredHistory::default();
    history.add("pool", entry(1, ""));
    let mut news = StoredHistory::default();
    news.add("set", HistoryEntry { node: String::new(), ..entry(1, "later") });
    let history = history.with(&news);
    assert_eq!(Vec::from_iter(history.entries()), [("pool", &entry(1, "later"))]);
}

#[test]
fn the_total_is_bounded_and_pools_that_exist_come_first() {
    let long = "x".repeat(500);
    for (pools, detail, living, want_gone) in
        [(30, "", 1, 500), (30, "", 30, 0), (60, &*long, 60, 0), (60, &*long, 25, 181)]
    {
        let mut history = StoredHistory::default();
        for number in 0..pools * 50 {
            history.add(&format!("p{}", number / 50), entry(number, detail));
        }
        let exists = |pool: &str| pool[1..].parse::<usize>().unwrap() < living;
        let lost = history.trim(exists);
        let bytes: usize = history.to_data().iter().map(|(key, it)| key.len() + it.0.len()).sum();
        assert!(bytes <= MAX_BYTES, "{bytes}");
        let (alive, gone): (Vec<_>, Vec<_>) = history.entries().partition(|(pool, _)| exists(pool));
        assert_eq!(gone.len(), want_gone, "{pools} pools, {living} living");
        assert!(alive.len() == living * 50 || bytes > MAX_BYTES - 1000);
        let newest_lost = (living * 50 - alive.len()).checked_sub(1);
        assert_eq!(lost, newest_lost.map(|number| entry(number, detail)));
        assert!(history.entries().any(|(_, it)| it.machine == format!("m-{}", pools * 50 - 1)));
    }
}

#[test]
fn garbled_lines_are_skipped_and_unknown_reasons_and_fields_are_read() {
    let later =
        br#"{"time":"2030-01-01T00:00:00Z","machine":"m","uid":"u","reason":"Meteor","x":1}"#;
    let lines = [b"{", &b"\xff\x00"[..], b"[]", later, br#"{"time":"soon"}"#].join(&b"\r\n"[..]);
    let history = StoredHistory::read(Some(&secret_with(&lines)));
    let reasons = Vec::from_iter(history.entries().map(|(pool, it)| (pool, it.reason.as_str())));
    assert_eq!(reasons, [("pool", "Meteor")]);

    let foreign = Secret { type_: Some("Opaque".to_owned()), ..secret_with(later) };
    assert_eq!(StoredHistory::read(Some(&foreign)), StoredHistory::default());
}

proptest! {
    #[test]
    fn what_is_written_is_read_back_and_stays_text(
        entries in prop::collection::vec(("[a-c]{0,2}|\\PC*", 0..200usize, "(?s).{0,700}"), 0..12),
    ) {
        let mut history = StoredHistory::default();
        for (pool, number, detail) in &entries {
            history.add(pool, entry(*number, &format!("\0\u{202e}\n{detail}")));
        }
        let stored = secret(history.to_data());
        prop_assert_eq!(&StoredHistory::read(Some(&stored)), &history);
        for (pool, entry) in history.entries() {
            prop_assert!(StoredHistory::is_stored(Some(&stored), pool, entry));
            prop_assert!(entry.detail.len() <= MAX_FIELD_BYTES);
            prop_assert!(entry.detail.starts_with("\\u0000\\u202e\\n"), "{}", entry.detail);
            prop_assert!(!entry.detail.contains(char::is_control));
        }
    }

    #[test]
    fn damage_costs_only_the_line_that_it_hits(place in 0..100usize, junk in prop::collection::vec(any::<u8>(), 1..20)) {
        let mut lines = [entry(2, ""), entry(1, "")].map(|it| it.line()).concat().into_bytes();
        lines.splice(place..place, junk);
        let history = StoredHistory::read(Some(&secret_with(&lines)));
        prop_assert!(history.entries().any(|(_, it)| *it == entry(1, "")));
    }
}
