//! A cloud in memory, whose driver can have one defect.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use mcm_api::k8s_openapi::api::core::v1::Secret;
use mcm_provider::{
    Code, Driver, DriverError, ListRequest, MachineRequest, Vm, VmDeleted, VmList, VolumeRequest,
    async_trait,
};

pub(crate) const STRANGER: &str = "vm-of-a-stranger";
pub(crate) const PASSWORD: &str = "open-sesame";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Defect {
    None,
    OffersNothingOptional,
    RefusesThePassword,
    NamesNoNode,
    HandsOutAStranger,
    /// Every call shares a look-up that answers any name with the stranger.
    IgnoresNames,
    IgnoresNamesAndIsUninitialized,
    /// Creation and deletion share that look-up.
    OnlyStatusMindsNames,
    /// Every call shares a look-up that answers an unknown ID with the stranger.
    FallsBackOnAStranger,
    FirstListFailsAndHandsOutAStranger,
    CreatesTwice,
    CreatesTwiceAndFindsNothingByName,
    CreatesTwiceAndHasNoStatus,
    RepeatDestroysTheVmAndNoStatusPreventsIt,
    /// A repeated creation fails, and its clean-up deletes the VM.
    RepeatDestroysTheVm,
    FailsAndNamesAnUnlistedVm,
    LeaksWhenCutShort,
    LaunchesLate,
    /// A repeated creation makes a twin, late. A deletion needs the provider ID.
    LaunchesATwinLate,
    NeverInitializes,
    UninitializedNamesNoVm,
    FindsNothingByName,
    FindsNothingById,
    StatusGarblesTheId,
    AbsentIsInternal,
    ListsNothing,
    ListsNodeNames,
    IgnoresDeletionById,
    IgnoresDeletionByName,
    IgnoresDeletionByNameAndShowsNoName,
    DeletionNeedsUid,
    DeletesByPrefix,
    /// Every call shares a look-up that ignores the provider ID.
    GoesByNameAlone,
    /// Every call shares a look-up that answers an unknown ID with the VM of the name.
    FallsBackOnTheName,
    /// The name is the cloud's key, and the last part of the provider ID.
    KeysByName,
    StatusPrefersTheName,
    /// Having deleted the VM of the ID, it deletes that of the name too.
    DeletesByIdAndName,
    DeletesNothing,
    SecondDeletionFails,
    DeletedIsInternal,
    StatusShowsDeletedVms,
    BadClassIsNotFound,
    BadClassIsUnavailable,
    BadPasswordIsNotFound,
    BadPasswordIsNotFoundByName,
    BadPasswordEmptiesTheList,
    BadPasswordEndsADeletion,
    ClaimsEveryVolume,
    Hangs,
    Blocks,
    BlocksForTwoSeconds,
    /// Like a server with one thread, it answers nothing during a creation.
    AnswersOneCallAtATime,
    Panics,
}

pub(crate) struct DefectiveCloud {
    defect: Defect,
    /// The machine's name and whether the VM is initialised, by provider ID.
    vms: Mutex<BTreeMap<String, (String, bool)>>,
    serial: AtomicUsize,
    lists: AtomicUsize,
    /// A creation that takes effect after two lists.
    launching: Mutex<Option<MachineRequest>>,
    only_thread: tokio::sync::Mutex<()>,
}

type DriverResult<T> = Result<T, DriverError>;

fn error<T>(code: Code) -> DriverResult<T> {
    Err(DriverError::new(code, "as the cloud says"))
}

fn name(request: &MachineRequest) -> &str {
    request.machine.metadata.name.as_deref().unwrap()
}

fn has_password(secret: &Secret) -> bool {
    secret.data.as_ref().unwrap()["password"].0 == PASSWORD.as_bytes()
}

impl DefectiveCloud {
    pub(crate) fn new(defect: Defect) -> Self {
        let initialized = defect != Defect::IgnoresNamesAndIsUninitialized;
        let vms = [(STRANGER.to_owned(), ("stranger".to_owned(), initialized))];
        Self {
            defect,
            vms: Mutex::new(vms.into()),
            serial: AtomicUsize::new(0),
            lists: AtomicUsize::new(0),
            launching: Mutex::default(),
            only_thread: Default::default(),
        }
    }

    pub(crate) fn provider_ids(&self) -> Vec<String> {
        self.vms.lock().unwrap().keys().cloned().collect()
    }

    pub(crate) fn is_launching(&self) -> bool {
        self.launching.lock().unwrap().is_some()
    }

    fn has(&self, defect: Defect) -> bool {
        self.defect == defect
    }

    fn fail_if(&self, defect: Defect, condition: bool, code: Code) -> DriverResult<()> {
        if self.has(defect) && condition { error(code) } else { Ok(()) }
    }

    fn launch(&self, request: &MachineRequest) -> String {
        let id = match self.defect {
            Defect::KeysByName => format!("zone/{}", name(request)),
            _ => format!("vm-{}", self.serial.fetch_add(1, Ordering::Relaxed)),
        };
        let initialized = self.has(Defect::OffersNothingOptional);
        self.vms.lock().unwrap().insert(id.clone(), (name(request).to_owned(), initialized));
        id
    }

    fn find(&self, request: &MachineRequest) -> DriverResult<(String, bool)> {
        let (by_name, own) = (request.machine.spec.provider_id.is_empty(), self.find_own(request));
        let strays = match self.defect {
            Defect::IgnoresNames
            | Defect::IgnoresNamesAndIsUninitialized
            | Defect::OnlyStatusMindsNames => by_name,
            Defect::FallsBackOnAStranger => !by_name && own.is_err(),
            _ => false,
        };
        let stranger = self.vms.lock().unwrap().get(STRANGER).map(|vm| (STRANGER.to_owned(), vm.1));
        stranger.filter(|_| strays).map_or(own, Ok)
    }

    fn find_own(&self, request: &MachineRequest) -> DriverResult<(String, bool)> {
        let wanted = request.machine.spec.provider_id.as_str();
        let by_id = self.vms.lock().unwrap().get(wanted).map(|vm| (wanted.to_owned(), vm.1));
        match (self.defect, by_id) {
            _ if wanted.is_empty() => self.find_by_name(request),
            (Defect::GoesByNameAlone | Defect::KeysByName, _)
            | (Defect::FallsBackOnTheName, None) => self.find_by_name(request),
            (_, by_id) => by_id.map_or(error(Code::NotFound), Ok),
        }
    }

    fn find_by_name(&self, request: &MachineRequest) -> DriverResult<(String, bool)> {
        let vms = self.vms.lock().unwrap();
        let found = vms.iter().find(|(_, vm)| vm.0 == name(request));
        found.map_or(error(Code::NotFound), |(id, vm)| Ok((id.clone(), vm.1)))
    }

    fn vm(&self, id: &str) -> Vm {
        Vm::new(
            id,
            if self.has(Defect::NamesNoNode) { String::new() } else { format!("node-{id}") },
        )
    }
}

#[async_trait]
impl Driver for DefectiveCloud {
    async fn create_machine(&self, request: &MachineRequest) -> DriverResult<Vm> {
        if request.class.spec.provider_spec.is_string() {
            self.fail_if(Defect::BadClassIsUnavailable, true, Code::Unavailable)?;
            return error(Code::InvalidArgument);
        }
        if self.has(Defect::AnswersOneCallAtATime) && self.serial.load(Ordering::Relaxed) < 2 {
            let _busy = self.only_thread.lock().await;
            tokio::time::sleep(Duration::from_millis(1800)).await;
        }
        let id = match (self.defect, self.find(request)) {
            (
                Defect::RepeatDestroysTheVm | Defect::RepeatDestroysTheVmAndNoStatusPreventsIt,
                Ok((id, _)),
            ) => {
                self.vms.lock().unwrap().remove(&id);
                return error(Code::Aborted);
            }
            (Defect::FailsAndNamesAnUnlistedVm, _) => {
                let failure = DriverError::new(Code::Internal, "no\u{1b}[2J address");
                return Err(failure.with_vm(self.launch(request), ""));
            }
            (Defect::RefusesThePassword, _) => {
                return Err(DriverError::new(Code::Unauthenticated, format!("not {PASSWORD}")));
            }
            (Defect::LaunchesLate, _) | (Defect::LaunchesATwinLate, Ok(_)) => {
                *self.launching.lock().unwrap() = Some(request.clone());
                std::future::pending().await
            }
            (Defect::HandsOutAStranger | Defect::FirstListFailsAndHandsOutAStranger, _) => {
                STRANGER.to_owned()
            }
            (Defect::LeaksWhenCutShort, _) if request.timeout < Duration::from_secs(1) => {
                self.launch(request);
                self.launch(request);
                std::future::pending().await
            }
            (
                Defect::CreatesTwice
                | Defect::CreatesTwiceAndHasNoStatus
                | Defect::CreatesTwiceAndFindsNothingByName,
                _,
            )
            | (_, Err(_)) => self.launch(request),
            (_, Ok((id, _))) => id,
        };
        Ok(self.vm(&id))
    }

    async fn delete_machine(&self, request: &MachineRequest) -> DriverResult<VmDeleted> {
        let (machine, found) = (&request.machine, self.find(request));
        let by_name = machine.spec.provider_id.is_empty();
        if !has_password(&request.secret) {
            self.fail_if(Defect::BadPasswordEndsADeletion, true, Code::NotFound)?;
            return error(Code::Unauthenticated);
        }
        self.fail_if(Defect::IgnoresDeletionByNameAndShowsNoName, by_name, Code::NotFound)?;
        self.fail_if(Defect::FailsAndNamesAnUnlistedVm, by_name, Code::NotFound)?;
        self.fail_if(Defect::LaunchesATwinLate, by_name, Code::NotFound)?;
        self.fail_if(Defect::DeletesNothing, found.is_ok(), Code::PermissionDenied)?;
        self.fail_if(Defect::IgnoresDeletionByName, by_name, Code::NotFound)?;
        let is_stored = !by_name && machine.metadata.uid.is_some();
        self.fail_if(Defect::IgnoresDeletionById, is_stored, Code::NotFound)?;
        self.fail_if(Defect::DeletionNeedsUid, machine.metadata.uid.is_none(), Code::Internal)?;
        self.fail_if(Defect::SecondDeletionFails, found.is_err() && !by_name, Code::Internal)?;
        let mut vms = self.vms.lock().unwrap();
        if self.has(Defect::DeletesByPrefix) {
            vms.retain(|_, vm| !vm.0.starts_with(name(request)));
        }
        vms.remove(&found?.0);
        vms.retain(|_, vm| !(self.has(Defect::DeletesByIdAndName) && vm.0 == name(request)));
        Ok(VmDeleted::default())
    }

    async fn initialize_machine(&self, request: &MachineRequest) -> DriverResult<Vm> {
        self.fail_if(Defect::OffersNothingOptional, true, Code::Unimplemented)?;
        let (id, _) = self.find(request)?;
        self.vms.lock().unwrap().get_mut(&id).unwrap().1 = !self.has(Defect::NeverInitializes);
        Ok(self.vm(&id))
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> DriverResult<Vm> {
        let by_name = request.machine.spec.provider_id.is_empty();
        let found = match self.defect {
            Defect::OnlyStatusMindsNames => self.find_own(request),
            Defect::StatusPrefersTheName => {
                self.find_by_name(request).or_else(|_| self.find(request))
            }
            _ => self.find(request),
        };
        let is_unreadable = request.class.spec.provider_spec.is_string();
        self.fail_if(Defect::OffersNothingOptional, true, Code::Unimplemented)?;
        self.fail_if(Defect::CreatesTwiceAndHasNoStatus, true, Code::Unimplemented)?;
        self.fail_if(Defect::RepeatDestroysTheVmAndNoStatusPreventsIt, true, Code::Unimplemented)?;
        if !has_password(&request.secret) {
            self.fail_if(Defect::BadPasswordIsNotFound, true, Code::NotFound)?;
            self.fail_if(Defect::BadPasswordIsNotFoundByName, by_name, Code::NotFound)?;
            return error(Code::Unauthenticated);
        }
        if !by_name && self.has(Defect::StatusShowsDeletedVms) {
            return Ok(self.vm(&found.map_or(request.machine.spec.provider_id.clone(), |it| it.0)));
        }
        self.fail_if(Defect::CreatesTwiceAndFindsNothingByName, by_name, Code::NotFound)?;
        self.fail_if(Defect::IgnoresDeletionByNameAndShowsNoName, by_name, Code::NotFound)?;
        self.fail_if(Defect::BadClassIsNotFound, is_unreadable, Code::NotFound)?;
        self.fail_if(Defect::FindsNothingByName, by_name, Code::NotFound)?;
        self.fail_if(Defect::FindsNothingById, !by_name, Code::NotFound)?;
        self.fail_if(Defect::AbsentIsInternal, by_name && found.is_err(), Code::Internal)?;
        self.fail_if(Defect::DeletedIsInternal, !by_name && found.is_err(), Code::Internal)?;
        let (id, initialized) = found?;
        self.fail_if(Defect::UninitializedNamesNoVm, by_name && !initialized, Code::Uninitialized)?;
        let vm = self.vm(if !by_name && self.has(Defect::StatusGarblesTheId) { "0" } else { &id });
        if initialized {
            return Ok(vm);
        }
        Err(DriverError::new(Code::Uninitialized, "not yet").with_vm(vm.provider_id, vm.node_name))
    }

    async fn list_machines(&self, request: &ListRequest) -> DriverResult<VmList> {
        self.fail_if(Defect::IgnoresDeletionByNameAndShowsNoName, true, Code::Unimplemented)?;
        self.fail_if(Defect::FailsAndNamesAnUnlistedVm, true, Code::Unimplemented)?;
        match (self.defect, has_password(&request.secret)) {
            (Defect::ListsNothing, _) | (Defect::BadPasswordEmptiesTheList, false) => {
                return Ok(VmList::new());
            }
            (_, false) => return error(Code::Unauthenticated),
            (_, true) => {}
        }
        self.fail_if(Defect::OffersNothingOptional, true, Code::Unimplemented)?;
        let is_first = self.lists.fetch_add(1, Ordering::Relaxed) == 0;
        self.fail_if(Defect::FirstListFailsAndHandsOutAStranger, is_first, Code::Internal)?;
        let is_due = self.is_launching() && self.serial.fetch_add(1, Ordering::Relaxed) > 0;
        let late = self.launching.lock().unwrap().take_if(|_| is_due);
        let entry = |(id, vm): (&String, &(String, bool))| match self.defect {
            Defect::ListsNodeNames => (id.clone(), self.vm(id).node_name),
            _ => (id.clone(), vm.0.clone()),
        };
        let listed = self.vms.lock().unwrap().iter().map(entry).collect();
        if let Some(request) = late {
            self.launch(&request);
        }
        Ok(listed)
    }

    async fn get_volume_ids(&self, request: &VolumeRequest) -> DriverResult<Vec<String>> {
        match self.defect {
            Defect::OffersNothingOptional => return error(Code::Unimplemented),
            Defect::ClaimsEveryVolume => return Ok(vec![String::new(); request.specs.len()]),
            Defect::Hangs => std::future::pending().await,
            Defect::Blocks => std::thread::sleep(request.timeout),
            Defect::BlocksForTwoSeconds => std::thread::sleep(Duration::from_secs(2)),
            Defect::AnswersOneCallAtATime => drop(self.only_thread.lock().await),
            Defect::Panics => panic!("out of order"),
            _ => {}
        }
        Ok(Vec::new())
    }
}
