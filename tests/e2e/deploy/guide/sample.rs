//! Compares the output that a page shows with the real one.

/// Commands that change nothing, and so may be repeated.
const LOOKS: [&str; 6] = [
    "kubectl mcm status",
    "kubectl mcm explain",
    "kubectl mcm history",
    "kubectl mcm rollout history",
    "mcm-sim vms",
    "grep",
];

/// The commands at the end of a block that change nothing.
pub(super) fn closing_looks(commands: &str) -> String {
    let is_look = |line: &&str| LOOKS.iter().any(|look| line.starts_with(look));
    commands.lines().rev().take_while(is_look).map(|line| format!("{line}\n")).collect()
}

/// A line of the sample that the output lacks. A sample may leave lines out, and cut one short with
/// `...`. Their order may differ, since it follows from random names.
pub(super) fn missing_line<'a>(sample: &'a str, output: &str) -> Option<&'a str> {
    let mut printed = Vec::from_iter(output.lines().map(lasting_words));
    sample.lines().filter(|line| !matches!(line.trim(), "" | "...")).find(|line| {
        let is_it = |it: &Vec<&str>| match lasting_words(line).as_slice() {
            ["...", middle @ .., "..."] => it.windows(middle.len()).any(|part| part == middle),
            [start @ .., "..."] => it.starts_with(start),
            whole => it == whole,
        };
        let place = printed.iter().position(is_it);
        place.map(|place| printed.swap_remove(place)).is_none()
    })
}

/// The words of a line, with `*` for each run of those that differ from one run to the next.
fn lasting_words(line: &str) -> Vec<&str> {
    let words = line.split(|c: char| c.is_whitespace() || "│├└─".contains(c));
    let mut words = Vec::from_iter(
        words.filter(|it| !it.is_empty()).map(|word| if varies(word) { "*" } else { word }),
    );
    words.dedup_by(|one, other| (*one, *other) == ("*", "*"));
    words
}

/// Names of machines, IDs, times and ages vary. Classes and counts such as `2/3` do not.
fn varies(word: &str) -> bool {
    let is_class = word.contains("workers-v");
    let is_count = word.chars().all(|c| c.is_ascii_digit() || "/,.()".contains(c));
    !is_class && !is_count && (word.contains("workers-") || word.contains(char::is_numeric))
}

#[test]
fn a_sample_may_differ_only_in_what_is_random() {
    let sample = "├─machine/workers-57cdb-abcde   workers-v1   Running   3/3   1m 5s\n...\n";
    let output = "NAME\n└─machine/workers-57cdb-x2k4f workers-v1 Running 3/3 7s\n";
    assert_eq!(missing_line(sample, output), None);
    for (right, wrong) in [("Running", "Failed"), ("3/3", "2/3"), ("v1", "v2"), (" 7s", "")] {
        assert!(missing_line(sample, &output.replace(right, wrong)).is_some(), "{wrong}");
    }
    assert_eq!(missing_line("workers-57cdb-abcde workers-v1 ...", output), None);
    assert_eq!(missing_line("... Running 3/3 ...", output), None);
    assert!(missing_line("workers-57cdb-abcde workers-v1", output).is_some());
    assert!(missing_line(&sample.repeat(2), output).is_some());
}
