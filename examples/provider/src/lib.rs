//! A cloud in which each VM is a file, named after its machine.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Instant;

use mcm_provider::{
    CloudMetrics, Code, Driver, DriverError, ListRequest, MachineRequest, Vm, VmDeleted, VmList,
    async_trait,
};
use tokio::fs;

pub struct Files {
    pub folder: PathBuf,
    pub metrics: CloudMetrics,
}

#[derive(serde::Deserialize)]
struct ProviderSpec {
    size: String,
}

#[async_trait]
impl Driver for Files {
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let spec: ProviderSpec = serde_json::from_value(request.class.spec.provider_spec.clone())
            .map_err(|cause| invalid(format!("providerSpec: {cause}")))?;
        let name = name_of(request)?;
        // The machine's name is the VM's key, so a repeated call makes no second one.
        self.ask("create", fs::write(self.folder.join(name), spec.size)).await?;
        Ok(vm(name))
    }

    async fn delete_machine(&self, request: &MachineRequest) -> Result<VmDeleted, DriverError> {
        self.ask("delete", fs::remove_file(self.folder.join(file_of(request)?))).await?;
        Ok(VmDeleted::default())
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let file = file_of(request)?;
        self.ask("get", fs::metadata(self.folder.join(file))).await?;
        Ok(vm(file))
    }

    async fn list_machines(&self, _: &ListRequest) -> Result<VmList, DriverError> {
        let listing = async {
            let (mut files, mut list) = (fs::read_dir(&self.folder).await?, VmList::new());
            while let Some(file) = files.next_entry().await? {
                let name = file.file_name().to_string_lossy().into_owned();
                list.insert(vm(&name).provider_id, name);
            }
            Ok(list)
        };
        self.ask("list", listing).await
    }
}

impl Files {
    /// Makes one request to the cloud, measures it, and gives its error a code.
    async fn ask<T>(
        &self,
        service: &str,
        request: impl Future<Output = io::Result<T>>,
    ) -> Result<T, DriverError> {
        let begun = Instant::now();
        let answer = request.await;
        match answer {
            Ok(_) => self.metrics.request_succeeded("files", service, begun.elapsed()),
            Err(_) => self.metrics.request_failed("files", service),
        }
        answer.map_err(|cause| {
            let code = match cause.kind() {
                ErrorKind::NotFound => Code::NotFound,
                ErrorKind::PermissionDenied => Code::PermissionDenied,
                ErrorKind::StorageFull => Code::ResourceExhausted,
                _ => Code::Internal,
            };
            DriverError::new(code, format!("{service}: {cause}"))
        })
    }
}

/// The provider ID says which VM is meant. The name counts only for a machine that has no ID yet.
fn file_of(request: &MachineRequest) -> Result<&str, DriverError> {
    let id = &request.machine.spec.provider_id;
    if id.is_empty() {
        return name_of(request);
    }
    let file = id.strip_prefix("files:///").filter(|file| !file.contains('/'));
    file.ok_or_else(|| invalid(format!("the provider ID {id:?} is not like files:///NAME")))
}

fn name_of(request: &MachineRequest) -> Result<&str, DriverError> {
    request.machine.metadata.name.as_deref().ok_or_else(|| invalid("the machine has no name"))
}

fn vm(name: &str) -> Vm {
    Vm::new(format!("files:///{name}"), name)
}

fn invalid(message: impl Into<String>) -> DriverError {
    DriverError::new(Code::InvalidArgument, message)
}
