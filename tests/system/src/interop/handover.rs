//! A world in which either side can run either controller, and the switch between the sides.

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;

use mcm_e2e::prelude::*;

const LEASE_DURATION: Duration = Duration::from_secs(8);
/// Upstream adds its finalizer minutes late to a Node that joins before a machine names it.
const BOOT_TIME: Duration = Duration::from_secs(4);

/// Whose build of a controller runs: Gardener's or ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Vendor {
    Upstream,
    Us,
}

impl Vendor {
    pub(super) const BOTH: [Self; 2] = [Self::Upstream, Self::Us];

    pub(super) fn other(self) -> Self {
        match self {
            Self::Upstream => Self::Us,
            Self::Us => Self::Upstream,
        }
    }
}

pub(super) struct Handover {
    pub(super) world: World,
    peer: PathBuf,
    record: Option<PathBuf>,
    /// In the order of [`Binary::BOTH`].
    leaders: Cell<[Vendor; 2]>,
    switches: Cell<usize>,
}

impl Handover {
    /// Starts the machine controller of the first side, and the set controller of the second.
    pub(super) async fn start(
        world: WorldBuilder,
        peer: PathBuf,
        record: Option<PathBuf>,
        leaders: [Vendor; 2],
    ) -> Result<Self> {
        let world = world.default_lease_timing().without_class().without_controllers();
        let world = world.cloud(|cloud| cloud.host.join_delay = BOOT_TIME).start().await?;
        let lease = format!("--leader-elect-lease-duration={}s", LEASE_DURATION.as_secs());
        for controller in Binary::BOTH {
            world.set_flag(controller, &lease);
            world.set_flag(controller, "--leader-elect-renew-deadline=7s");
            world.set_flag(controller, "--leader-elect-retry-period=1s");
        }
        let groups = "--bootstrap-token-auth-extra-groups=system:bootstrappers:workers";
        world.set_flag(Binary::Machine, groups);
        let handover = Self { world, peer, record, leaders: leaders.into(), switches: 0.into() };
        handover.start_controllers().await?;
        Ok(handover)
    }

    /// The side whose machine controller leads.
    pub(super) fn leader(&self) -> Vendor {
        self.leaders.get()[0]
    }

    /// The side whose set controller leads.
    pub(super) fn set_leader(&self) -> Vendor {
        self.leaders.get()[1]
    }

    /// Replaces both controllers as a Deployment would: the new ones start, then the old ones end.
    pub(super) async fn switch(&self) -> Result<()> {
        self.switch_after(Duration::ZERO).await
    }

    /// Switches once the new controllers have stood by for longer than a Lease lasts.
    pub(super) async fn switch_after_standing_by(&self) -> Result<()> {
        self.switch_after(LEASE_DURATION.saturating_add(Duration::from_secs(3))).await
    }

    async fn switch_after(&self, overlap: Duration) -> Result<()> {
        let world = &self.world;
        self.record().await?;
        let holders = self.holders().await?;
        let old = [world.replica(Binary::Machine)?, world.replica(Binary::Set)?];

        self.leaders.set(self.leaders.get().map(Vendor::other));
        self.switches.set(self.switches.get().saturating_add(1));
        self.start_controllers().await?;
        let kept = async || Ok(self.holders().await? == holders && self.acting().await? == 0);
        world.throughout(overlap, "the new controllers stand by", kept).await?;

        for replica in old {
            replica.stop().await?;
        }
        let what = format!("both Leases have passed to {}", self.leader());
        let passed = async || {
            let now = self.holders().await?;
            ensure!(now.iter().zip(&holders).all(|(now, then)| now != then), "{now:?} hold them");
            Ok(self.acting().await? == Binary::BOTH.len())
        };
        world.eventually(&what, passed).await
    }

    async fn start_controllers(&self) -> Result<()> {
        for (controller, side) in Binary::BOTH.into_iter().zip(self.leaders.get()) {
            let folder = (side == Vendor::Upstream).then(|| self.peer.clone());
            self.world.set_program_folder(controller, folder);
            self.world.start_controller(controller).await?;
        }
        Ok(())
    }

    async fn holders(&self) -> Result<Vec<String>> {
        let mut holders = Vec::new();
        for controller in Binary::BOTH {
            let holder = self.world.lease_holder(controller).await?;
            ensure!(!holder.is_empty(), "nobody holds the Lease {}", controller.lease());
            holders.push(holder);
        }
        Ok(holders)
    }

    /// How many of the newest controllers count objects, which only a leader with caches does.
    async fn acting(&self) -> Result<usize> {
        let gauges = ["mcm_machine_items_total", "mcm_machine_set_items_total"];
        let mut counts = Vec::new();
        for (controller, gauge) in Binary::BOTH.into_iter().zip(gauges) {
            counts.extend(self.world.replica(controller)?.metrics().await?.value(gauge, &[]));
        }
        Ok(counts.into_iter().filter(|count| *count > 0.0).count())
    }

    /// The scrapes of the newest controllers.
    pub(super) async fn scrapes(&self) -> Result<[String; 2]> {
        let scrape = async |controller| {
            let replica = self.world.replica(controller)?;
            // Upstream may show an object only from the second scrape on.
            replica.metrics().await?;
            anyhow::Ok(replica.metrics().await?.text().to_owned())
        };
        Ok([scrape(Binary::Machine).await?, scrape(Binary::Set).await?])
    }

    async fn record(&self) -> Result<()> {
        let Some(folder) = &self.record else { return Ok(()) };
        let folder = folder.join(format!("{}-{}", self.switches.get(), self.leader()));
        let world = &self.world;
        let objects = json!({
            "classes": world.list::<MachineClass>().await?,
            "deployments": world.list::<MachineDeployment>().await?,
            "sets": world.list::<MachineSet>().await?,
            "machines": world.list::<Machine>().await?,
            "nodes": world.list::<Node>().await?,
            "tokens": world.bootstrap_tokens().await?,
            "leases": world.list::<Lease>().await?,
            "events": world.list::<Event>().await?,
        });
        let [machines, sets] = self.scrapes().await?;
        let files = [
            ("objects.json", format!("{objects:#}\n")),
            ("machine-controller.prom", machines),
            ("machineset-controller.prom", sets),
        ];
        let write = |(name, text)| fs::write(folder.join(name), text);
        (fs::create_dir_all(&folder).and_then(|()| files.into_iter().try_for_each(write)))
            .with_context(|| format!("cannot write to {}", folder.display()))
    }
}
