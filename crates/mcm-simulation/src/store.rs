//! Both clusters' objects, with every version that they ever had.

use std::collections::BTreeMap;
use std::rc::Rc;

use mcm_api::keys::label;
use mcm_core::{ApiError, Cause, Kind, Object, WatchEvent};
use serde_json::Value;

use crate::record::Record;

/// From each revision on: the object, or that it is gone.
type Versions = Vec<(u64, Option<Rc<Record>>)>;

#[derive(Default)]
pub(crate) struct Store {
    objects: BTreeMap<Kind, BTreeMap<String, Versions>>,
    pub(crate) revision: u64,
    /// What the watches have yet to be told.
    pub(crate) news: Vec<(Kind, u64, WatchEvent)>,
}

/// The true state just after one revision.
#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    store: &'a Store,
    pub(crate) revision: u64,
}

impl Store {
    pub(crate) fn now(&self) -> Moment<'_> {
        self.at(self.revision)
    }

    pub(crate) fn at(&self, revision: u64) -> Moment<'_> {
        Moment { store: self, revision }
    }

    /// Oldest first.
    pub(crate) fn versions(&self, kind: Kind, name: &str) -> impl Iterator<Item = (u64, &Record)> {
        let versions = self.objects.get(&kind).and_then(|all| all.get(name)).into_iter().flatten();
        versions.filter_map(|(revision, record)| Some((*revision, record.as_deref()?)))
    }

    /// Stores a version. One that is `gone` shows only in the watches' last event.
    pub(crate) fn commit(
        &mut self,
        kind: Kind,
        mut json: Value,
        born: u64,
        gone: bool,
    ) -> Result<Rc<Record>, ApiError> {
        let revision = self.revision + 1;
        json["metadata"]["resourceVersion"] = revision.to_string().into();
        let record = Rc::new(Record { object: decode(kind, &json)?, json, born });
        self.revision = revision;
        let event = if gone { WatchEvent::Deleted } else { WatchEvent::Applied };
        self.news.push((kind, revision, event(record.object.clone())));
        let versions = self.objects.entry(kind).or_default().entry(record.name().to_owned());
        versions.or_default().push((revision, (!gone).then(|| Rc::clone(&record))));
        Ok(record)
    }
}

pub(crate) fn decode(kind: Kind, json: &Value) -> Result<Object, ApiError> {
    let text = serde_json::to_string(json).unwrap_or_default();
    Object::decode(kind, &text).map_err(|error| ApiError::new(Cause::Rejected, error.to_string()))
}

impl<'a> Moment<'a> {
    pub(crate) fn get(self, kind: Kind, name: &str) -> Option<&'a Rc<Record>> {
        self.pick(self.store.objects.get(&kind)?.get(name)?)
    }

    pub(crate) fn all(self, kind: Kind) -> impl Iterator<Item = &'a Rc<Record>> {
        let all = self.store.objects.get(&kind).into_iter().flat_map(BTreeMap::values);
        all.filter_map(move |versions| self.pick(versions))
    }

    pub(crate) fn children(
        self,
        kind: Kind,
        owner: &'a Record,
    ) -> impl Iterator<Item = &'a Rc<Record>> {
        self.all(kind).filter(move |child| child.is_owned_by(owner))
    }

    /// An owner that has been replaced by a namesake is gone.
    pub(crate) fn owner_of(self, kind: Kind, child: &Record) -> Option<&'a Rc<Record>> {
        self.get(kind, child.owner()?.0).filter(|owner| child.is_owned_by(owner))
    }

    pub(crate) fn node_of(self, machine: &Record) -> Option<&'a Record> {
        self.get(Kind::Node, machine.label(label::NODE)?).map(Rc::as_ref)
    }

    pub(crate) fn machine_on(self, node: &str) -> Option<&'a Rc<Record>> {
        self.all(Kind::Machine).find(|machine| machine.label(label::NODE) == Some(node))
    }

    pub(crate) fn pods_on(self, node: &'a str) -> impl Iterator<Item = &'a Rc<Record>> {
        self.all(Kind::Pod).filter(move |pod| pod.host() == node)
    }

    fn pick(self, versions: &'a Versions) -> Option<&'a Rc<Record>> {
        versions.iter().rev().find(|(revision, _)| *revision <= self.revision)?.1.as_ref()
    }
}
