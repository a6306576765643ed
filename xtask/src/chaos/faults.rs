//! The faults of a run, and how often each kind has really struck.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use mcm_e2e::prelude::*;
use mcm_sim::cloud::CallRecord;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

/// An API server is slow to start, so it restarts in one round of so many.
const ROUNDS_PER_RESTART: usize = 30;
const FIRST_RESTART: usize = 8;
/// Of a call, or of a listing.
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// How often a VM that is listed late also loses its reply, which leads to a second VM.
const CHANCE_OF_DOUBLING: f64 = 0.3;
/// The cloud never gives these of its own accord. Others would be retried only after minutes.
const CODES: [Code; 5] = [
    Code::Unavailable,
    Code::Unknown,
    Code::Aborted,
    Code::DeadlineExceeded,
    Code::ResourceExhausted,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Kill(Controller),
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

impl Kind {
    /// Dealt like cards, so that each comes up in a short run too.
    const DECK: [Self; 7] = [
        Self::CutWatches,
        Self::ExpiredVersion,
        Self::LostApiReply,
        Self::CloudError,
        Self::CloudLatency,
        Self::LostCloudReply,
        Self::LateListing,
    ];

    fn all() -> impl Iterator<Item = Self> {
        let kills = Controller::BOTH.map(Self::Kill).into_iter();
        kills.chain([Self::Restart, Self::RotatedToken]).chain(Self::DECK)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kill(controller) => return write!(f, "kills of {controller}"),
            Self::Restart => "restarts of the API server",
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

pub(super) struct Faults {
    random: StdRng,
    rounds: usize,
    deck: Vec<Kind>,
    counts: BTreeMap<Kind, usize>,
}

impl Faults {
    pub(super) fn new(seed: u64) -> Self {
        let counts = Kind::all().map(|kind| (kind, 0)).collect();
        Self { random: StdRng::seed_from_u64(seed), rounds: 0, deck: Vec::new(), counts }
    }

    pub(super) fn kill(&mut self, world: &World, victim: Controller) -> Result<()> {
        world.kill_and_respawn(victim)?;
        self.add(Kind::Kill(victim), 1);
        Ok(())
    }

    /// Kills one controller, and adds another fault.
    pub(super) async fn strike(&mut self, world: &mut World) -> Result<()> {
        let [mut victim, mut survivor] = Controller::BOTH;
        if self.random.random() {
            (victim, survivor) = (survivor, victim);
        }
        self.kill(world, victim)?;

        self.rounds += 1;
        if self.rounds % ROUNDS_PER_RESTART == FIRST_RESTART {
            return self.restart_with_new_tokens(world).await;
        }
        if self.deck.is_empty() {
            self.deck.extend(Kind::DECK);
            self.deck.shuffle(&mut self.random);
        }
        match self.deck.pop().context("there is no fault to choose from")? {
            Kind::CutWatches => self.cut_watches(world, survivor).await,
            Kind::ExpiredVersion => self.expire_version(world, survivor).await,
            Kind::LostApiReply => {
                let method = self.pick(&["POST", "PATCH", "DELETE"])?;
                world.proxy(victim)?.lose_reply(Requests::matching(method, "/machine").times(1));
                Ok(())
            }
            Kind::LateListing if self.random.random_bool(CHANCE_OF_DOUBLING) => {
                for effect in [Effect::LostReply, Effect::ListedLate(LONGEST_DELAY)] {
                    world.cloud().inject(Fault::new(Call::Create, effect).times(1)).await?;
                }
                Ok(())
            }
            kind => world.cloud().inject(self.cloud_fault(kind)?.times(1)).await.map(drop),
        }?;
        self.count_lost_replies(world)
    }

    fn cloud_fault(&mut self, kind: Kind) -> Result<Fault> {
        let time = self.random.random_range(Duration::from_millis(500)..LONGEST_DELAY);
        let changing = self.pick(&[Call::Create, Call::Delete])?;
        let any =
            self.pick(&[changing, changing, Call::Initialize, Call::GetStatus, Call::List])?;
        Ok(match kind {
            Kind::CloudError => Fault::error(any, self.pick(&CODES)?, "flaky, request {request}"),
            Kind::CloudLatency => Fault::new(any, Effect::Latency(time)),
            Kind::LostCloudReply => Fault::new(changing, Effect::LostReply),
            _ => Fault::new(Call::Create, Effect::ListedLate(time)),
        })
    }

    async fn cut_watches(&mut self, world: &World, controller: Controller) -> Result<()> {
        wait_until_watching(world, controller).await?;
        world.proxy(controller)?.cut_watches();
        self.add(Kind::CutWatches, 1);
        Ok(())
    }

    /// The watch of the Machines falls behind, and then cannot be resumed.
    async fn expire_version(&mut self, world: &World, controller: Controller) -> Result<()> {
        let proxy = world.proxy(controller)?;
        wait_until_watching(world, controller).await?;
        proxy.hold_watch("machines");
        tokio::time::sleep(Duration::from_millis(500)).await;
        let before = proxy.failed();
        proxy.fail(Requests::watches_of("machines").times(1), 410);
        proxy.cut_watches();
        proxy.release_watch("machines");
        let refused = async || Ok(proxy.failed() > before);
        world.eventually(&format!("{controller} resumes its watch"), refused).await?;
        self.add(Kind::ExpiredVersion, 1);
        Ok(())
    }

    /// The same processes must carry on afterwards, so none is killed until both have.
    async fn restart_with_new_tokens(&mut self, world: &mut World) -> Result<()> {
        for controller in Controller::BOTH {
            wait_until_watching(world, controller).await?;
        }
        let retired = world.restart_target_api_server_with_new_tokens().await?;
        self.add(Kind::Restart, 1);
        for client in retired {
            match Api::<Namespace>::all(client).get(NAMESPACE).await {
                Err(kube::Error::Api(status)) if status.code == 401 => {}
                other => anyhow::bail!("an old token is still known: {other:?}"),
            }
            self.add(Kind::RotatedToken, 1);
        }
        for controller in Controller::BOTH {
            let proxy = world.proxy(controller)?;
            let before = proxy.successes();
            // A controller that has its watches back already may have nothing else to ask.
            proxy.cut_watches();
            let carries_on = async || Ok(proxy.successes() > before);
            world.eventually(&format!("{controller} uses its new token"), carries_on).await?;
        }
        Ok(())
    }

    fn count_lost_replies(&mut self, world: &World) -> Result<()> {
        let mut lost = 0;
        for controller in Controller::BOTH {
            let proxy = world.proxy(controller)?;
            lost += proxy.disturbed().saturating_sub(proxy.failed());
        }
        self.counts.insert(Kind::LostApiReply, lost);
        Ok(())
    }

    /// A fault of the cloud counts only once a call has met it.
    pub(super) fn count_in_cloud(&mut self, calls: &[CallRecord]) {
        let count = |met: fn(&CallRecord) -> bool| calls.iter().filter(|call| met(call)).count();
        self.counts.extend([
            (Kind::CloudError, count(|it| CODES.map(Outcome::Failed).contains(&it.outcome))),
            (Kind::CloudLatency, count(|it| it.delayed)),
            (Kind::LostCloudReply, count(|it| it.reply_lost)),
            (Kind::LateListing, count(|it| it.listed_late && it.outcome == Outcome::Succeeded)),
        ]);
    }

    pub(super) fn kills(&self) -> usize {
        Controller::BOTH.iter().filter_map(|it| self.counts.get(&Kind::Kill(*it))).sum()
    }

    /// The kinds that have never struck.
    pub(super) fn missing(&self) -> impl Iterator<Item = Kind> {
        self.counts.iter().filter(|(_, count)| **count == 0).map(|(kind, _)| *kind)
    }

    fn add(&mut self, kind: Kind, count: usize) {
        *self.counts.entry(kind).or_default() += count;
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> Result<T> {
        choices.choose(&mut self.random).copied().context("there is nothing to choose from")
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(kind, count)| writeln!(f, "{count:>6} {kind}"))
    }
}

/// Withdraws the faults that have yet to strike. The controllers are not restarted.
pub(super) async fn stop(world: &World) -> Result<()> {
    for controller in Controller::BOTH {
        world.proxy(controller)?.heal();
    }
    world.cloud().clear_faults().await
}

async fn wait_until_watching(world: &World, controller: Controller) -> Result<()> {
    let replica = world.replica(controller)?;
    let is_ready = async || Ok(replica.http_get("/readyz").await?.0 == 200);
    world.eventually(&format!("{controller} is ready"), is_ready).await
}
