//! Reads JSON as leniently as existing classes expect, and collects every problem by its path.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_json::{Map, Value};

/// What is wrong, by path. Only a path's first problem is kept, since later ones follow from it.
#[derive(Default)]
pub(crate) struct SpecProblems {
    by_path: RefCell<BTreeMap<String, String>>,
    /// The path of each member of the objects that were read, and whether a reader asked for it.
    members: RefCell<BTreeMap<String, bool>>,
}

impl SpecProblems {
    pub(crate) fn add(&self, path: &str, problem: impl Display) {
        self.by_path.borrow_mut().entry(path.to_owned()).or_insert_with(|| problem.to_string());
    }

    /// The paths of the members that no reader has asked for so far.
    pub(crate) fn unknown_keys(&self) -> Vec<String> {
        let members = self.members.borrow();
        members.iter().filter(|(_, is_known)| !**is_known).map(|(path, _)| path.clone()).collect()
    }

    /// All of them in one line, if there is any.
    pub(crate) fn summary(&self) -> Option<String> {
        let problems = self.by_path.borrow();
        let lines: Vec<_> = problems.iter().map(|(path, what)| format!("{path}: {what}")).collect();
        (!lines.is_empty()).then(|| format!("[{}]", lines.join("; ")))
    }
}

/// A place in a document. `null` counts as absent, and a wrong type is reported when it is read.
pub(crate) struct JsonField<'a> {
    path: String,
    value: Option<&'a Value>,
    /// `None` below a value of the wrong type, which has been reported already.
    problems: Option<&'a SpecProblems>,
}

impl<'a> JsonField<'a> {
    pub(crate) fn root(name: &str, value: &'a Value, problems: &'a SpecProblems) -> Self {
        let value = Some(value).filter(|value| !value.is_null());
        Self { path: name.to_owned(), value, problems: Some(problems) }
    }

    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    pub(crate) fn is_present(&self) -> bool {
        self.value.is_some()
    }

    pub(crate) fn reject(&self, problem: impl Display) {
        if let Some(problems) = self.problems {
            problems.add(&self.path, problem);
        }
    }

    pub(crate) fn check(&self, holds: bool, problem: &str) {
        if !holds {
            self.reject(problem);
        }
    }

    /// The member `name`, in any case. Of several spellings Go's decoder keeps the last, and the
    /// API server sorts them.
    pub(crate) fn get(&self, name: &str) -> Self {
        let members = self.members();
        if let Some(problems) = self.problems {
            let mut seen = problems.members.borrow_mut();
            for (key, _) in members.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
                let path = format!("{}.{}", self.path, key.escape_debug());
                *seen.entry(path).or_default() |= key.eq_ignore_ascii_case(name);
            }
        }
        let spellings = (members.into_iter().flatten())
            .filter(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
        Self {
            path: format!("{}.{name}", self.path),
            value: spellings.max_by_key(|(key, _)| *key).map(|(_, value)| value),
            problems: self.problems.filter(|_| members.is_some() || !self.is_present()),
        }
    }

    pub(crate) fn members(&self) -> Option<&'a Map<String, Value>> {
        self.read("an object", Value::as_object)
    }

    pub(crate) fn entries(&self) -> Vec<(&'a str, Self)> {
        let members = self.members().into_iter().flatten();
        members.map(|(key, value)| (key.as_str(), self.element(key, value))).collect()
    }

    pub(crate) fn items(&self) -> Vec<Self> {
        let items = self.read("a list", Value::as_array).into_iter().flatten();
        items.enumerate().map(|(index, value)| self.element(index, value)).collect()
    }

    pub(crate) fn required_items(&self) -> Vec<Self> {
        let items = self.items();
        self.check(!items.is_empty(), "needs at least one entry");
        items
    }

    pub(crate) fn flag(&self) -> Option<bool> {
        self.read("true or false", Value::as_bool)
    }

    pub(crate) fn integer(&self) -> Option<i32> {
        self.read("a 32-bit integer", |value| value.as_i64()?.try_into().ok())
    }

    pub(crate) fn integer_in(&self, range: RangeInclusive<i32>) -> Option<i32> {
        let number = self.integer()?;
        match (range.contains(&number), range.into_inner()) {
            (true, _) => {}
            (false, (least, i32::MAX)) => self.reject(format!("must be at least {least}")),
            (false, (least, most)) => self.reject(format!("must be from {least} to {most}")),
        }
        Some(number)
    }

    pub(crate) fn text(&self) -> Option<String> {
        self.read("a string", Value::as_str).map(str::to_owned)
    }

    pub(crate) fn filled_text(&self) -> Option<String> {
        self.text().filter(|text| !text.is_empty())
    }

    pub(crate) fn required_text(&self) -> String {
        let text = self.filled_text();
        self.check(text.is_some(), "is required");
        text.unwrap_or_default()
    }

    pub(crate) fn choice<T: for<'t> From<&'t str>>(&self, allowed: &[&str]) -> Option<T> {
        let text = self.text()?;
        if !allowed.contains(&text.as_str()) {
            self.reject(format!("{text:?} is none of {}", allowed.join(", ")));
        }
        Some(T::from(&text))
    }

    /// A choice in which the empty string means absent.
    pub(crate) fn filled_choice<T: for<'t> From<&'t str>>(&self, allowed: &[&str]) -> Option<T> {
        self.filled_text().and_then(|_| self.choice(allowed))
    }

    pub(crate) fn required_choice<T: for<'t> From<&'t str>>(&self, allowed: &[&str]) -> Option<T> {
        self.required_text();
        self.choice(allowed)
    }

    fn element(&self, key: impl Display, value: &'a Value) -> Self {
        let value = Some(value).filter(|value| !value.is_null());
        Self { path: format!("{}[{key}]", self.path), value, problems: self.problems }
    }

    fn read<T>(&self, kind: &str, convert: impl FnOnce(&'a Value) -> Option<T>) -> Option<T> {
        let converted = convert(self.value?);
        if converted.is_none() {
            self.reject(format!("must be {kind}"));
        }
        converted
    }
}
