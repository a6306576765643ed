//! The rules of creation and initialisation.

use std::sync::Arc;

use mcm_api::Machine;
use mcm_provider::{Code, Vm};

use crate::calls::{CREATE, INITIALIZE, STATUS, failed, is};
use crate::lookup::found;
use crate::run::{CheckRun, CreatedVm, name_of};
use crate::{Rule, Verdict};

impl CheckRun<'_> {
    /// `None` if the driver gave no VM that the check could go on with.
    pub(crate) async fn bring_up(&mut self, machine: Machine) -> Option<CreatedVm> {
        match self.create(&machine).await {
            Ok(vm) => self.examine(CreatedVm { machine, vm }).await,
            Err(error) => {
                self.judge(Rule::Create, Err(failed(CREATE, &error)));
                None
            }
        }
    }

    pub(crate) async fn bring_up_interrupted(&mut self, machine: Machine) -> Option<CreatedVm> {
        let (rule, deadline) = (Rule::InterruptedCreate, self.options.interrupt_after);
        if let Err(error) = self.create_once(&machine, self.class.clone(), Some(deadline)).await {
            if !error.code.is_transient() && error.code != Code::Canceled {
                let deadline = humantime::format_duration(deadline);
                self.judge(rule, Err(format!("given {deadline}, {}", failed(CREATE, &error))));
            }
            self.retry_window().pause_if_open().await;
        }
        let vm = match found(self.status(&machine).await) {
            Ok(vm) if !vm.provider_id.is_empty() => Ok(vm),
            _ => self.create(&machine).await,
        };
        let made = match vm {
            Ok(vm) => self.examine(CreatedVm { machine, vm }).await?,
            Err(error) => {
                self.judge(rule, Err(format!("the second time, {}", failed(CREATE, &error))));
                return None;
            }
        };
        let outcome = self.has_one_vm(&made).await;
        self.judge(rule, outcome);
        Some(made)
    }

    async fn examine(&mut self, made: CreatedVm) -> Option<CreatedVm> {
        let Vm { provider_id: id, node_name, .. } = &made.vm;
        if id.is_empty() {
            self.judge(Rule::Create, Err(format!("{CREATE} returned no provider ID")));
            return None;
        }
        let is_named = !node_name.is_empty() || !self.options.needs_node_names;
        let nameless = format!("{CREATE} returned no node name");
        self.judge(Rule::Create, if is_named { Ok(()) } else { Err(nameless) });

        let mut others = self.attempts.iter().filter(|(name, _)| *name != made.name());
        if self.foreign_vms.contains(id) || others.any(|(_, it)| it.provider_ids.contains(id)) {
            let how = format!("{} was given {id}, the VM of another machine", made.name());
            self.judge(Rule::SeparateVms, Err(how));
            return None;
        }
        self.judge(Rule::SeparateVms, Ok(()));
        self.claim(made.name(), id);

        self.check_finding(Rule::FindByName, &made, &made.machine).await;
        self.check_finding(Rule::FindById, &made, &made.stored()).await;
        self.check_listing(&made).await;
        let verdict = self.initialize(&made.stored()).await;
        self.report.record(Rule::Initialize, verdict);
        Some(made)
    }

    async fn initialize(&mut self, machine: &Machine) -> Verdict {
        let (driver, request, window) = (self.driver, self.request(machine), self.retry_window());
        let mut verdict = Verdict::Kept;
        for turn in ["first", "second"] {
            loop {
                let answer = self.call(INITIALIZE, driver.initialize_machine(&request)).await;
                self.note_if_foreign(machine, &answer);
                let Err(error) = answer else { break };
                if error.code == Code::Unimplemented {
                    verdict = Verdict::Unimplemented(INITIALIZE);
                    break;
                }
                if !window.pause_if_open().await {
                    let how = failed(INITIALIZE, &error);
                    return Verdict::Broken(format!("the {turn} time, {how}"));
                }
            }
        }
        let window = self.retry_window();
        while is(&self.status(machine).await, Code::Uninitialized) {
            if !window.pause_if_open().await {
                let name = name_of(machine);
                return Verdict::Broken(format!("{STATUS} keeps saying Uninitialized of {name}"));
            }
        }
        verdict
    }

    pub(crate) async fn check_repeated_creation(&mut self, made: &CreatedVm) {
        let outcome = match self.create(&made.machine).await {
            Ok(vm) if vm.provider_id == made.vm.provider_id => self.has_one_vm(made).await,
            Ok(vm) => Err(format!(
                "{CREATE} returned first {:?} and then {:?}",
                made.vm.provider_id, vm.provider_id
            )),
            Err(error) => Err(format!("the second time, {}", failed(CREATE, &error))),
        };
        self.judge(Rule::RepeatableCreate, outcome);
    }

    async fn has_one_vm(&mut self, made: &CreatedVm) -> Result<(), String> {
        let listed = self.list().await.unwrap_or_default();
        let ids = listed.iter().filter(|(_, name)| *name == made.name());
        match ids.map(|(id, _)| id.as_str()).collect::<Vec<_>>().as_slice() {
            [] | [_] => Ok(()),
            several => Err(format!("{} has the VMs {}", made.name(), several.join(" and "))),
        }
    }

    /// The credentials stay as they are, lest a driver fall back on others.
    pub(crate) async fn check_codes(&mut self, made: &CreatedVm) {
        let (driver, mut request) = (self.driver, self.request(&made.stored()));
        Arc::make_mut(&mut request.class).spec.provider_spec = "unreadable".into();
        let status = self.call(STATUS, driver.get_machine_status(&request)).await;
        let creation = self.create_once(&self.machine("b"), request.class.clone(), None).await;

        let misleads = |code: Code| {
            code.is_transient() || matches!(code, Code::NotFound | Code::ResourceExhausted)
        };
        // A driver that does not find the VM anyway has broken another rule.
        let finds = self.report.verdict(Rule::FindById) == &Verdict::Kept;
        let outcome = match (status, creation) {
            (Err(error), _) if finds && error.code == Code::NotFound => Err(failed(STATUS, &error)),
            (_, Err(error)) if misleads(error.code) => Err(failed(CREATE, &error)),
            _ => Ok(()),
        };
        let explain = |how| format!("with an unreadable providerSpec, {how}; use InvalidArgument");
        self.judge(Rule::Codes, outcome.map_err(explain));
    }
}
