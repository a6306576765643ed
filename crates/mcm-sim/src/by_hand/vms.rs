//! Finds the VMs that a person names, changes them, and shows their state.

use anyhow::{Context, Result};
use mcm_sim::cloud::{CloudClient, Host, VmRecord};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct VmNames {
    /// Nodes, Machines or provider IDs
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Every VM
    #[arg(long)]
    all: bool,
}

impl VmNames {
    pub(super) fn one(name: String) -> Self {
        Self { names: vec![name], all: false }
    }

    pub(super) async fn change(
        &self,
        cloud: &CloudClient,
        change: impl Fn(&mut Host),
    ) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for vm in self.find(cloud).await? {
            cloud.change_host(&vm.machine, &change).await?;
            lines.push(format!("{}: {}", vm.node_name, state(&cloud.host(&vm.machine).await?)));
        }
        Ok(or_no_vms(lines))
    }

    pub(super) async fn vanish(&self, cloud: &CloudClient) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for vm in self.find(cloud).await? {
            cloud.vanish(&vm.machine).await?;
            lines.push(format!("{}: its VM has vanished", vm.node_name));
        }
        Ok(or_no_vms(lines))
    }

    /// One VM of each machine. All names are looked up first, so that a typo changes nothing.
    async fn find(&self, cloud: &CloudClient) -> Result<Vec<VmRecord>> {
        let mut vms = cloud.vms().await?;
        if !self.all {
            let named = self.names.iter().map(|name| {
                let vm = vms.iter().find(|vm| is_named(vm, name)).cloned();
                vm.with_context(|| format!("no VM belongs to {name:?}; `mcm-sim vms` lists them"))
            });
            vms = named.collect::<Result<_>>()?;
        }
        vms.sort_by(|one, other| one.machine.cmp(&other.machine));
        vms.dedup_by(|one, other| one.machine == other.machine);
        Ok(vms)
    }
}

/// A name may have its kind in front, as `kubectl get -o name` prints it.
fn is_named(vm: &VmRecord, name: &str) -> bool {
    let name = name.trim();
    let bare = name.split_once('/').map_or(name, |(_kind, bare)| bare);
    [&vm.provider_id, &vm.id_on_node].iter().any(|id| *id == name)
        || [&vm.machine, &vm.node_name].iter().any(|it| it.eq_ignore_ascii_case(bare))
}

pub(super) async fn table(cloud: &CloudClient) -> Result<Vec<String>> {
    let mut rows = vec![["MACHINE", "NODE", "CLASS", "PROVIDER-ID", "STATE"].map(str::to_owned)];
    for vm in cloud.vms().await? {
        let state = match cloud.host(&vm.machine).await {
            Ok(host) => state(&host),
            Err(_) if cloud.vm(&vm.machine).await?.is_none() => continue,
            Err(error) => return Err(error),
        };
        rows.push([vm.machine, vm.node_name, vm.class, vm.provider_id, state]);
    }
    if rows.len() == 1 {
        return Ok(or_no_vms(Vec::new()));
    }
    let widths: [usize; 5] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default()
    });
    let line = |row: &[String; 5]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("   ").trim_end().to_owned()
    };
    Ok(rows.iter().map(line).collect())
}

fn state(host: &Host) -> String {
    let mut healthy = host.clone();
    healthy.recover();
    let conditions = (host.conditions.iter())
        .filter(|(type_, status)| healthy.conditions.get(*type_) != Some(status))
        .map(|(type_, status)| format!("{type_}={status}"));
    let others = [
        (!host.joins, "never joins"),
        (host.silent, "silent"),
        (host.not_ready_after.is_some(), "bad image"),
    ];
    let others = others.into_iter().filter(|(applies, _)| *applies).map(|(_, it)| it.to_owned());
    let troubles: Vec<_> = others.chain(conditions).collect();
    if troubles.is_empty() { "healthy".to_owned() } else { troubles.join(", ") }
}

fn or_no_vms(lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() { vec!["No VMs".to_owned()] } else { lines }
}
