//! Reads the deployments, sets and machines of all namespaces, with one request for each kind.

use futures::future::join_all;
use mcm_core::inspect::{Fleet, last_edit};
use mcm_core::{Kind, Object};

use super::{OperatorClient, OperatorError};
use crate::client::RevisionSource;

impl OperatorClient {
    /// Makes three lists, however many namespaces and machines there are.
    ///
    /// They come from the API server's cache. To read a whole seed's Machines from etcd takes the
    /// API server four times as long, and nothing is written on the strength of these lists.
    pub async fn fleet(&self) -> Result<Fleet, OperatorError> {
        let list = |kind| {
            self.control.list_at_once(kind, "", RevisionSource::WatchCache, move |it| {
                let edited = (kind != Kind::Machine).then(|| last_edit(it)).flatten();
                (Object::decode(kind, it), edited)
            })
        };
        let mut fleet = Fleet::default();
        for (kind, items) in Fleet::KINDS.into_iter().zip(join_all(Fleet::KINDS.map(list)).await) {
            let items = items.map_err(|error| match error.code {
                Some(403) => OperatorError::of(format!(
                    "-A needs a ClusterRole that may list machinedeployments, machinesets and \
                     machines; without one, give -n. The API server has refused: {error}"
                )),
                _ => OperatorError::of(error),
            })?;
            items.into_iter().for_each(|(item, edited)| fleet.add(kind, item, edited));
        }
        Ok(fleet)
    }
}
