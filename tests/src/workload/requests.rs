//! Counting the controllers' requests in the API server's audit log.

use std::collections::BTreeMap;
use std::fmt;

use mcm_sim::control_plane::{AuditEntry, AuditReader};

use crate::prelude::*;

/// The object that the safety probe and the check for a restore of etcd ask for.
const PROBED_NAME: &str = "dummy_name";
/// Together longer than a controller puts off a write, such as that of a status or of the history.
const QUIET_ROUNDS: u32 = 28;
const ROUND: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What tells requests apart in a [`RequestCounts`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestKind {
    /// The program that asked.
    pub controller: String,
    /// Such as `patch`.
    pub verb: String,
    /// Such as `machines` or `pods/eviction`.
    pub resource: String,
    /// The HTTP status of the answer.
    pub code: u16,
}

/// All requests but watches and those for Leases. The safety probe follows the clock rather than
/// the work, and is counted apart.
#[derive(Clone, Debug, Default)]
pub struct RequestCounts {
    kinds: BTreeMap<RequestKind, usize>,
    pub probes: usize,
}

impl RequestCounts {
    /// How many requests there were, without the probe's.
    pub fn total(&self) -> usize {
        self.kinds.values().sum()
    }

    pub fn by_kind(&self) -> impl Iterator<Item = (&RequestKind, usize)> {
        self.kinds.iter().map(|(kind, count)| (kind, *count))
    }

    fn add(&mut self, entry: AuditEntry) {
        let AuditEntry { verb, mut resource, subresource, name, code, user_agent, uri, .. } = entry;
        if verb == "watch" || resource == "leases" {
            return;
        }
        if name == PROBED_NAME || uri.contains(PROBED_NAME) {
            self.probes += 1;
            return;
        }
        if resource.is_empty() {
            resource = uri;
        } else if !subresource.is_empty() {
            resource = format!("{resource}/{subresource}");
        }
        let controller = user_agent.split('/').next().unwrap_or_default().to_owned();
        *self.kinds.entry(RequestKind { controller, verb, resource, code }).or_default() += 1;
    }
}

/// One line for each kind of request.
impl fmt::Display for RequestCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.by_kind().try_for_each(|(RequestKind { controller, verb, resource, code }, count)| {
            writeln!(f, "{count:>8}  {controller:<22} {verb:<7} {resource:<26} {code}")
        })
    }
}

/// Divides the audit log of a world with one API server into consecutive counts.
pub struct RequestMeter<'a> {
    world: &'a World,
    log: AuditReader,
    counts: RequestCounts,
}

impl<'a> RequestMeter<'a> {
    /// The first count includes all requests since the world started.
    pub fn new(world: &'a World) -> Result<Self> {
        Ok(Self { world, log: world.control().audit_reader()?, counts: RequestCounts::default() })
    }

    /// Waits until the controllers have been silent for 7 s, and ends the count. So a step is
    /// charged for what follows its visible end, for up to a minute.
    pub async fn count_until_quiet(&mut self) -> Result<RequestCounts> {
        let mut total = self.read()?.total();
        let (started, mut quiet_rounds) = (Instant::now(), 0);
        // Each round asks the API server, so that a stalled computer is not mistaken for silence.
        while quiet_rounds < QUIET_ROUNDS && started.elapsed() < LONGEST_WAIT {
            tokio::time::sleep(ROUND).await;
            self.world.control().client().apiserver_version().await?;
            let before = std::mem::replace(&mut total, self.read()?.total());
            quiet_rounds = if total == before { quiet_rounds + 1 } else { 0 };
        }
        self.world.ensure_processes_run()?;
        Ok(std::mem::take(&mut self.counts))
    }

    /// Waits for silence for up to ten minutes, and counts nothing of what came before.
    pub async fn skip_until_quiet(&mut self) -> Result<()> {
        for _ in 0..10 {
            let started = Instant::now();
            self.count_until_quiet().await?;
            if started.elapsed() < LONGEST_WAIT {
                return Ok(());
            }
        }
        anyhow::bail!("the controllers do not stop sending requests")
    }

    pub(super) fn read(&mut self) -> Result<&RequestCounts> {
        while let Some(entry) = self.log.next_entry()? {
            self.counts.add(entry);
        }
        Ok(&self.counts)
    }
}
