//! A plain-HTTP proxy on loopback in front of an API server, which disturbs traffic on request.
//!
//! It has no credentials of its own, and passes its clients' `Authorization` header through.

mod forward;
mod rules;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use kube::config::AuthInfo;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::control_plane::read_config;
pub use rules::Requests;
use rules::{ProxyAction, Rules, WriteLimit};

/// A running proxy. Dropping it closes its port and its connections.
///
/// A `resource` is the plural of a URL, such as `machines`.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    rules: watch::Sender<Rules>,
    server: JoinHandle<()>,
}

impl Proxy {
    /// Starts a proxy for the server of `kubeconfig`, of which it uses only the address and the CA.
    pub async fn start(kubeconfig: &Path) -> Result<Self> {
        let mut config = read_config(kubeconfig).await?;
        config.auth_info = AuthInfo::default();
        let upstream = kube::Client::try_from(config)?;

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, rules) = (listener.local_addr()?, watch::Sender::new(Rules::default()));
        let server = tokio::spawn(forward::serve(listener, upstream, rules.clone()));
        Ok(Self { address, rules, server })
    }

    /// The address for a kubeconfig, `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Delivers each watch event of `resource` this much later. Lists are not affected.
    pub fn delay_watch(&self, resource: &str, delay: Duration) {
        self.rules.send_modify(|rules| rules.delays.extend([(resource.to_owned(), delay)]));
    }

    /// Keeps back the watch events of `resource` until they are released.
    pub fn hold_watch(&self, resource: &str) {
        self.delay_watch(resource, Duration::MAX);
    }

    /// Ends a hold or a delay, and delivers the events that were kept back.
    pub fn release_watch(&self, resource: &str) {
        self.delay_watch(resource, Duration::ZERO);
    }

    /// Breaks every open watch. Events that were kept back are not delivered.
    pub fn cut_watches(&self) {
        self.rules.send_modify(Rules::cut_watches);
    }

    /// Breaks every watch, and hangs up on every request until [`heal`](Self::heal).
    pub fn outage(&self) {
        self.rules.send_modify(|rules| {
            rules.outage = true;
            rules.cut_watches();
        });
    }

    /// Answers `requests` with the HTTP status `code`, without passing them on.
    pub fn fail(&self, requests: Requests, code: u16) {
        self.rules
            .send_modify(|rules| rules.disturbances.push((requests, ProxyAction::Fail(code))));
    }

    /// Passes `requests` on, and hangs up once they have taken effect.
    pub fn lose_reply(&self, requests: Requests) {
        self.rules.send_modify(|rules| rules.disturbances.push((requests, ProxyAction::LoseReply)));
    }

    /// How many requests were failed or have lost their reply.
    pub fn disturbed(&self) -> usize {
        self.rules.borrow().disturbed
    }

    pub fn failed(&self) -> usize {
        self.rules.borrow().failed
    }

    /// How many undisturbed requests the API server has granted.
    pub fn successes(&self) -> usize {
        self.rules.borrow().successes
    }

    /// How many writes were passed on. Writes of Events and Leases do not count.
    pub fn writes(&self) -> usize {
        self.rules.borrow().writes
    }

    /// Lets `count` more [`writes`](Self::writes) take effect, and then blocks the client.
    ///
    /// The last write gets no reply, no watch event is delivered, and later requests hang and are
    /// never passed on. A client that is then killed has died right after that write.
    pub fn block_after_writes(&self, count: usize) {
        let write_limit =
            if count == 0 { WriteLimit::Blocked } else { WriteLimit::ClosesAfter(count) };
        self.rules.send_modify(|rules| rules.write_limit = write_limit);
    }

    /// Whether the last write that [`block_after_writes`](Self::block_after_writes) allows has
    /// taken effect.
    pub fn is_blocked(&self) -> bool {
        self.rules.borrow().write_limit == WriteLimit::Blocked
    }

    /// Ends every disturbance, and hangs up on the requests that were blocked.
    pub fn heal(&self) {
        self.rules.send_modify(Rules::heal);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}
