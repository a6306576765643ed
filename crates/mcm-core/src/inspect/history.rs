//! Answers for machines that have gone: from the stored history, and from the Machines that are
//! being deleted now.

use k8s_openapi::api::core::v1::Secret;
use mcm_api::{Machine, MachineSet};
use serde::Serialize;

use super::{Explanation, Snapshot};
use crate::domain::disruption::pool_of_set;
use crate::domain::history::{HistoryEntry, StoredHistory};
use crate::object::{Kind, Meta, Object, is_object_name};

/// How many machines an explanation names, beside the one that it is about.
const MAX_OTHERS: usize = 5;

/// One machine that has gone, or is going.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HistoryRow {
    /// Its deployment, or its set if that had none. It is empty for an ownerless machine.
    pub pool: String,
    #[serde(flatten)]
    pub entry: HistoryEntry,
    /// Whether the Machine still exists, because its deletion has not ended.
    pub terminating: bool,
}

impl HistoryRow {
    /// A bare name may also be a provider ID, or the last part of one, as a cloud's console shows it.
    fn has_name(&self, kind: Option<Kind>, name: &str) -> bool {
        let HistoryEntry { machine, node, provider_id, .. } = &self.entry;
        let names = [
            (Some(Kind::MachineDeployment), self.pool.as_str()),
            (Some(Kind::Machine), machine),
            (Some(Kind::Node), node),
            (None, provider_id),
            (None, provider_id.rsplit('/').next().unwrap_or_default()),
        ];
        let mut names = names.into_iter().filter(|(of, _)| kind.is_none() || kind == *of);
        !name.is_empty() && names.any(|(_, known)| known.eq_ignore_ascii_case(name))
    }

    fn sentence(&self) -> String {
        let HistoryEntry { time, machine, reason, detail, .. } = &self.entry;
        let colon = if detail.is_empty() { "" } else { ": " };
        format!("Machine {machine} was deleted at {time}. Reason: {reason}{colon}{detail}")
    }
}

impl Snapshot {
    /// The machines that went, newest first: all of them, or those of the pool, Machine, Node or
    /// provider ID in `name`. `stored` is the Secret [`HISTORY_SECRET`](crate::HISTORY_SECRET).
    pub fn history(
        &self,
        stored: Option<&Object>,
        name: Option<(Option<Kind>, &str)>,
    ) -> Vec<HistoryRow> {
        let secret = stored.and_then(Object::get::<Secret>).map(AsRef::as_ref);
        let mut history = StoredHistory::read(secret);
        let mut going = Vec::new();
        for (pool, entry) in
            self.store.all::<Machine>().filter_map(|it| HistoryEntry::of(it, &self.store))
        {
            history.remove(&entry.uid);
            going.push((pool, entry));
        }
        let going = going.iter().map(|(pool, entry)| (*pool, entry));
        let rows = history.entries().chain(going).map(|(pool, entry)| {
            let machine = self.store.get::<Machine>(&entry.machine);
            let terminating = machine.is_some_and(|it| it.id() == entry.uid && it.is_deleting());
            HistoryRow { pool: pool.to_owned(), entry: entry.clone(), terminating }
        });
        let is_wanted = |row: &HistoryRow| name.is_none_or(|(kind, name)| row.has_name(kind, name));
        let mut rows = Vec::from_iter(rows.filter(is_wanted));
        rows.sort_by(|a, b| a.entry.rank().cmp(&b.entry.rank()));
        rows
    }

    /// Whether a pool has this name. Unlike `find`, this also knows a set that has no deployment.
    pub fn has_pool(&self, name: &str) -> bool {
        self.store.all::<MachineSet>().any(|set| pool_of_set(set) == name)
    }
}

impl Explanation {
    /// Explains a name that nothing has any longer by its `rows` of the history, if it has any.
    pub fn of_gone(name: &str, rows: &[HistoryRow]) -> Option<Self> {
        let (latest, earlier) = rows.split_first()?;
        let HistoryEntry { machine, node, provider_id, .. } = &latest.entry;
        let is_pool = latest.pool.eq_ignore_ascii_case(name) && *machine != latest.pool;
        let (kind, subject) = match is_pool {
            true => ("MachineDeployment", &latest.pool),
            false => ("Machine", machine),
        };
        let mut it = Self { kind: kind.to_owned(), name: subject.clone(), ..Self::default() };
        let facts = [("pool", &latest.pool), ("Node", node), ("provider ID", provider_id)];
        let facts = facts.into_iter().filter(|(_, value)| !value.is_empty() && !is_pool);
        let facts = facts.map(|(what, value)| format!("Its {what} was {value}"));
        let mut sentences = vec![latest.sentence().trim_end_matches('.').to_owned()];
        sentences.extend(facts);
        if is_pool {
            sentences.insert(0, "No deployment has this name any longer".to_owned());
        }
        // No full stop follows the provider ID, which people copy.
        (it.reason, it.state) = ("Gone", sentences.join(". "));
        it.earlier = earlier.iter().take(MAX_OTHERS).map(HistoryRow::sentence).collect();
        // A name from the history has passed no API server's validation.
        if is_object_name(&latest.pool) {
            let command = format!("kubectl mcm history {}", latest.pool);
            it.command("See the other machines that have left the pool", command);
        }
        Some(it)
    }
}
