//! The history: when and why the latest machines of each pool went.
//!
//! It is one Secret, because the controllers may write no other object that outlives a deployment.
//! Each pool has one key, whose value is a JSON object per line, newest first. A line that cannot be
//! read is skipped, and dropped at the next write.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use mcm_api::Machine;
use mcm_api::keys::annotation::FAILED_PROVIDER_ID;
use mcm_api::text::escape_within;
use serde::{Deserialize, Serialize};

use super::disruption::{Disruption, pool_of};
use super::node_identity;
use crate::object::{Meta, is_object_name};
use crate::store::Store;

/// The name of the Secret.
pub const HISTORY_SECRET: &str = "machine-history";
/// A Secret of any other type is somebody else's, and is neither read nor written.
pub(crate) const SECRET_TYPE: &str = "machine.sapcloud.io/history";

const MAX_PER_POOL: usize = 50;
/// For all the pools that no longer exist, together.
const MAX_OF_GONE_POOLS: usize = 500;
/// The API server takes a Secret of up to 1 MiB.
const MAX_BYTES: usize = 900 * 1024;
const MAX_FIELD_BYTES: usize = 512;
/// The key of the ownerless machines. No object can have this name.
const NO_POOL: &str = "_ownerless";

/// One machine that went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    /// When the Machine was deleted.
    pub time: Timestamp,
    /// The Machine's name.
    pub machine: String,
    /// The Machine's UID.
    pub uid: String,
    /// The Node's name, which is empty if there never was one.
    #[serde(default)]
    pub node: String,
    /// The provider ID, which is empty if there never was a VM.
    #[serde(default, rename = "providerID")]
    pub provider_id: String,
    /// A [`DisruptionReason`](crate::DisruptionReason), or a word that a later version has added.
    pub reason: String,
    /// More about the reason, for people. It may be empty.
    #[serde(default)]
    pub detail: String,
}

impl HistoryEntry {
    /// The pool and the entry of a Machine that is being deleted.
    pub(crate) fn of<'a>(machine: &'a Machine, store: &'a Store) -> Option<(&'a str, Self)> {
        let Disruption { reason, detail } = Disruption::of(machine, store)?;
        let id = Some(machine.spec.provider_id.as_str()).filter(|id| !id.is_empty());
        let entry = Self {
            time: machine.deleted()?,
            machine: machine.name().to_owned(),
            uid: machine.id().to_owned(),
            node: node_identity::node_name(store, machine).unwrap_or_default().to_owned(),
            provider_id: id.or(machine.annotation(FAILED_PROVIDER_ID)).unwrap_or_default().into(),
            reason: reason.to_string(),
            detail,
        };
        Some((pool_of(machine, store), entry.printable()))
    }

    fn printable(mut self) -> Self {
        let Self { machine, uid, node, provider_id, reason, detail, .. } = &mut self;
        for field in [machine, uid, node, provider_id, reason, detail] {
            *field = escape_within(field, MAX_FIELD_BYTES);
        }
        self
    }

    /// Sorts the newest first.
    pub(crate) fn rank(&self) -> (Reverse<Timestamp>, &str, &str) {
        (Reverse(self.time), &self.machine, &self.uid)
    }

    fn line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }
}

/// The entries of each pool, newest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StoredHistory(BTreeMap<String, Vec<HistoryEntry>>);

impl StoredHistory {
    pub(crate) fn read(secret: Option<&Secret>) -> Self {
        let mut history = Self::default();
        for (key, lines) in data_of(secret).into_iter().flatten() {
            history.read_pool(key, lines);
        }
        history
    }

    fn read_pool(&mut self, key: &str, lines: &ByteString) {
        let pool = if key == NO_POOL { "" } else { key };
        for line in lines.0.split(|byte| *byte == b'\n') {
            if let Ok(entry) = serde_json::from_slice::<HistoryEntry>(line) {
                self.add(pool, entry.printable());
            }
        }
    }

    /// Whether adding the entry would leave the Secret as it is. Each change of a deleted Machine asks
    /// that, so this parses only the machine's own line, or else the last one of a full pool.
    pub(crate) fn is_stored(secret: Option<&Secret>, pool: &str, entry: &HistoryEntry) -> bool {
        let data = data_of(secret).and_then(|data| data.get(key_of(pool)));
        let text = data.map(|it| String::from_utf8_lossy(&it.0)).unwrap_or_default();
        let parse = |line: &str| serde_json::from_str(line).ok().map(HistoryEntry::printable);
        let mut own = text.lines().filter(|line| line.contains(&entry.uid)).filter_map(parse);
        let Some(earlier) = own.find(|it| it.uid == entry.uid) else {
            let last = text.lines().nth(MAX_PER_POOL - 1).and_then(parse);
            return last.is_some_and(|last| last.rank() < entry.rank());
        };
        let mut history = Self::default();
        history.add(pool, earlier);
        !history.add(pool, entry.clone())
    }

    /// Adds the entry in place of an earlier one of its machine, and says if that changed anything.
    pub(crate) fn add(&mut self, pool: &str, mut entry: HistoryEntry) -> bool {
        let pool = if is_object_name(pool) { pool } else { "" };
        let entries = self.0.entry(pool.to_owned()).or_default();
        if let Some(index) = entries.iter().position(|it| it.uid == entry.uid) {
            // A Machine that has lost its label finds its Node only while that exists.
            if entry.node.is_empty() {
                entries.get(index).inspect(|earlier| entry.node.clone_from(&earlier.node));
            }
            if entries.get(index) == Some(&entry) {
                return false;
            }
            entries.remove(index);
        }
        let place = entries.partition_point(|it| it.rank() < entry.rank());
        entries.insert(place, entry);
        entries.truncate(MAX_PER_POOL);
        place < MAX_PER_POOL
    }

    /// A copy with the `news` added. A machine that is known under another pool stays there: its set
    /// may have been detached from its deployment, or have gone, since then.
    pub(crate) fn with(&self, news: &Self) -> Self {
        let mut pools = BTreeMap::from_iter(self.entries().map(|(pool, it)| (&it.uid, pool)));
        let mut history = self.clone();
        for (pool, entry) in news.entries() {
            history.add(pools.entry(&entry.uid).or_insert(pool), entry.clone());
        }
        history
    }

    pub(crate) fn remove(&mut self, uid: &str) {
        self.0.values_mut().for_each(|entries| entries.retain(|it| it.uid != uid));
    }

    /// Each entry with its pool, which is empty for an ownerless machine.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&str, &HistoryEntry)> {
        self.0.iter().flat_map(|(pool, all)| all.iter().map(move |entry| (pool.as_str(), entry)))
    }

    /// Enforces the limits on the total. The pools that are gone lose their oldest entries first.
    ///
    /// Returns the newest entry that a pool which exists has lost, with all older ones.
    pub(crate) fn trim(&mut self, exists: impl Fn(&str) -> bool) -> Option<HistoryEntry> {
        let mut all = Vec::new();
        for (pool, entries) in std::mem::take(&mut self.0) {
            let is_gone = !pool.is_empty() && !exists(&pool);
            all.extend(entries.into_iter().map(|entry| (is_gone, pool.clone(), entry)));
        }
        all.sort_by(|a, b| (a.0, a.2.rank()).cmp(&(b.0, b.2.rank())));
        let (mut bytes, mut of_gone_pools) = (0, 0);
        for (is_gone, pool, entry) in all {
            let key_bytes = if self.0.contains_key(&pool) { 0 } else { key_of(&pool).len() };
            bytes += key_bytes + entry.line().len();
            of_gone_pools += usize::from(is_gone);
            if bytes > MAX_BYTES || of_gone_pools > MAX_OF_GONE_POOLS {
                return (!is_gone).then_some(entry);
            }
            self.0.entry(pool).or_default().push(entry);
        }
        None
    }

    /// The Secret's `data`.
    pub(crate) fn to_data(&self) -> BTreeMap<String, ByteString> {
        let lines = |all: &[HistoryEntry]| String::from_iter(all.iter().map(HistoryEntry::line));
        let pools = self.0.iter();
        pools
            .map(|(pool, all)| (key_of(pool).into(), ByteString(lines(all).into_bytes())))
            .collect()
    }
}

pub(crate) fn is_ours(secret: &Secret) -> bool {
    secret.type_.as_deref() == Some(SECRET_TYPE)
}

/// Into how many thirds of its limit the Secret has grown, from 1 to 3.
pub(crate) fn thirds_in_use(secret: Option<&Secret>) -> i32 {
    let bytes: usize = data_of(secret).into_iter().flatten().map(|(_, it)| it.0.len()).sum();
    1 + i32::from(bytes > MAX_BYTES / 3) + i32::from(bytes > MAX_BYTES / 3 * 2)
}

fn data_of(secret: Option<&Secret>) -> Option<&BTreeMap<String, ByteString>> {
    secret.filter(|it| is_ours(it))?.data.as_ref()
}

fn key_of(pool: &str) -> &str {
    if is_object_name(pool) { pool } else { NO_POOL }
}

#[cfg(test)]
mod tests;
