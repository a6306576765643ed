//! The rules of creation and initialisation.

use std::sync::Arc;

use mcm_api::Machine;
use mcm_provider::{Code, Vm};

use crate::calls::{CREATE, INITIALIZE, STATUS, failed, is};
use crate::run::{CheckRun, CreatedVm, name_of};
use crate::{Rule, Verdict};

impl CheckRun<'_> {
    /// `None` if the driver gave no VM that the check could go on with.
    pub(crate) async fn bring_up(&mut self, machine: Machine) -> Option<CreatedVm> {
        self.progress(&format!("Creating {}", name_of(&machine)));
        match self.create(&machine, Code::is_transient).await {
            Ok(vm) => self.examine(CreatedVm { machine, vm }).await,
            Err(error) => {
                self.judge(Rule::Create, Err(failed(CREATE, &error)));
                None
            }
        }
    }

    pub(crate) async fn bring_up_interrupted(&mut self, machine: Machine) -> Option<CreatedVm> {
        let (rule, deadline) = (Rule::InterruptedCreate, self.options.interrupt_after);
        self.progress(&format!("Creating {}, and cutting that short", name_of(&machine)));
        if let Err(error) = self.create_once(&machine, self.class.clone(), Some(deadline)).await {
            if !error.code.is_transient() && error.code != Code::Canceled {
                let deadline = humantime::format_duration(deadline);
                let seen = format!("given {deadline}, {}", failed(CREATE, &error));
                self.warn(rule, seen, "the next attempt comes after minutes, not seconds");
            }
            self.retry_window().pause_if_open().await;
        }
        let vm = match self.find_by_name(&machine).await {
            Some(vm) => Ok(vm),
            // The first creation may still be under way, and make this one fail with any code.
            None => self.create(&machine, |_| true).await,
        };
        let made = match vm {
            Ok(vm) => self.examine(CreatedVm { machine, vm }).await?,
            Err(error) => {
                self.judge(rule, Err(format!("the second time, {}", failed(CREATE, &error))));
                return None;
            }
        };
        let Err(seen) = self.has_one_vm(&made).await else {
            self.judge(rule, Ok(()));
            return Some(made);
        };
        self.warn(rule, seen, "a spare VM runs until the orphan sweep deletes or reports it");
        // The later steps need a machine with one VM.
        self.bring_up(self.machine("aaaaaa")).await
    }

    async fn examine(&mut self, made: CreatedVm) -> Option<CreatedVm> {
        let Vm { provider_id: id, node_name, .. } = &made.vm;
        if id.is_empty() {
            self.judge(Rule::Create, Err(format!("{CREATE} returned no provider ID")));
            return None;
        }
        if node_name.is_empty() && self.options.needs_node_names {
            let lost = "a machine joins only once its Node has the VM's provider ID";
            self.warn(Rule::Create, format!("{CREATE} returned no node name"), lost);
        }
        self.judge(Rule::Create, Ok(()));

        if self.is_anothers(id, made.name()) {
            let how = format!("{} was given {id}, the VM of another machine", made.name());
            self.judge(Rule::SeparateVms, Err(how));
            return None;
        }
        self.judge(Rule::SeparateVms, Ok(()));
        self.claim(made.name(), id);

        self.progress(&format!("Looking {} up", made.name()));
        // A look-up that has a warning would use up the patience again for each VM.
        if !self.has_warning(Rule::FindByName) {
            self.check_finding(Rule::FindByName, &made, &made.machine).await;
        }
        self.check_finding(Rule::FindById, &made, &made.stored()).await;
        if !self.has_warning(Rule::List) {
            self.check_listing(&made).await;
        }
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
        self.progress(&format!("Creating {} again", made.name()));
        let (id, window) = (&made.vm.provider_id, self.retry_window());
        let outcome = loop {
            break match self.create_once(&made.machine, self.class.clone(), None).await {
                Ok(vm) if vm.provider_id == *id => self.has_one_vm(made).await,
                Ok(vm) => {
                    Err(format!("{CREATE} returned first {id:?} and then {:?}", vm.provider_id))
                }
                Err(error) if error.code.is_transient() && window.pause_if_open().await => continue,
                Err(error) => Err(format!("the second time, {}", failed(CREATE, &error))),
            };
        };
        let Err(seen) = outcome else { return self.judge(Rule::RepeatableCreate, Ok(())) };
        match (self.is_lost(made).await, self.keeps(Rule::FindByName)) {
            (true, true) => {
                let lost = "after a lost reply, a VM that the status misses is destroyed";
                self.warn(Rule::RepeatableCreate, format!("{seen}, and {id} has gone"), lost);
            }
            (true, false) => {
                let how = format!("{seen}, and {id} has gone; every lost reply would destroy a VM");
                self.judge(Rule::RepeatableCreate, Err(how));
            }
            (false, true) => {
                let lost =
                    "after a lost reply, a VM that the status does not show yet is not taken up";
                self.warn(Rule::RepeatableCreate, seen, lost);
            }
            (false, false) => {
                let lost =
                    "every lost reply can make a second VM, until the orphan sweep deletes it";
                self.warn(Rule::RepeatableCreate, seen, lost);
            }
        }
    }

    /// After a lost reply the controller asks for the status and then creates again. If neither
    /// gives it the VM, the orphan sweep must be able to delete the twin.
    pub(crate) fn check_that_a_lost_reply_is_survived(&mut self) {
        let collects_twins = [Rule::List, Rule::FindById, Rule::IdBeforeName, Rule::DeleteOrphan]
            .map(|it| self.keeps(it));
        if let Verdict::Warning { seen, .. } = self.report.verdict(Rule::RepeatableCreate)
            && !self.keeps(Rule::FindByName)
            && collects_twins.contains(&false)
        {
            let how = format!(
                "{seen}. Nor does {STATUS} find a VM by name, and a second VM would not be collected"
            );
            self.judge(Rule::RepeatableCreate, Err(how));
        }
    }

    async fn has_one_vm(&mut self, made: &CreatedVm) -> Result<(), String> {
        let listed = self.list().await.unwrap_or_default();
        let ids = listed.iter().filter(|(_, name)| *name == made.name());
        match ids.map(|(id, _)| id.as_str()).collect::<Vec<_>>().as_slice() {
            [] | [_] => Ok(()),
            several => Err(format!("{} has the VMs {}", made.name(), several.join(" and "))),
        }
    }

    pub(crate) async fn check_codes(&mut self, made: &CreatedVm) {
        self.progress("Asking with an unreadable class");
        let (driver, mut request) = (self.driver, self.request(&made.stored()));
        Arc::make_mut(&mut request.class).spec.provider_spec = "unreadable".into();
        let status = self.call(STATUS, driver.get_machine_status(&request)).await;
        let creation = self.create_once(&self.machine("b"), request.class.clone(), None).await;

        let misleads = |code: Code| {
            code.is_transient() || matches!(code, Code::NotFound | Code::ResourceExhausted)
        };
        let explain = |call, error| {
            format!("with an unreadable providerSpec, {}; use InvalidArgument", failed(call, error))
        };
        match (&status, &creation) {
            // A driver that does not find the VM anyway has broken another rule.
            (Err(error), _) if self.finds_by_id() && error.code == Code::NotFound => {
                self.judge(Rule::Codes, Err(explain(STATUS, error)));
            }
            (_, Err(error)) if misleads(error.code) => {
                let lost = "a mistake in a class looks like trouble in the cloud";
                self.warn(Rule::Codes, explain(CREATE, error), lost);
            }
            _ => self.judge(Rule::Codes, Ok(())),
        }
    }
}
