//! Which requests the proxy disturbs, and how.

use std::collections::HashMap;
use std::time::Duration;

use http::{Method, Uri};

/// Selects requests by their method and a part of their path.
#[derive(Clone, Debug)]
#[must_use]
pub struct Requests {
    method: String,
    path_part: String,
    only_watches: bool,
    times: Option<u32>,
}

impl Requests {
    /// Every request with `method`, such as `POST` or `*` for any, whose path has `path_part`.
    pub fn matching(method: &str, path_part: &str) -> Self {
        let (method, path_part) = (method.to_uppercase(), path_part.to_owned());
        Self { method, path_part, only_watches: false, times: None }
    }

    /// Every request that opens a watch of `resource`.
    pub fn watches_of(resource: &str) -> Self {
        Self { only_watches: true, ..Self::matching("GET", &format!("/{resource}")) }
    }

    /// Only the next `count` of them.
    pub fn times(self, count: u32) -> Self {
        Self { times: Some(count), ..self }
    }

    fn take(&mut self, method: &Method, uri: &Uri) -> bool {
        let matches = self.times != Some(0)
            && (self.method == "*" || self.method == method.as_str())
            && uri.path().contains(&self.path_part)
            && (!self.only_watches || is_watch(uri) && uri.path().ends_with(&self.path_part));
        if matches {
            self.times = self.times.map(|left| left.saturating_sub(1));
        }
        matches
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ProxyAction {
    Pass,
    HangUp,
    Fail(u16),
    LoseReply,
    /// For the last write that the [`WriteLimit`] allows.
    PassThenBlock,
    Block,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum WriteLimit {
    #[default]
    Open,
    ClosesAfter(usize),
    /// The last write is on its way to the server.
    Closing,
    Blocked,
}

impl WriteLimit {
    pub(super) fn is_reached(self) -> bool {
        matches!(self, Self::Closing | Self::Blocked)
    }
}

#[derive(Debug, Default)]
pub(super) struct Rules {
    pub delays: HashMap<String, Duration>,
    pub disturbances: Vec<(Requests, ProxyAction)>,
    pub outage: bool,
    pub write_limit: WriteLimit,
    /// A watch ends when this differs from what it was at its start.
    pub cuts: usize,
    pub writes: usize,
    pub disturbed: usize,
    pub failed: usize,
    pub successes: usize,
}

impl Rules {
    pub(super) fn action_for(&mut self, method: &Method, uri: &Uri) -> ProxyAction {
        if self.outage {
            return ProxyAction::HangUp;
        }
        if self.write_limit.is_reached() {
            return ProxyAction::Block;
        }
        let mut disturbances = self.disturbances.iter_mut();
        let action = disturbances.find_map(|(it, action)| it.take(method, uri).then_some(*action));
        self.disturbed = self.disturbed.saturating_add(action.is_some().into());
        let action = action.unwrap_or(ProxyAction::Pass);
        self.failed = self.failed.saturating_add(matches!(action, ProxyAction::Fail(_)).into());

        let is_bookkeeping = matches!(resource(uri), "events" | "leases");
        if method.is_safe() || is_bookkeeping || matches!(action, ProxyAction::Fail(_)) {
            return action;
        }
        self.writes = self.writes.saturating_add(1);
        match self.write_limit {
            WriteLimit::ClosesAfter(0 | 1) => {
                self.write_limit = WriteLimit::Closing;
                return ProxyAction::PassThenBlock;
            }
            WriteLimit::ClosesAfter(left) => {
                self.write_limit = WriteLimit::ClosesAfter(left.saturating_sub(1))
            }
            _ => {}
        }
        action
    }

    /// How long a watch event of `resource` is kept back.
    pub(super) fn delay(&self, resource: &str) -> Duration {
        let delay = self.delays.get(resource).copied().unwrap_or_default();
        if self.write_limit.is_reached() { Duration::MAX } else { delay }
    }

    pub(super) fn cut_watches(&mut self) {
        self.cuts = self.cuts.wrapping_add(1);
    }

    pub(super) fn heal(&mut self) {
        let Self { cuts, writes, disturbed, failed, successes, .. } = *self;
        *self = Self { cuts, writes, disturbed, failed, successes, ..Self::default() };
    }
}

/// The plural that a path is about, or nothing.
pub(super) fn resource(uri: &Uri) -> &str {
    let segments: Vec<_> = uri.path().split('/').collect();
    match segments.as_slice() {
        ["", "api", _, rest @ ..] | ["", "apis", _, _, rest @ ..] => match rest {
            ["namespaces", _, resource, ..] | [resource, ..] => resource,
            [] => "",
        },
        _ => "",
    }
}

pub(super) fn is_watch(uri: &Uri) -> bool {
    uri.query().unwrap_or_default().split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
}
