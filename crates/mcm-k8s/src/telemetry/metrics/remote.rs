//! Takes the `mcm_cloud_api_` families out of a remote provider's scrape.
//!
//! Prometheus drops a whole scrape for one bad line, so nothing is passed on as it came: each
//! sample is read, and written anew.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Write;

const PREFIX: &str = "mcm_cloud_api_";
/// The controller measures these itself, so a provider's would count each call twice.
const DRIVER_CALL_FAMILIES: [&str; 2] =
    ["mcm_cloud_api_driver_request_duration_seconds", "mcm_cloud_api_driver_requests_failed_total"];
const TYPES: [&str; 5] = ["counter", "gauge", "histogram", "summary", "untyped"];
const SUFFIXES: [&str; 3] = ["_bucket", "_sum", "_count"];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {0} is malformed or repeats an earlier one")]
pub(crate) struct Malformed(usize);

type Labels<'a> = BTreeMap<&'a str, &'a str>;

#[derive(Default)]
struct ScrapedFamily<'a> {
    help: Option<&'a str>,
    type_: Option<&'a str>,
    /// The place in the text, and the value, by name and labels.
    samples: BTreeMap<(&'a str, Labels<'a>), (usize, f64)>,
}

type Families<'a> = BTreeMap<&'a str, ScrapedFamily<'a>>;

/// What `remote` adds to the controller's `own` text.
pub(crate) fn additions(own: &str, remote: &str) -> Result<String, Malformed> {
    let mut families = Families::new();
    for (number, line) in (1..).zip(remote.lines()) {
        read_line(&mut families, number, line.trim()).ok_or(Malformed(number))?;
    }
    let own = own.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    for taken in own.filter(|name| name.starts_with(PREFIX)).chain(DRIVER_CALL_FAMILIES) {
        let is_part = |rest: &str| rest.is_empty() || SUFFIXES.contains(&rest);
        families.retain(|name, _| !name.strip_prefix(taken).is_some_and(is_part));
    }
    Ok(families.iter().map(|(name, family)| family.render(name)).collect())
}

fn read_line<'a>(families: &mut Families<'a>, number: usize, line: &'a str) -> Option<()> {
    if let Some(comment) = line.strip_prefix('#') {
        let (keyword, rest) = comment.trim_start().split_once(' ').unwrap_or_default();
        let (name, text) = rest.split_once(' ').unwrap_or((rest, ""));
        if !name.starts_with(PREFIX) || !matches!(keyword, "HELP" | "TYPE") {
            return Some(());
        }
        let family = families.entry(name).or_default();
        let is_valid = match keyword {
            "HELP" => family.help.replace(text).is_none(),
            _ => {
                TYPES.contains(&text)
                    && family.samples.is_empty()
                    && family.type_.replace(text).is_none()
            }
        };
        return (is_valid && split_name(name).1.is_empty()).then_some(());
    }
    if !line.starts_with(PREFIX) {
        return Some(());
    }

    let (name, rest) = split_name(line);
    let (labels, rest) = match rest.strip_prefix('{') {
        Some(rest) => read_labels(rest)?,
        None => (Labels::new(), rest.strip_prefix([' ', '\t'])?),
    };
    let value = rest.split_whitespace().next()?.parse().ok()?;
    let has_parts = |base: &&str| {
        families.get(base).is_some_and(|it| matches!(it.type_, Some("histogram" | "summary")))
    };
    let base = SUFFIXES.iter().filter_map(|suffix| name.strip_suffix(suffix)).find(has_parts);
    let family = families.entry(base.unwrap_or(name)).or_default();
    let bound = match (family.type_, name.strip_prefix(base.unwrap_or(name))) {
        (Some("histogram"), Some("")) | (Some("summary"), Some("_bucket")) => return None,
        (Some("histogram"), Some("_bucket")) => labels.get("le")?,
        (Some("summary"), Some("")) => labels.get("quantile")?,
        _ => "0",
    };
    bound.parse::<f64>().ok()?;
    let Entry::Vacant(sample) = family.samples.entry((name, labels)) else { return None };
    sample.insert((number, value));
    Some(())
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    end.and_then(|end| text.split_at_checked(end)).unwrap_or((text, ""))
}

/// Reads up to the closing brace. The values keep their escapes.
fn read_labels(mut rest: &str) -> Option<(Labels<'_>, &str)> {
    let mut labels = Labels::new();
    loop {
        if let Some(rest) = rest.trim_start().strip_prefix('}') {
            // To Prometheus, an empty label is an absent one.
            labels.retain(|_, value| !value.is_empty());
            return Some((labels, rest));
        }
        let (name, after) = split_name(rest.trim_start());
        let (value, after) = read_value(after.strip_prefix("=\"")?)?;
        let is_allowed = name.starts_with(|c: char| !c.is_ascii_digit()) && !name.starts_with("__");
        if !is_allowed || labels.insert(name, value).is_some() {
            return None;
        }
        rest = after.strip_prefix(',').unwrap_or(after);
    }
}

fn read_value(text: &str) -> Option<(&str, &str)> {
    let mut characters = text.char_indices();
    loop {
        match characters.next()? {
            (end, '"') => return Some((text.get(..end)?, characters.as_str())),
            (_, '\\') if !matches!(characters.next()?.1, '\\' | '"' | 'n') => return None,
            (_, character) if character.is_control() => return None,
            _ => {}
        }
    }
}

impl ScrapedFamily<'_> {
    fn render(&self, name: &str) -> String {
        let mut text = String::new();
        if self.samples.is_empty() {
            return text;
        }
        // Writing to a string cannot fail.
        if let Some(help) = self.help {
            let help = help.replace(|c: char| c == '\\' || c.is_control(), " ");
            let _ = writeln!(text, "# HELP {name} {help}");
        }
        let _ = writeln!(text, "# TYPE {name} {}", self.type_.unwrap_or("untyped"));
        let mut samples: Vec<_> = self.samples.iter().collect();
        samples.sort_by_key(|(_, (position, _))| *position);
        for ((name, labels), (_, value)) in samples {
            let labels: Vec<_> = labels.iter().map(|(k, v)| format!("{k}=\"{v}\"")).collect();
            let _ = writeln!(text, "{name}{{{}}} {value}", labels.join(","));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `~` stands for the prefix.
    fn merged(own: &str, remote: &str) -> Result<String, Malformed> {
        let added = additions(&own.replace('~', PREFIX), &remote.replace('~', PREFIX))?;
        Ok(added.replace(PREFIX, "~"))
    }

    #[test]
    fn cloud_families_are_regrouped_and_all_else_is_left_out() {
        let remote = r#"
            go_goroutines 7
            # HELP ~calls Calls.
            # TYPE ~calls counter
            ~calls{service="a \"b\", }",provider="p",} 1e3 1700000000
            # TYPE ~time histogram
            ~time_bucket{le="+Inf"} 2
            ~calls{service="c"} 4
            ~time_sum 0.5
            ~time_count 2
            # TYPE ~driver_requests_failed_total counter
            ~driver_requests_failed_total{operation="create_machine"} 1
            ~driver_request_duration_seconds_count 1
            ~requests_total 9"#;
        let want = [
            "# HELP ~calls Calls.",
            "# TYPE ~calls counter",
            r#"~calls{provider="p",service="a \"b\", }"} 1000"#,
            r#"~calls{service="c"} 4"#,
            "# TYPE ~time histogram",
            r#"~time_bucket{le="+Inf"} 2"#,
            "~time_sum{} 0.5",
            "~time_count{} 2\n",
        ];
        assert_eq!(merged("# TYPE ~requests_total counter\n", remote), Ok(want.join("\n")));
    }

    #[test]
    fn text_that_would_fail_a_scrape_is_refused() {
        for remote in [
            "\n~a",
            "\n~a many",
            "\n~a-b 1",
            "\n~a{b=\"c} 1",
            "\n~a{b=\"\\t\"} 1",
            "\n~a{=\"c\"} 1",
            "\n~a{b=\"c\",b=\"d\"} 1",
            "\n# TYPE ~a colour",
            "~a 1\n# TYPE ~a counter",
            "# TYPE ~a counter\n# TYPE ~a gauge",
            "# TYPE ~a histogram\n~a_bucket 1",
            "~a{b=\"1\",c=\"2\"} 1\n~a{c=\"2\",b=\"1\",d=\"\"} 2",
        ] {
            assert_eq!(merged("", remote), Err(Malformed(2)), "{remote}");
        }
    }
}
