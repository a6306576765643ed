//! Finds the machines that have the same error, so that it is told once.
//!
//! A cloud words each answer a little differently: with the machine's name, a request ID or a time.

use std::collections::BTreeMap;

use mcm_api::{Machine, duration};

use super::{Explanation, StatusRow};

const MASK: &str = "\0";
const MASKED_ID: &str = "\u{1}";

/// Sets `same_as` on each machine whose error an earlier machine has too.
pub(super) fn link(rows: &mut [StatusRow]) {
    visit(rows, &mut BTreeMap::new());
}

/// Puts the machines with the same error together, under the explanation of the first. Those with
/// a problem come first.
pub(super) fn group<'a>(
    explained: impl IntoIterator<Item = (&'a Machine, Explanation)>,
) -> Vec<(Vec<&'a Machine>, Explanation)> {
    let (mut groups, mut places) = (Vec::<(Vec<_>, Explanation)>::new(), BTreeMap::new());
    for (machine, explanation) in explained {
        let row = StatusRow {
            kind: explanation.kind.clone(),
            name: explanation.name.clone(),
            reason: explanation.reason,
            node: machine.node_name().map(str::to_owned),
            class: Some(machine.spec.class.name.clone()),
            provider_id: Some(machine.spec.provider_id.clone()),
            problem: explanation.is_problem.then(|| explanation.state.clone()),
            ..StatusRow::default()
        };
        let place = signature(&row).map(|it| *places.entry(it).or_insert(groups.len()));
        match place.and_then(|place| groups.get_mut(place)) {
            Some((machines, _)) => machines.push(machine),
            None => groups.push((vec![machine], explanation)),
        }
    }
    groups.sort_by_key(|(_, explanation)| !explanation.is_problem);
    groups
}

fn visit(rows: &mut [StatusRow], first_with: &mut BTreeMap<String, String>) {
    for row in rows {
        if let Some(signature) = signature(row) {
            let first = first_with.entry(signature).or_insert_with(|| row.name.clone());
            row.same_as = (*first != row.name).then(|| first.clone());
        }
        visit(&mut row.children, first_with);
    }
}

/// The error without what differs from one machine or attempt to the next.
fn signature(row: &StatusRow) -> Option<String> {
    let problem = row.problem.clone().filter(|_| row.is_machine())?;
    let own = [row.provider_id.as_ref(), row.node.as_ref(), Some(&row.name)];
    let text = own.into_iter().flatten().fold(problem, |text, name| without(&text, name));
    let is_part = |c: char| c.is_ascii_alphanumeric() || "-_:.+".contains(c);
    let (mut masked, mut follows_label) = (String::new(), false);
    for piece in text.split_inclusive(|c| !is_part(c)) {
        let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        if is_time(word) {
            masked += MASK;
        } else {
            for part in word.split_inclusive([':', '.']) {
                masked += &mask_ids(part, follows_label);
                follows_label = is_label_of_id(part);
            }
        }
        masked += piece.strip_prefix(word).unwrap_or_default();
    }
    // An ID may also be that of an image or a subnet, which only machines of one class share.
    let class = row.class.as_deref().filter(|_| masked.contains(MASKED_ID));
    Some(format!("{} {} {masked}", row.reason, class.unwrap_or_default()))
}

/// Masks the name where it is not part of a longer word.
fn without(text: &str, name: &str) -> String {
    let is_letter = |c: char| c.is_ascii_alphanumeric();
    let (mut masked, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once(name).filter(|_| !name.is_empty()) {
        masked += before;
        masked +=
            if masked.ends_with(is_letter) || after.starts_with(is_letter) { name } else { MASK };
        rest = after;
    }
    masked + rest
}

/// A date, a time of day, a duration, or an address with its port.
fn is_time(word: &str) -> bool {
    let is_stamp = (word.contains(':') || word.matches('-').count() == 2)
        && word.chars().all(|c| c.is_ascii_digit() || "-:.+TZ".contains(c));
    word.starts_with(|c: char| c.is_ascii_digit()) && (is_stamp || duration::parse(word).is_ok())
}

fn is_label_of_id(part: &str) -> bool {
    let word = part.trim_end_matches([':', '.']).to_ascii_lowercase();
    let subject = word.strip_suffix("id").map(|it| it.trim_end_matches(['-', '_']));
    subject.is_some_and(|it| it.is_empty() || it.ends_with("request") || it.ends_with("trace"))
}

fn mask_ids(part: &str, follows_label: bool) -> String {
    let word = part.trim_end_matches([':', '.']);
    let is_hex = |it: &str| it.chars().all(|c| c.is_ascii_hexdigit());
    // The longest name of a label has 63 characters, so a longer word is encoded data.
    if (follows_label && word.len() >= 6) || word.len() >= 64 {
        return MASKED_ID.to_owned();
    }
    // Once an ID has begun, its shorter groups belong to it, as in a UUID.
    let mut is_in_id = false;
    let groups = word.split('-').map(|group| {
        is_in_id = is_hex(group) && (group.len() >= 8 || is_in_id);
        if is_in_id { MASKED_ID } else { group }
    });
    Vec::from_iter(groups).join("-")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn are_same(classes: [&str; 2], errors: [&str; 2]) -> bool {
        let mut rows = [0, 1].map(|index| StatusRow {
            kind: "Machine".to_owned(),
            name: ["a", "pool-b"][index].to_owned(),
            node: Some(format!("ip-10-0-0-{index}.internal")),
            class: Some(classes[index].to_owned()),
            problem: Some(errors[index].to_owned()),
            ..StatusRow::default()
        });
        link(&mut rows);
        assert_eq!(rows[0].same_as, None);
        rows[1].same_as.as_deref() == Some("a")
    }

    #[test]
    fn names_ids_and_times_make_no_difference() {
        for errors in [
            ["Machine a has no quota.", "Machine pool-b has no quota."],
            ["disk a-disk: instances/a", "disk pool-b-disk: instances/pool-b"],
            ["Node ip-10-0-0-0.internal is gone", "Node ip-10-0-0-1.internal is gone"],
            [
                "no capacity (req-0b9a3c1e-aaaa-4bbb-8ccc-1234567890ab)",
                "no capacity (req-deadbeef-1234-4e5f-9a00-ba0987654321)",
            ],
            ["denied, request id: K3X9ZQ71", "denied, request id: PWZZQRST"],
            [r#"{"RequestID":"K3X9ZQ71"}"#, r#"{"RequestID":"77QQ0MNB"}"#],
            ["blocked until 2030-01-01T10:00:00Z.", "blocked until 2030-01-02T11:30:05Z."],
            ["timeout after 1m3.5s at 10:00:01", "timeout after 58s at 10:00:07"],
        ] {
            assert!(are_same(["c", "c"], errors), "{errors:?}");
        }
        assert!(are_same(["c", "d"], ["no quota", "no quota"]));
    }

    #[test]
    fn what_needs_another_remedy_stays_apart() {
        for errors in [
            ["status 403", "status 500"],
            ["no m5.large in eu-west-1a", "no m5.large in eu-west-1b"],
            ["no m5.large", "no m5.2xlarge"],
            ["pod shop/web-7d9f8b6c5d-abcde is left", "pod shop/api-7d9f8b6c5d-abcde is left"],
            ["invalid credentials", "invalid parameters"],
        ] {
            assert!(!are_same(["c", "c"], errors), "{errors:?}");
        }
        let images = ["no image ami-0123456789abcdef0", "no image ami-0fedcba9876543210"];
        assert!(!are_same(["c", "d"], images));
    }

    proptest! {
        #[test]
        fn any_text_is_the_same_as_itself(text in "[c-f0-9:.é\u{202e} -]{0,40}") {
            prop_assert!(are_same(["c", "c"], [&text, &text]));
        }
    }
}
