//! The commands with which a person breaks and mends a running cloud.

mod vms;
mod words;

use std::time::Duration;

use anyhow::{Result, ensure};
use mcm_provider::Code;
use mcm_sim::cloud::{CloudClient, Effect, Fault, FaultId, Host, Rpc};

use vms::VmNames;
use words::ReportedCondition;

#[derive(clap::Subcommand)]
pub(crate) enum SimCommand {
    /// List the VMs, and what is wrong with each
    Vms,
    /// Make a kubelet report Ready=False
    NotReady(VmNames),
    /// Make a kubelet stop reporting, while its VM runs on
    Silence(VmNames),
    /// Make a kubelet report a condition
    Condition {
        /// A Node, a Machine or a provider ID
        name: String,
        /// Such as KernelDeadlock, which means KernelDeadlock=True, or Ready=False
        #[arg(value_name = "TYPE[=STATUS]", value_parser = words::condition)]
        condition: ReportedCondition,
    },
    /// Delete a VM behind the controller's back. Nothing undoes this
    Vanish(VmNames),
    /// Make a VM healthy again, and let it join if it has not
    Recover(VmNames),
    /// Make one kind of driver call fail
    Fail {
        /// create, initialize, status, delete, list or volumes
        #[arg(value_parser = words::call)]
        call: Rpc,
        /// Such as Unavailable, PermissionDenied or ResourceExhausted
        #[arg(value_parser = words::code)]
        code: Code,
        /// The error's text
        #[arg(long, value_name = "TEXT", default_value = "the simulated cloud was told to fail")]
        message: String,
        /// Fail only this many calls [default: all, until `clear`]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        times: Option<u32>,
        #[command(flatten)]
        scope: FaultScope,
    },
    /// Refuse new VMs while this many exist. It takes the place of an earlier quota
    Quota {
        /// How many VMs may exist
        vms: usize,
        #[command(flatten)]
        scope: FaultScope,
    },
    /// Make new VMs that never join
    NeverJoin(FaultScope),
    /// Make new VMs that join, and then report Ready=False
    BadImage {
        /// How long their Nodes are ready
        #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
        after: Duration,
        #[command(flatten)]
        scope: FaultScope,
    },
    /// List the faults that fail, quota, never-join and bad-image have set
    Faults,
    /// End one of those faults, or all. VMs that are broken stay so until `recover`
    Clear {
        /// Its number in `faults` [default: all]
        fault: Option<FaultId>,
    },
}

#[derive(clap::Args)]
pub(crate) struct FaultScope {
    /// Only for this MachineClass [default: all]
    #[arg(long, value_name = "NAME", value_parser = words::class)]
    class: Option<String>,
}

impl FaultScope {
    fn narrow(&self, fault: Fault) -> Fault {
        match &self.class {
            Some(class) => fault.class(class),
            None => fault,
        }
    }

    fn on_creation(&self, effect: Effect) -> Fault {
        self.narrow(Fault::new(Rpc::Create, effect))
    }
}

impl SimCommand {
    /// Returns the lines to print.
    pub(crate) async fn run(self, cloud: &CloudClient) -> Result<Vec<String>> {
        match self {
            Self::Vms => vms::table(cloud).await,
            Self::NotReady(names) => names.change(cloud, |it| it.report("Ready", "False")).await,
            Self::Silence(names) => names.change(cloud, |it| it.silent = true).await,
            Self::Condition { name, condition } => {
                let report = |it: &mut Host| it.report(&condition.type_, condition.status);
                VmNames::one(name).change(cloud, report).await
            }
            Self::Vanish(names) => names.vanish(cloud).await,
            Self::Recover(names) => {
                let recover = |host: &mut Host| {
                    host.recover();
                    host.joins = true;
                };
                names.change(cloud, recover).await
            }
            Self::Fail { call, code, message, times, scope } => {
                ensure!(
                    call != Rpc::GetVolumeIds || scope.class.is_none(),
                    "a call for volumes has no class; leave out --class"
                );
                let fault = scope.narrow(Fault::error(call, code, &message));
                inject(cloud, times.into_iter().fold(fault, Fault::times)).await
            }
            Self::Quota { vms, scope } => {
                let earlier = cloud.faults().await?;
                // The new quota comes first, so that no creation slips through in between.
                let lines = inject(cloud, scope.on_creation(Effect::Quota(vms))).await?;
                for (id, fault) in earlier {
                    if fault.is_quota_of(scope.class.as_deref()) {
                        cloud.clear(id).await?;
                    }
                }
                Ok(lines)
            }
            Self::NeverJoin(scope) => inject(cloud, scope.on_creation(Effect::NeverJoins)).await,
            Self::BadImage { after, scope } => {
                inject(cloud, scope.on_creation(Effect::NotReadyAfter(after))).await
            }
            Self::Faults => {
                let faults = cloud.faults().await?;
                Ok(or_no_faults(faults.iter().map(|(id, fault)| describe(*id, fault)).collect()))
            }
            Self::Clear { fault } => clear(cloud, fault).await,
        }
    }
}

async fn inject(cloud: &CloudClient, fault: Fault) -> Result<Vec<String>> {
    Ok(vec![describe(cloud.inject(fault.clone()).await?, &fault)])
}

async fn clear(cloud: &CloudClient, only: Option<FaultId>) -> Result<Vec<String>> {
    let mut faults = cloud.faults().await?;
    if let Some(only) = only {
        faults.retain(|(id, _)| *id == only);
        ensure!(!faults.is_empty(), "there is no fault {only}; `mcm-sim faults` lists them");
    }
    let mut lines = Vec::new();
    for (id, fault) in faults {
        cloud.clear(id).await?;
        lines.push(format!("cleared {}", describe(id, &fault)));
    }
    Ok(or_no_faults(lines))
}

fn describe(id: FaultId, fault: &Fault) -> String {
    format!("fault {id}: {fault}")
}

fn or_no_faults(lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() { vec!["No faults".to_owned()] } else { lines }
}
