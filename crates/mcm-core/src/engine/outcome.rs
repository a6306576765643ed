//! Takes the outcome of a request into the caches and the key's history.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::request_state::{History, Reads};
use crate::object::{Object, Scope};
use crate::plan::{ApiError, Cause, Reply, Request, Step};
use crate::store::{Change, Cluster};

pub(super) fn take_in(
    cluster: &mut Cluster,
    history: &mut History,
    step: &Step,
    outcome: &Result<Reply, ApiError>,
    now: Timestamp,
) -> Vec<Change> {
    let request = step.request();
    let absent = match outcome {
        Ok(reply) => matches!((reply, request), (Reply::Done, Request::Delete { .. })),
        // The 404 of a creation is about the namespace, and that of a patch may be about the
        // subresource.
        Err(error) => {
            error.cause == Cause::NotFound
                && !matches!(request, Request::Create { .. } | Request::Patch { .. })
        }
    };
    if absent {
        history.succeeded(request, now);
        if let Request::Get(object) = request {
            history.reads.objects.insert(object.clone(), None);
        }
        let known = request.object().zip(step.basis.as_ref());
        return Vec::from_iter(
            known.and_then(|(object, (uid, _))| cluster.learn_gone(object, uid)),
        );
    }
    match (outcome, request) {
        (Ok(Reply::List(objects)), Request::List(scope)) => {
            history.succeeded(request, now);
            take_in_list(cluster, history, scope, objects)
        }
        (Ok(Reply::Object(object)), _) => {
            let change = cluster.learn(object.clone());
            let same = |(_, version): &(String, u64)| *version == object.version();
            let unmoved = change.is_none() && step.basis.as_ref().is_some_and(same);
            let remains = cluster.object(object.kind(), object.name()).is_some();
            if matches!(request, Request::Patch { .. }) && unmoved && remains {
                // Without a back-off, the same patch would be sent again for ever.
                let why =
                    "the API server dropped the change: is the CRD older than the controller?";
                history.failed(request, &ApiError::new(Cause::Rejected, why), now);
            } else {
                history.succeeded(request, now);
            }
            if let Request::Get(reference) = request {
                history.reads.objects.insert(reference.clone(), Some(object.clone()));
            }
            Vec::from_iter(change)
        }
        (Ok(_), _) => {
            history.succeeded(request, now);
            Vec::new()
        }
        (Err(error), _) => {
            history.failed(request, error, now);
            let suspect = [Cause::Conflict, Cause::AlreadyExists, Cause::NotFound, Cause::InDoubt];
            if request.is_read() {
                history.reads = Reads::default();
            } else if let Some(object) = request.object()
                && suspect.contains(&error.cause)
                && cluster.permanent_kinds().contains(&object.kind)
            {
                history.outdated.insert(object.clone(), step.basis.as_ref().map(|basis| basis.1));
            }
            Vec::new()
        }
    }
}

fn take_in_list(
    cluster: &mut Cluster,
    history: &mut History,
    scope: &Scope,
    listed: &[Object],
) -> Vec<Change> {
    history.reads.lists.insert(scope.clone(), listed.to_vec());
    if !cluster.permanent_kinds().contains(&scope.kind()) {
        return Vec::new();
    }
    // Deleted, relabelled or newer than the list: only a read of each one tells.
    let uids: BTreeSet<&str> = listed.iter().map(Object::uid).collect();
    let unlisted =
        cluster.objects(scope.kind()).filter(|o| scope.covers(o) && !uids.contains(o.uid()));
    history.outdated.extend(unlisted.map(|object| (object.reference(), Some(object.version()))));
    let changes = listed.iter().filter_map(|object| cluster.learn(object.clone())).collect();
    // Deleted since the list, or brought back by a restore of etcd: again only a read tells.
    let dropped = listed.iter().filter(|o| cluster.object(o.kind(), o.name()).is_none());
    history.outdated.extend(dropped.map(|object| (object.reference(), None)));
    changes
}
