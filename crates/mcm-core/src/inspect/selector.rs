//! Label selectors in kubectl's syntax.
//!
//! The plugin matches them itself. If the API server left out a deployment, its sets would look
//! ownerless, and the other deployments of its disruption group would seem to have no turn to wait
//! for.

use std::fmt;
use std::str::FromStr;

use super::Snapshot;
use crate::object::{Kind, is_label};

const MAX_LENGTH: usize = 16 * 1024;

/// Selects deployments, and the sets and machines that have none, by their own labels.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolSelector {
    text: String,
    requirements: Vec<(String, LabelTest)>,
}

#[derive(Clone, Debug, PartialEq)]
enum LabelTest {
    Exists,
    IsAbsent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl PoolSelector {
    /// Whether the snapshot has this object, and its labels meet every requirement.
    pub fn selects(&self, snapshot: &Snapshot, kind: Kind, name: &str) -> bool {
        let object = snapshot.store.object(kind, name);
        object.is_some_and(|it| self.matches(|key| it.label(key)))
    }

    fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements.iter().all(|(key, test)| {
            let value = label(key);
            let number = value.and_then(|value| value.parse::<i64>().ok());
            match test {
                LabelTest::Exists => value.is_some(),
                LabelTest::IsAbsent => value.is_none(),
                LabelTest::In(values) => values.iter().any(|it| Some(it.as_str()) == value),
                LabelTest::NotIn(values) => values.iter().all(|it| Some(it.as_str()) != value),
                LabelTest::Above(bound) => number.is_some_and(|number| number > *bound),
                LabelTest::Below(bound) => number.is_some_and(|number| number < *bound),
            }
        })
    }
}

impl fmt::Display for PoolSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for PoolSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // kubectl selects everything then. A script's unset variable must not resume every pool.
        if text.trim().is_empty() {
            return Err("the selector is empty".to_owned());
        } else if text.len() > MAX_LENGTH {
            return Err(format!("the selector is longer than {MAX_LENGTH} bytes"));
        }
        let mut is_in_list = false;
        let terms = text.split(|c| {
            is_in_list = (is_in_list || c == '(') && c != ')';
            c == ',' && !is_in_list
        });
        let parse = |term: &str| {
            requirement(term.trim()).ok_or_else(|| {
                format!(
                    "{:?} is none of KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A,B) and \
                     KEY notin (A,B), with the key and the values of a label",
                    term.trim()
                )
            })
        };
        let requirements = terms.map(parse).collect::<Result<_, _>>()?;
        Ok(Self { text: text.trim().to_owned(), requirements })
    }
}

fn requirement(term: &str) -> Option<(String, LabelTest)> {
    if let Some(key) = term.strip_prefix('!').map(str::trim_start) {
        return is_label(key, "").then(|| (key.to_owned(), LabelTest::IsAbsent));
    }
    let key_end = term.find(|c: char| c.is_whitespace() || "=!<>".contains(c));
    let (key, rest) = term.split_at(key_end.unwrap_or(term.len()));
    let after = |operator: &str| rest.trim_start().strip_prefix(operator).map(str::trim);
    let value = |text: &str| is_label(key, text.trim()).then(|| text.trim().to_owned());
    let list = |text: &str| -> Option<Vec<String>> {
        text.strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect()
    };
    let test = if rest.is_empty() {
        LabelTest::Exists
    } else if let Some(text) = after("==").or(after("=")) {
        LabelTest::In(vec![value(text)?])
    } else if let Some(text) = after("!=") {
        LabelTest::NotIn(vec![value(text)?])
    } else if let Some(text) = after("in") {
        LabelTest::In(list(text)?)
    } else if let Some(text) = after("notin") {
        LabelTest::NotIn(list(text)?)
    } else if let Some(text) = after(">") {
        LabelTest::Above(value(text)?.parse().ok()?)
    } else {
        LabelTest::Below(value(after("<")?)?.parse().ok()?)
    };
    is_label(key, "").then(|| (key.to_owned(), test))
}

#[cfg(test)]
mod tests {
    use kube::core::{Expression, Selector, SelectorExt};
    use proptest::prelude::*;

    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_selector_matches_or_is_refused() {
        let labels = [("tier", "db"), ("a.io/size", "7"), ("empty", "")];
        let labels: BTreeMap<String, String> =
            BTreeMap::from(labels.map(|(key, value)| (key.into(), value.into())));
        for (text, want) in [
            ("tier=db", Some(true)),
            (" tier == db , a.io/size \r\n", Some(true)),
            ("tier=DB", Some(false)),
            ("tier!=web,other!=x,! other", Some(true)),
            ("tier in(web, db),tier notin (web)", Some(true)),
            ("empty=,empty in ()", Some(true)),
            ("other=", Some(false)),
            ("a.io/size>6,a.io/size<8", Some(true)),
            ("tier>1", Some(false)),
            ("", None),
            ("tier=db,", None),
            ("tier db", None),
            ("tier:db", None),
            ("tier=d b", None),
            ("tier=db=x", None),
            ("!tier=db", None),
            ("tier in (db", None),
            ("tier in db", None),
            ("tier>x", None),
            ("=db", None),
        ] {
            let parsed = text.parse::<PoolSelector>().ok();
            assert_eq!(
                parsed.map(|it| it.matches(|key| labels.get(key).map(String::as_str))),
                want,
                "{text:?}"
            );
        }
    }

    fn expression() -> impl Strategy<Value = Expression> {
        let values = || prop::collection::btree_set("[xy]|in", 1..3);
        prop_oneof![
            "[ab]".prop_map(Expression::Exists),
            "[ab]".prop_map(Expression::DoesNotExist),
            ("[ab]", "[xy]?").prop_map(|(key, value)| Expression::Equal(key, value)),
            ("[ab]", "[xy]?").prop_map(|(key, value)| Expression::NotEqual(key, value)),
            ("[ab]", values()).prop_map(|(key, values)| Expression::In(key, values)),
            ("[ab]", values()).prop_map(|(key, values)| Expression::NotIn(key, values)),
        ]
    }

    proptest! {
        #[test]
        fn what_kube_prints_is_read_back_with_the_same_meaning(
            expressions in prop::collection::vec(expression(), 1..4),
            labels in prop::collection::btree_map("[ab]", "[xy]?", 0..3),
        ) {
            let theirs = Selector::from_iter(expressions);
            let ours: PoolSelector = theirs.to_string().parse().unwrap();
            prop_assert_eq!(ours.matches(|key| labels.get(key).map(String::as_str)), theirs.matches(&labels));
        }

        #[test]
        fn an_error_quotes_the_part_at_fault(text in "[a!=<(), \u{2003}é]{1,12}") {
            if let Err(error) = text.parse::<PoolSelector>() {
                prop_assert!(error.starts_with('"') || text.trim().is_empty(), "{error}");
            }
        }
    }
}
