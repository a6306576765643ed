//! Strings and maps that the cached objects share. The Nodes of a cluster repeat nearly all their
//! keys, values, reasons and messages.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

/// Below this size the table is never swept.
const MIN_SWEEP_SIZE: usize = 1024;

/// An immutable string, of which a thread keeps one copy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct SharedText(Arc<str>);

#[derive(Default)]
struct TextTable {
    texts: HashSet<Arc<str>>,
    /// At this size the texts that nobody uses are dropped.
    sweep_at: usize,
}

thread_local! {
    static TABLE: RefCell<TextTable> = RefCell::default();
}

impl From<&str> for SharedText {
    fn from(text: &str) -> Self {
        TABLE.with_borrow_mut(|TextTable { texts, sweep_at }| {
            if let Some(known) = texts.get(text) {
                return Self(known.clone());
            }
            if texts.len() >= *sweep_at {
                texts.retain(|it| Arc::strong_count(it) > 1);
                *sweep_at = texts.len().saturating_mul(2).max(MIN_SWEEP_SIZE);
            }
            let new = Arc::<str>::from(text);
            texts.insert(new.clone());
            Self(new)
        })
    }
}

impl Default for SharedText {
    fn default() -> Self {
        "".into()
    }
}

impl SharedText {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Deref for SharedText {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for SharedText {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for SharedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for SharedText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextVisitor;
        impl Visitor<'_> for TextVisitor {
            type Value = SharedText;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<SharedText, E> {
                Ok(text.into())
            }
        }
        deserializer.deserialize_str(TextVisitor)
    }
}

/// A small map, sorted by key. A `BTreeMap` would take half a kilobyte for its first entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TextMap(Vec<(SharedText, SharedText)>);

impl TextMap {
    fn place_of(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(known, _)| known.as_str().cmp(key))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(self.place_of(key).ok()?).map(|(_, value)| value.as_str())
    }

    pub(crate) fn insert(&mut self, key: &str, value: &str) {
        match self.place_of(key) {
            Ok(_) if self.get(key) == Some(value) => {}
            Ok(place) => self.0.get_mut(place).into_iter().for_each(|it| it.1 = value.into()),
            Err(place) => self.0.insert(place, (key.into(), value.into())),
        }
    }

    pub(crate) fn remove(&mut self, key: &str) {
        self.retain(|known| known != key);
    }

    pub(crate) fn retain(&mut self, mut keeps: impl FnMut(&str) -> bool) {
        self.0.retain(|(key, _)| keeps(key));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl Serialize for TextMap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for TextMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct MapVisitor;
        impl<'de> Visitor<'de> for MapVisitor {
            type Value = TextMap;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<TextMap, A::Error> {
                let entries = std::iter::from_fn(|| map.next_entry().transpose());
                let mut entries: Vec<(SharedText, SharedText)> =
                    entries.collect::<Result<_, _>>()?;
                entries.sort_by(|a, b| a.0.cmp(&b.0));
                entries.dedup_by(|a, b| a.0 == b.0);
                entries.shrink_to_fit();
                Ok(TextMap(entries))
            }
        }
        deserializer.deserialize_map(MapVisitor)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn equal_texts_are_stored_once_and_unused_ones_not_for_long() {
        let kept = SharedText::from("kept");
        (0..20 * MIN_SWEEP_SIZE).for_each(|number| drop(SharedText::from(&*number.to_string())));
        assert!(Arc::ptr_eq(&kept.0, &SharedText::from("kept").0));
        assert!(TABLE.with_borrow(|table| table.texts.len()) <= MIN_SWEEP_SIZE);
    }

    proptest! {
        #[test]
        fn the_map_behaves_like_the_standard_one(
            mut model in prop::collection::btree_map("[ab\"é]{0,2}", ".{0,3}", 0..6),
            edits in prop::collection::vec(("[ab\"é]{0,2}", prop::option::of("[xy]")), 0..8),
        ) {
            let members = model.iter().rev().map(|(key, value)| format!("{}:{}", json!(key), json!(value)));
            let mut map: TextMap = serde_json::from_str(&format!("{{{}}}", Vec::from_iter(members).join(",")))?;
            for (key, value) in edits {
                prop_assert_eq!(map.get(&key), model.get(&key).map(String::as_str));
                match value {
                    Some(value) => (map.insert(&key, &value), model.insert(key, value)),
                    None => (map.remove(&key), model.remove(&key)),
                };
            }
            prop_assert_eq!(serde_json::from_value::<BTreeMap<String, String>>(json!(map))?, model);
        }
    }
}
