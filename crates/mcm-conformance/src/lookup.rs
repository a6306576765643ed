//! The rules of the calls that only read.

use mcm_api::Machine;
use mcm_api::k8s_openapi::api::core::v1::{HostPathVolumeSource, PersistentVolumeSpec};
use mcm_provider::{Code, Vm, VolumeRequest};
use tokio::time::Instant;

use crate::calls::{CallResult, LIST, STATUS, VOLUMES, failed};
use crate::responsiveness::QUICK_ANSWER;
use crate::run::{CheckRun, CreatedVm, name_of};
use crate::twins::TWINS_ARE_KEPT;
use crate::{Rule, Verdict};

/// A status in which `Uninitialized` counts as finding the VM that it names.
pub(crate) fn found(status: CallResult<Vm>) -> CallResult<Vm> {
    status.or_else(|error| match error.code {
        Code::Uninitialized => Ok(Vm::new(error.provider_id, error.node_name)),
        _ => Err(error),
    })
}

impl CheckRun<'_> {
    pub(crate) async fn note_foreign_vms(&mut self) -> Result<(), String> {
        match self.list().await {
            Ok(listed) => self.foreign_vms = listed.into_keys().collect(),
            Err(error) if error.code == Code::Unimplemented => {}
            Err(error) => return Err(failed(LIST, &error)),
        }
        Ok(())
    }

    pub(crate) async fn check_absence(&mut self, absent: &Machine) {
        let verdict = match found(self.status(absent).await) {
            Err(error) if error.code == Code::NotFound => Verdict::Kept,
            Err(error) if error.code == Code::Unimplemented => Verdict::Unimplemented(STATUS),
            Err(error) => Verdict::Broken(failed(STATUS, &error)),
            Ok(vm) => {
                let how = format!("{STATUS} returned the VM {:?}", vm.provider_id);
                self.mistaken.insert(name_of(absent).to_owned(), vm.provider_id);
                Verdict::Broken(how)
            }
        };
        self.report.record(Rule::AbsentIsNotFound, verdict);
    }

    pub(crate) async fn check_finding(&mut self, rule: Rule, made: &CreatedVm, machine: &Machine) {
        let (want, window) = ((&made.vm.provider_id, &made.vm.node_name), self.retry_window());
        let verdict = loop {
            break match found(self.status(machine).await) {
                Ok(vm) if (&vm.provider_id, &vm.node_name) == want => Verdict::Kept,
                Ok(vm) => {
                    let seen = format!(
                        "{STATUS} named the VM {:?} and the node {:?}, but the creation {:?} and {:?}",
                        vm.provider_id, vm.node_name, want.0, want.1
                    );
                    // The controller keeps a stored ID, but stores the one that it finds by name.
                    if rule == Rule::FindByName || self.is_anothers(&vm.provider_id, made.name()) {
                        Verdict::Broken(seen)
                    } else {
                        Verdict::Warning { seen, lost: TWINS_ARE_KEPT }
                    }
                }
                Err(error) if error.code == Code::Unimplemented => Verdict::Unimplemented(STATUS),
                Err(error) if error.code == Code::NotFound && window.pause_if_open().await => {
                    continue;
                }
                Err(error) if error.code == Code::NotFound && rule == Rule::FindByName => {
                    let lost = "after a lost reply, the controller has to create again";
                    Verdict::Warning { seen: failed(STATUS, &error), lost }
                }
                Err(error) => Verdict::Broken(failed(STATUS, &error)),
            };
        };
        self.report.record(rule, verdict);
    }

    pub(crate) async fn check_listing(&mut self, made: &CreatedVm) {
        let (id, name, window) = (&made.vm.provider_id, made.name(), self.retry_window());
        let verdict = loop {
            break match self.list().await.map(|mut listed| listed.remove(id)) {
                Ok(Some(listed)) if listed == name => Verdict::Kept,
                Ok(Some(listed)) => Verdict::Broken(format!(
                    "{id} of {name} is listed for {listed:?}, and would be deleted as an orphan"
                )),
                Ok(None) if window.pause_if_open().await => continue,
                Ok(None) => {
                    let patience = humantime::format_duration(self.options.patience);
                    let seen = format!("{id} of {name} is still not listed after {patience}");
                    Verdict::Warning { seen, lost: "orphaned VMs are not collected" }
                }
                Err(error) if error.code == Code::Unimplemented => Verdict::Unimplemented(LIST),
                Err(error) => Verdict::Broken(failed(LIST, &error)),
            };
        };
        self.report.record(Rule::List, verdict);
    }

    pub(crate) async fn check_foreign_volumes(&mut self) {
        let host_path = Some(HostPathVolumeSource { path: "/data".to_owned(), type_: None });
        let specs = vec![PersistentVolumeSpec { host_path, ..Default::default() }];
        let (driver, request) = (self.driver, VolumeRequest::new(specs, self.options.call_timeout));
        let begun = Instant::now();
        let answer = self.call(VOLUMES, driver.get_volume_ids(&request)).await;
        self.can_probe = begun.elapsed() < QUICK_ANSWER && self.keeps(Rule::NoPanic);
        let lost = "a drain cannot tell which of a Node's attached volumes are a pod's";
        let warning = |seen| Verdict::Warning { seen, lost };
        let verdict = match answer {
            Ok(ids) if ids.is_empty() => Verdict::Kept,
            Ok(ids) => warning(format!("{VOLUMES} returned {ids:?} for a hostPath volume")),
            Err(error) if error.code == Code::Unimplemented => Verdict::Unimplemented(VOLUMES),
            Err(error) => warning(failed(VOLUMES, &error)),
        };
        self.report.record(Rule::ForeignVolumes, verdict);
    }
}
