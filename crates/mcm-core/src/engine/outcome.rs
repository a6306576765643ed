//! Applies the outcome of a request to the store and to the key's request state.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::request_state::RequestState;
use crate::object::{Object, Scope};
use crate::plan::{ApiError, Cause, Reply, Request, Step};
use crate::store::{Change, Store};

pub(super) fn apply(
    store: &mut Store,
    requests: &mut RequestState,
    step: &Step,
    outcome: &Result<Reply, ApiError>,
    now: Timestamp,
) -> Vec<Change> {
    let request = step.request();
    if outcome.is_ok() && !step.gathers_evidence() && step.prepares.is_none() {
        requests.unused_markers = 0;
    }
    let absent = match outcome {
        Ok(reply) => matches!((reply, request), (Reply::Done, Request::Delete { .. })),
        // Only these 404s show that the object is gone. That of a creation is about the namespace,
        // and that of a patch may be about the subresource.
        Err(error) => {
            error.cause == Cause::NotFound
                && !matches!(request, Request::Create { .. } | Request::Patch { .. })
        }
    };
    if absent {
        requests.succeeded(request, now);
        if let Request::Get(object) = request {
            requests.reads.objects.insert(object.clone(), None);
        }
        let known = request.object().zip(step.basis.as_ref());
        let change = known.and_then(|(object, (uid, _))| store.apply_absence(object, uid));
        return Vec::from_iter(change);
    }
    match (outcome, request) {
        (Ok(Reply::List(objects)), Request::List(scope)) => {
            requests.succeeded(request, now);
            apply_list(store, requests, scope, objects)
        }
        (Ok(Reply::Object(object)), _) => {
            let change = store.apply_reply(object.clone());
            let same = |(_, version): &(String, u64)| *version == object.version();
            let is_unchanged = change.is_none() && step.basis.as_ref().is_some_and(same);
            let remains = store.object(object.kind(), object.name()).is_some();
            if matches!(request, Request::Patch { .. }) && is_unchanged && remains {
                // Without a back-off, the same patch would be sent again for ever.
                let why =
                    "the API server dropped the change: is the CRD older than the controller?";
                requests.failed(step, &ApiError::new(Cause::Rejected, why), now);
            } else if step.is_marker && step.has_changed(object) {
                requests.marker_stored(request, object, now);
            } else {
                requests.succeeded(request, now);
            }
            if let Request::Get(reference) = request {
                requests.reads.objects.insert(reference.clone(), Some(object.clone()));
            }
            Vec::from_iter(change)
        }
        (Ok(_), _) => {
            requests.succeeded(request, now);
            Vec::new()
        }
        (Err(error), _) => {
            requests.failed(step, error, now);
            let suspect = [Cause::Conflict, Cause::AlreadyExists, Cause::NotFound, Cause::InDoubt];
            if request.is_read() {
                requests.forget_reads();
            } else if let Some(object) = request.object()
                && suspect.contains(&error.cause)
                && store.permanent_kinds().contains(&object.kind)
            {
                requests.outdated.insert(object.clone(), step.basis.as_ref().map(|basis| basis.1));
            }
            Vec::new()
        }
    }
}

fn apply_list(
    store: &mut Store,
    requests: &mut RequestState,
    scope: &Scope,
    listed: &[Object],
) -> Vec<Change> {
    requests.reads.lists.insert(scope.clone(), listed.to_vec());
    if !store.permanent_kinds().contains(&scope.kind()) {
        return Vec::new();
    }
    // A cached object that the list lacks is deleted, relabelled or newer than the list. A live
    // read tells which.
    let uids: BTreeSet<&str> = listed.iter().map(Object::uid).collect();
    let unlisted =
        store.objects(scope.kind()).filter(|o| scope.covers(o) && !uids.contains(o.uid()));
    requests.outdated.extend(unlisted.map(|object| (object.reference(), Some(object.version()))));
    let changes = listed.iter().filter_map(|object| store.apply_reply(object.clone())).collect();
    // A listed object that the cache refuses was deleted since, or brought back by a restore of
    // etcd. A live read tells which.
    let dropped = listed.iter().filter(|o| store.object(o.kind(), o.name()).is_none());
    requests.outdated.extend(dropped.map(|object| (object.reference(), None)));
    changes
}
