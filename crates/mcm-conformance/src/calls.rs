//! Calls the driver as the controller does, and judges each call's time and panics.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use humantime::format_duration;
use mcm_api::keys::USER_DATA;
use mcm_api::{Machine, MachineClass};
use mcm_provider::{Code, DriverError, ListRequest, MachineRequest, Vm, VmList};
use tokio::time::Instant;

use crate::Rule;
use crate::lookup::found;
use crate::run::{CheckRun, CreationAttempt, name_of};

pub(crate) const CREATE: &str = "CreateMachine";
pub(crate) const DELETE: &str = "DeleteMachine";
pub(crate) const INITIALIZE: &str = "InitializeMachine";
pub(crate) const STATUS: &str = "GetMachineStatus";
pub(crate) const LIST: &str = "ListMachines";
pub(crate) const VOLUMES: &str = "GetVolumeIDs";

/// Well-formed, and known to no cluster.
const BOOTSTRAP_TOKEN: &str = "000000.0000000000000000";
/// Shorter values of a Secret, such as a region, are too likely to be ordinary words.
const SHORTEST_SECRET: usize = 6;

pub(crate) type CallResult<T> = Result<T, DriverError>;

pub(crate) fn failed(call: &str, error: &DriverError) -> String {
    format!("{call} answered {}: {}", error.code, error.message)
}

pub(crate) fn is<T>(answer: &CallResult<T>, code: Code) -> bool {
    answer.as_ref().is_err_and(|error| error.code == code)
}

pub(crate) fn is_transient<T>(answer: &CallResult<T>) -> bool {
    answer.as_ref().is_err_and(|error| error.code.is_transient())
}

impl CheckRun<'_> {
    /// Makes a call that is to end within the usual time.
    pub(crate) async fn call<T>(
        &mut self,
        name: &str,
        call: impl Future<Output = CallResult<T>>,
    ) -> CallResult<T> {
        let (begun, timeout) = (Instant::now(), self.options.call_timeout);
        let answer = self.call_within(timeout, name, call).await;
        // By the clock, since a call that blocks its thread cannot be cut short.
        let late = format!("{name} had not ended after {}", format_duration(timeout));
        self.judge(Rule::Deadlines, if begun.elapsed() < timeout { Ok(()) } else { Err(late) });
        answer
    }

    async fn call_within<T>(
        &mut self,
        timeout: Duration,
        name: &str,
        call: impl Future<Output = CallResult<T>>,
    ) -> CallResult<T> {
        let call = tokio::time::timeout(timeout, AssertUnwindSafe(call).catch_unwind());
        match self.watch(name, call).await {
            Ok(Ok(answer)) => {
                // A remote provider's server catches the panic, and says so.
                let panicked = answer.as_ref().is_err_and(|error| {
                    error.code == Code::Internal && error.message.starts_with("the driver panicked")
                });
                let outcome = if panicked { Err(format!("{name} panicked")) } else { Ok(()) };
                self.judge(Rule::NoPanic, outcome);
                answer.map_err(|error| self.without_secrets(error))
            }
            Ok(Err(_)) => {
                self.judge(Rule::NoPanic, Err(format!("{name} panicked")));
                Err(DriverError::new(Code::Internal, "the driver panicked"))
            }
            Err(_) => Err(DriverError::new(Code::DeadlineExceeded, "no answer in time")),
        }
    }

    fn without_secrets(&self, mut error: DriverError) -> DriverError {
        for value in self.secret.data.iter().flat_map(|data| data.values()) {
            let text = String::from_utf8_lossy(&value.0);
            for line in text.lines().map(str::trim).filter(|it| it.len() >= SHORTEST_SECRET) {
                error.message = error.message.replace(line, "[redacted]");
            }
        }
        error
    }

    pub(crate) fn request(&self, machine: &Machine) -> MachineRequest {
        let (class, secret) = (self.class.clone(), self.secret.clone());
        MachineRequest::new(machine.clone(), class, secret, self.options.call_timeout)
    }

    /// One creation, noted for the clean-up before it begins.
    pub(crate) async fn create_once(
        &mut self,
        machine: &Machine,
        class: Arc<MachineClass>,
        cut_short_after: Option<Duration>,
    ) -> CallResult<Vm> {
        let (driver, name) = (self.driver, name_of(machine));
        let attempt = CreationAttempt {
            machine: machine.clone(),
            provider_ids: Default::default(),
            in_doubt: true,
            earlier_vms: 0,
        };
        let attempt = self.attempts.entry(name.to_owned()).or_insert(attempt);
        (attempt.in_doubt, attempt.earlier_vms) = (true, attempt.provider_ids.len());

        let mut request = self.request(machine);
        request.class = class;
        request.timeout = cut_short_after.unwrap_or(request.timeout);
        let data = Arc::make_mut(&mut request.secret).data.as_mut();
        if let Some(user_data) = data.and_then(|data| data.get_mut(USER_DATA))
            && let Ok(text) = str::from_utf8(&user_data.0)
        {
            let text = text.replace("<<BOOTSTRAP_TOKEN>>", BOOTSTRAP_TOKEN);
            user_data.0 = text.replace("<<MACHINE_NAME>>", name).into_bytes();
        }
        let call = async { driver.create_machine(&request).await };
        let answer = match cut_short_after {
            Some(timeout) => self.call_within(timeout, CREATE, call).await,
            None => self.call(CREATE, call).await,
        };
        if let Some(attempt) = self.attempts.get_mut(name) {
            attempt.in_doubt = is_transient(&answer) || is(&answer, Code::Canceled);
        }
        // A failed creation may name the VM that it left.
        let id = answer.as_ref().map_or_else(|error| &error.provider_id, |vm| &vm.provider_id);
        self.claim(name, id);
        answer
    }

    pub(crate) fn note_if_foreign(&mut self, machine: &Machine, answer: &CallResult<Vm>) {
        let id = answer.as_ref().map_or_else(|error| &error.provider_id, |vm| &vm.provider_id);
        if self.foreign_vms.contains(id) {
            self.mistaken.insert(name_of(machine).to_owned(), id.clone());
        }
    }

    /// Notes a VM for the clean-up, if its machine is ours and it is new.
    pub(crate) fn claim(&mut self, machine: &str, provider_id: &str) {
        let Some(attempt) = self.attempts.get_mut(machine) else { return };
        if self.foreign_vms.contains(provider_id) {
            self.mistaken.insert(machine.to_owned(), provider_id.to_owned());
        } else if !provider_id.is_empty() {
            attempt.provider_ids.insert(provider_id.to_owned());
        }
    }

    /// Creates, and tries again while `may_retry` holds for the error. Like the controller, it
    /// first asks whether the failed attempt has made a VM.
    pub(crate) async fn create(
        &mut self,
        machine: &Machine,
        may_retry: fn(Code) -> bool,
    ) -> CallResult<Vm> {
        let window = self.retry_window();
        loop {
            let answer = self.create_once(machine, self.class.clone(), None).await;
            if !answer.as_ref().is_err_and(|it| may_retry(it.code)) || !window.pause_if_open().await
            {
                return answer;
            }
            if let Some(vm) = self.find_by_name(machine).await {
                return Ok(vm);
            }
        }
    }

    pub(crate) async fn find_by_name(&mut self, machine: &Machine) -> Option<Vm> {
        found(self.status(machine).await).ok().filter(|vm| !vm.provider_id.is_empty())
    }

    /// Also bars a deletion by ID, which carries the name that a driver may go by.
    pub(crate) fn may_delete(&self, machine: &Machine) -> Result<(), String> {
        self.mistaken.get(name_of(machine)).map_or(Ok(()), |id| {
            Err(format!("its deletion could hit {id}, a foreign VM that the driver named for it"))
        })
    }

    /// As for the controller, `NotFound` is a success.
    pub(crate) async fn delete(&mut self, machine: &Machine) -> Result<(), String> {
        self.may_delete(machine)?;
        let (driver, request, window) = (self.driver, self.request(machine), self.retry_window());
        loop {
            match self.call(DELETE, driver.delete_machine(&request)).await {
                Err(error) if error.code.is_transient() && window.pause_if_open().await => {}
                Err(error) if error.code != Code::NotFound => return Err(failed(DELETE, &error)),
                _ => return Ok(()),
            }
        }
    }

    pub(crate) async fn status(&mut self, machine: &Machine) -> CallResult<Vm> {
        let (driver, request, window) = (self.driver, self.request(machine), self.retry_window());
        loop {
            let answer = self.call(STATUS, driver.get_machine_status(&request)).await;
            self.note_if_foreign(machine, &answer);
            if !is_transient(&answer) || !window.pause_if_open().await {
                return answer;
            }
        }
    }

    pub(crate) async fn list(&mut self) -> CallResult<VmList> {
        let (driver, window) = (self.driver, self.retry_window());
        let (class, secret) = (self.class.clone(), self.secret.clone());
        let request = ListRequest::new(class, secret, self.options.call_timeout);
        loop {
            let answer = self.call(LIST, driver.list_machines(&request)).await;
            for (provider_id, machine) in answer.iter().flatten() {
                self.claim(machine, provider_id);
            }
            if !is_transient(&answer) || !window.pause_if_open().await {
                return answer;
            }
        }
    }
}
