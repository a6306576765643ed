//! The driver's calls.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use aws_sdk_ec2::types::Instance;
use mcm_provider::api::MachineClass;
use mcm_provider::{
    Code, Driver, DriverError, ListRequest, MachineRequest, Vm, VmDeleted, VmList, VolumeRequest,
    async_trait,
};
use parking_lot::Mutex;

use crate::clients::{Account, AccountClient, Clients};
use crate::ec2::Ec2;
use crate::launch::{self, CallBudget, InstanceLauncher};
use crate::meter::Meter;
use crate::spec::{self, InstanceSearch, Launch, Named};
use crate::{Builder, identity, volumes};

/// Runs Machines as EC2 instances.
pub struct AwsDriver {
    clients: Clients,
    launcher: InstanceLauncher,
    meter: Meter,
    /// The warnings about classes that have been logged.
    warnings: Mutex<BTreeSet<String>>,
}

/// A Machine's live instance.
struct Found {
    account: Account,
    instance: Instance,
}

impl AwsDriver {
    /// Begins to set up a driver.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn new(clients: Clients, launcher: InstanceLauncher, meter: Meter) -> Self {
        Self { clients, launcher, meter, warnings: Mutex::default() }
    }

    fn ec2<'a>(&'a self, account: &'a Account) -> Ec2<'a> {
        let AccountClient { client, buckets } = self.clients.get(account);
        Ec2 { client, buckets, account, meter: &self.meter }
    }

    async fn create(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let budget = CallBudget { start: Instant::now(), timeout: request.timeout };
        let name = machine_name(request)?;
        let launch = Launch::read(request, name)?;
        self.warn_of_keys(&request.class, &launch.unsent, "to no effect");
        self.warn_of_keys(&request.class, &launch.unknown, "which the driver does not know");
        let ec2 = self.ec2(&launch.search.account);
        // The client token does not cover an instance from before a migration, which changes UIDs.
        if let Some(instance) = at_most_one(ec2.search(&launch.search.scope, name).await?)? {
            return launch::with_node_name(&ec2, &instance);
        }
        let ami = &launch.image;
        let image = ec2.image(ami).await?;
        let image = image
            .ok_or_else(|| DriverError::new(Code::NotFound, format!("no image {ami} found")))?;
        let root = image.root_device_name().filter(|root| !root.is_empty()).ok_or_else(|| {
            DriverError::new(Code::InvalidArgument, format!("the image {ami} has no root device"))
        })?;
        let uid = request.machine.metadata.uid.as_deref().filter(|uid| !uid.is_empty());
        self.launcher.launch(&ec2, launch.input(root), uid, budget).await
    }

    async fn initialize(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let setup = spec::setup(&request.class)?;
        let found = self.find(request).await.map_err(|error| match error.code {
            Code::InvalidArgument => error,
            _ => DriverError::new(Code::Uninitialized, error.message),
        });
        let Some(Found { account, instance }) = found? else {
            return Err(DriverError::new(Code::Uninitialized, "EC2 does not list the instance"));
        };
        let ec2 = self.ec2(&account);
        let mut failures = Vec::new();
        for step in setup.outstanding(&instance) {
            if let Err(failure) = step.take(&ec2).await {
                failures.push(format!("cannot {step}: {failure}"));
            }
        }
        ready_unless(identity::vm(&account.region, &instance), &failures)
    }

    async fn status(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let Some(Found { account, instance }) = self.find(request).await? else {
            return Err(DriverError::new(Code::NotFound, "the machine has no instance"));
        };
        let vm = identity::vm(&account.region, &instance);
        let steps = match spec::setup(&request.class) {
            Ok(setup) => setup.outstanding(&instance),
            // A deletion asks only for the Node's name.
            Err(_) if is_being_deleted(request) => Vec::new(),
            Err(error) => return Err(error),
        };
        let steps: Vec<_> = steps.iter().map(|step| format!("has yet to {step}")).collect();
        ready_unless(vm, &steps)
    }

    async fn delete(&self, request: &MachineRequest) -> Result<VmDeleted, DriverError> {
        // That instance alone: an orphan may have the name of a Machine that is in use.
        if let Some(named) = Named::read(request).transpose()? {
            self.ec2(&named.account).terminate(&named.id).await?;
            return Ok(VmDeleted::default());
        }
        let search = InstanceSearch::read(&request.class, &request.secret)?;
        let ec2 = self.ec2(&search.account);
        let mut outcome = Ok(());
        for instance in ec2.search(&search.scope, machine_name(request)?).await? {
            outcome = outcome.and(ec2.terminate(identity::id(&instance)).await);
        }
        Ok(outcome.map(|()| VmDeleted::default())?)
    }

    async fn list(&self, request: &ListRequest) -> Result<VmList, DriverError> {
        let InstanceSearch { account, scope } =
            InstanceSearch::read(&request.class, &request.secret)?;
        let mut vms = VmList::new();
        for instance in self.ec2(&account).list(&scope).await? {
            let id = identity::vm(&account.region, &instance).provider_id;
            if let Some(name) = identity::machine_name(&instance) {
                vms.insert(id, name.to_owned());
            } else {
                tracing::warn!("{id} has this cluster's tags but no Name tag, and is left alone");
            }
        }
        Ok(vms)
    }

    /// By name, and failing that by provider ID. With an ID, no other instance of the name counts.
    async fn find(&self, request: &MachineRequest) -> Result<Option<Found>, DriverError> {
        let (name, named) = (machine_name(request)?, Named::read(request));
        let search = match InstanceSearch::read(&request.class, &request.secret) {
            // A class that has lost its tags or region does not hide an instance with a known ID.
            Err(_) if matches!(named, Some(Ok(_))) => None,
            // The launch that would follow is never reached, so its problems are told here.
            Err(error) if named.is_none() && !is_being_deleted(request) => {
                return Err(Launch::read(request, name).err().unwrap_or(error));
            }
            search => Some(search?),
        };
        let found = async {
            // A failed search does not hide an instance with a known ID, nor prove an absence.
            let mut nothing = Ok(None);
            if let Some(InstanceSearch { account, scope }) = search {
                let searched = self.ec2(&account).search(&scope, name).await;
                match searched {
                    Ok(mut instances) => {
                        if let Some(Ok(named)) = &named {
                            instances.retain(|instance| identity::id(instance) == named.id);
                        }
                        if let Some(instance) = at_most_one(instances)? {
                            return Ok(Some(Found { account, instance }));
                        }
                    }
                    Err(failure) => nothing = Err(DriverError::from(failure)),
                }
            }
            let Some(Named { account, id }) = named.transpose()? else { return nothing };
            let instance = self.ec2(&account).instance(&id).await?;
            let instance = instance.filter(|instance| !identity::is_gone(instance));
            instance.map_or(nothing, |instance| Ok(Some(Found { account, instance })))
        };
        self.meter.measure("instance_get_by_machine", found).await
    }

    fn warn_of_keys(&self, class: &MachineClass, paths: &[String], why: &str) {
        let name = class.metadata.name.as_deref().unwrap_or_default();
        let warning = format!("MachineClass {name} sets {}, {why}", paths.join(", "));
        if !paths.is_empty() && self.warnings.lock().insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }
}

#[async_trait]
impl Driver for AwsDriver {
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        within(request.timeout, self.create(request)).await
    }

    async fn delete_machine(&self, request: &MachineRequest) -> Result<VmDeleted, DriverError> {
        within(request.timeout, self.delete(request)).await
    }

    async fn initialize_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        within(request.timeout, self.initialize(request)).await
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        within(request.timeout, self.status(request)).await
    }

    async fn list_machines(&self, request: &ListRequest) -> Result<VmList, DriverError> {
        within(request.timeout, self.list(request)).await
    }

    async fn get_volume_ids(&self, request: &VolumeRequest) -> Result<Vec<String>, DriverError> {
        Ok(request.specs.iter().filter_map(volumes::id).collect())
    }
}

/// Boxes the call, since the SDK's futures are large.
fn within<T>(
    timeout: Duration,
    call: impl Future<Output = Result<T, DriverError>>,
) -> impl Future<Output = Result<T, DriverError>> {
    let call = Box::pin(call);
    async move {
        let late = |_| DriverError::new(Code::DeadlineExceeded, "AWS did not answer in time");
        tokio::time::timeout(timeout, call).await.map_err(late)?
    }
}

fn machine_name(request: &MachineRequest) -> Result<&str, DriverError> {
    let name = request.machine.metadata.name.as_deref().filter(|name| !name.is_empty());
    name.ok_or_else(|| DriverError::new(Code::InvalidArgument, "the machine has no name"))
}

fn is_being_deleted(request: &MachineRequest) -> bool {
    request.machine.metadata.deletion_timestamp.is_some()
}

fn at_most_one(mut instances: Vec<Instance>) -> Result<Option<Instance>, DriverError> {
    if instances.len() < 2 {
        return Ok(instances.pop());
    }
    let ids: Vec<_> = instances.iter().map(identity::id).collect();
    let message = format!("several instances have the machine's name: {}", ids.join(", "));
    Err(DriverError::new(Code::OutOfRange, message))
}

fn ready_unless(vm: Vm, obstacles: &[String]) -> Result<Vm, DriverError> {
    if obstacles.is_empty() {
        return Ok(vm);
    }
    let message = format!("the set-up of {} {}", vm.provider_id, obstacles.join(", and "));
    Err(DriverError::new(Code::Uninitialized, message).with_vm(vm.provider_id, vm.node_name))
}
