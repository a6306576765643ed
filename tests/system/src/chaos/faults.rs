//! The faults of a run, and how often each kind has really occurred.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::Namespace;
use mcm_e2e::prelude::*;
use mcm_sim::cloud::CallRecord;
use mcm_sim::proxy::Proxy;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::ledger::Ledger;
use super::replicas::{self, wait_until_watching};
use super::restores::Backup;

/// An API server is slow to start, so the faults that restart one have fixed rounds in each cycle.
const ROUNDS_PER_CYCLE: usize = 45;
const SNAPSHOTS: [(usize, User); 2] = [(2, User::Target), (9, User::Control)];
const RESTORES: [usize; 2] = [6, 13];
const NEW_TOKENS: usize = 8;
/// No work is done until a killed leader's Lease has expired, so more kills go to the standby.
const CHANCE_OF_KILLING_THE_LEADER: f64 = 0.4;
/// The longest that a call is delayed, or a new VM is missing from listings.
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// How often a VM that is listed late also loses its reply, which leads to a second VM.
const CHANCE_OF_DOUBLING: f64 = 0.3;
/// The cloud returns these codes only when injected. Others are retried only after minutes.
const CODES: [Code; 5] = [
    Code::Unavailable,
    Code::Unknown,
    Code::Aborted,
    Code::DeadlineExceeded,
    Code::ResourceExhausted,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ChaosFault {
    KillLeader(Binary),
    KillStandby(Binary),
    Restore(User),
    Restart,
    RotatedToken,
    CutWatches,
    ExpiredVersion,
    LostApiReply,
    CloudError,
    CloudLatency,
    LostCloudReply,
    LateListing,
}

impl ChaosFault {
    /// These are shuffled and used up before any repeats, so that a short run has each too.
    const SHUFFLED: [Self; 7] = [
        Self::CutWatches,
        Self::ExpiredVersion,
        Self::LostApiReply,
        Self::CloudError,
        Self::CloudLatency,
        Self::LostCloudReply,
        Self::LateListing,
    ];

    fn all() -> impl Iterator<Item = Self> {
        let restores = SNAPSHOTS.map(|(_, user)| Self::Restore(user));
        let restarts = [Self::Restart, Self::RotatedToken];
        Self::kills().chain(restores).chain(restarts).chain(Self::SHUFFLED)
    }

    fn kills() -> impl Iterator<Item = Self> {
        Binary::BOTH.into_iter().flat_map(|it| [Self::KillLeader(it), Self::KillStandby(it)])
    }
}

impl fmt::Display for ChaosFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::KillLeader(controller) => return write!(f, "kills of the leading {controller}"),
            Self::KillStandby(controller) => return write!(f, "kills of another {controller}"),
            Self::Restore(User::Target) => "restores of the target cluster's etcd",
            Self::Restore(_) => "restores of the control cluster's etcd",
            Self::Restart => "restarts of the target's API server with new tokens",
            Self::RotatedToken => "rotated tokens",
            Self::CutWatches => "cuts of a controller's watches",
            Self::ExpiredVersion => "watches refused for an expired resource version",
            Self::LostApiReply => "lost replies of the API server",
            Self::CloudError => "errors of the cloud",
            Self::CloudLatency => "slow calls to the cloud",
            Self::LostCloudReply => "lost replies of the cloud",
            Self::LateListing => "VMs listed late",
        })
    }
}

pub(super) struct FaultSchedule {
    random: StdRng,
    rounds: usize,
    upcoming: Vec<ChaosFault>,
    backup: Option<Backup>,
    counts: BTreeMap<ChaosFault, usize>,
}

impl FaultSchedule {
    pub(super) fn new(seed: u64) -> Self {
        let counts = ChaosFault::all().map(|kind| (kind, 0)).collect();
        let random = StdRng::seed_from_u64(seed);
        Self { random, rounds: 0, upcoming: Vec::new(), backup: None, counts }
    }

    /// Kills one replica. The first kill goes to the leader, so that a short run has one too.
    pub(super) async fn kill(&mut self, world: &World, victim: Binary) -> Result<()> {
        replicas::restart_ended(world)?;
        let wants_leader = self.random.random_bool(CHANCE_OF_KILLING_THE_LEADER)
            || self.missing().any(|kind| kind == ChaosFault::KillLeader(victim));
        let mut chosen = None;
        for replica in world.replicas(victim) {
            let leads = replicas::leads(&replica).await;
            if chosen.is_none() || leads == wants_leader {
                chosen = Some((replica, leads));
            }
        }
        let (replica, leads) = chosen.with_context(|| format!("{victim} has no replica"))?;
        let kind = if leads { ChaosFault::KillLeader } else { ChaosFault::KillStandby };
        self.count(kind(victim));
        replicas::respawn(world, &replica)
    }

    /// Kills one replica, and adds another fault.
    pub(super) async fn inject_round(
        &mut self,
        world: &mut World,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let [mut victim, mut survivor] = Binary::BOTH;
        if self.random.random() {
            (victim, survivor) = (survivor, victim);
        }
        self.kill(world, victim).await?;

        self.rounds += 1;
        let round = self.rounds % ROUNDS_PER_CYCLE;
        if let Some((_, user)) = SNAPSHOTS.into_iter().find(|(due, _)| *due == round) {
            self.backup = Some(Backup::take(world, user).await?);
        } else if let Some(backup) = self.backup.take_if(|_| RESTORES.contains(&round)) {
            let user = backup.restore(world, ledger).await?;
            self.count(ChaosFault::Restore(user));
            return Ok(());
        } else if round == NEW_TOKENS {
            return self.restart_with_new_tokens(world).await;
        }
        if self.upcoming.is_empty() {
            self.upcoming.extend(ChaosFault::SHUFFLED);
            self.upcoming.shuffle(&mut self.random);
        }
        match self.upcoming.pop().context("there is no fault to choose from")? {
            ChaosFault::CutWatches => self.cut_watches(world, survivor).await,
            ChaosFault::ExpiredVersion => self.expire_version(world, survivor).await,
            ChaosFault::LostApiReply => {
                let method = self.pick(&["POST", "PATCH", "DELETE"])?;
                world.proxy(victim)?.lose_reply(Requests::matching(method, "/machine").times(1));
                Ok(())
            }
            ChaosFault::LateListing if self.random.random_bool(CHANCE_OF_DOUBLING) => {
                for effect in [Effect::LostReply, Effect::ListedLate(LONGEST_DELAY)] {
                    world.cloud().inject(Fault::new(Rpc::Create, effect).times(1)).await?;
                }
                Ok(())
            }
            kind => world.cloud().inject(self.cloud_fault(kind)?.times(1)).await.map(drop),
        }?;
        self.count_lost_replies(world)
    }

    fn cloud_fault(&mut self, kind: ChaosFault) -> Result<Fault> {
        let time = self.random.random_range(Duration::from_millis(500)..LONGEST_DELAY);
        let changing = self.pick(&[Rpc::Create, Rpc::Delete])?;
        let any = self.pick(&[changing, changing, Rpc::Initialize, Rpc::GetStatus, Rpc::List])?;
        Ok(match kind {
            ChaosFault::CloudError => {
                Fault::error(any, self.pick(&CODES)?, "flaky, request {request}")
            }
            ChaosFault::CloudLatency => Fault::new(any, Effect::Latency(time)),
            ChaosFault::LostCloudReply => Fault::new(changing, Effect::LostReply),
            _ => Fault::new(Rpc::Create, Effect::ListedLate(time)),
        })
    }

    async fn cut_watches(&mut self, world: &World, controller: Binary) -> Result<()> {
        wait_until_watching(world, controller).await?;
        proxies(world, &[controller])?.into_iter().for_each(Proxy::cut_watches);
        self.count(ChaosFault::CutWatches);
        Ok(())
    }

    /// The watch of the Machines falls behind, and then cannot be resumed.
    async fn expire_version(&mut self, world: &World, controller: Binary) -> Result<()> {
        let proxy = world.proxy(controller)?;
        wait_until_watching(world, controller).await?;
        proxy.hold_watch("machines");
        tokio::time::sleep(Duration::from_millis(500)).await;
        let before = proxy.failed();
        proxy.fail(Requests::watches_of("machines").times(1), 410);
        proxy.cut_watches();
        proxy.release_watch("machines");
        let refused = async || Ok(proxy.failed() > before);
        replicas::eventually(world, &format!("{controller} watches again"), refused).await?;
        self.count(ChaosFault::ExpiredVersion);
        Ok(())
    }

    /// The same processes must carry on afterwards, so none is killed until both have.
    async fn restart_with_new_tokens(&mut self, world: &mut World) -> Result<()> {
        for controller in Binary::BOTH {
            wait_until_watching(world, controller).await?;
        }
        let retired = world.restart_target_api_server_with_new_tokens().await?;
        self.count(ChaosFault::Restart);
        for client in retired {
            match Api::<Namespace>::all(client).get(NAMESPACE).await {
                Err(kube::Error::Api(status)) if status.code == 401 => {}
                other => anyhow::bail!("an old token is still known: {other:?}"),
            }
            self.count(ChaosFault::RotatedToken);
        }
        for controller in Binary::BOTH {
            let proxy = world.target_proxy(controller)?;
            let before = proxy.successes();
            // A controller that has its watches back already may have nothing else to ask.
            proxy.cut_watches();
            let carries_on = async || Ok(proxy.successes() > before);
            replicas::eventually(world, &format!("{controller} uses its new token"), carries_on)
                .await?;
        }
        Ok(())
    }

    fn count_lost_replies(&mut self, world: &World) -> Result<()> {
        let mut lost = 0;
        for controller in Binary::BOTH {
            let proxy = world.proxy(controller)?;
            lost += proxy.disturbed().saturating_sub(proxy.failed());
        }
        self.counts.insert(ChaosFault::LostApiReply, lost);
        Ok(())
    }

    /// A fault of the cloud counts only once a call has met it.
    pub(super) fn count_in_cloud(&mut self, calls: &[CallRecord]) {
        let count = |met: fn(&CallRecord) -> bool| calls.iter().filter(|call| met(call)).count();
        let errors = count(|it| CODES.map(RpcOutcome::Failed).contains(&it.outcome));
        let listed_late = count(|it| it.listed_late && it.outcome == RpcOutcome::Succeeded);
        self.counts.extend([
            (ChaosFault::CloudError, errors),
            (ChaosFault::CloudLatency, count(|it| it.delayed)),
            (ChaosFault::LostCloudReply, count(|it| it.reply_lost)),
            (ChaosFault::LateListing, listed_late),
        ]);
    }

    pub(super) fn kills(&self) -> usize {
        ChaosFault::kills().filter_map(|kind| self.counts.get(&kind)).sum()
    }

    /// The kinds that have never occurred.
    pub(super) fn missing(&self) -> impl Iterator<Item = ChaosFault> {
        self.counts.iter().filter(|(_, count)| **count == 0).map(|(kind, _)| *kind)
    }

    fn count(&mut self, kind: ChaosFault) {
        *self.counts.entry(kind).or_default() += 1;
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> Result<T> {
        choices.choose(&mut self.random).copied().context("there is nothing to choose from")
    }
}

impl fmt::Display for FaultSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(kind, count)| writeln!(f, "{count:>6} {kind}"))
    }
}

/// Withdraws the faults that have yet to occur. The controllers are not restarted.
pub(super) async fn stop(world: &World) -> Result<()> {
    proxies(world, &Binary::BOTH)?.into_iter().for_each(Proxy::heal);
    world.cloud().clear_faults().await
}

/// The proxies between these controllers and both clusters.
pub(super) fn proxies<'a>(world: &'a World, controllers: &[Binary]) -> Result<Vec<&'a Proxy>> {
    controllers.iter().flat_map(|it| [world.proxy(*it), world.target_proxy(*it)]).collect()
}
