//! One run of the check: its state, and the order of its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use mcm_api::k8s_openapi::api::core::v1::Secret;
use mcm_api::k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcm_api::k8s_openapi::jiff::Timestamp;
use mcm_api::{Machine, MachineClass};
use mcm_provider::api::keys::label;
use mcm_provider::{Driver, Vm};
use tokio::time::Instant;

use crate::{Check, Report, Rule, Verdict};

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct CheckRun<'a> {
    pub options: Check,
    pub driver: &'a dyn Driver,
    pub class: Arc<MachineClass>,
    pub secret: Arc<Secret>,
    pub report: Report,
    /// The provider IDs that were listed before anything was made. None is ever deleted.
    pub foreign_vms: BTreeSet<String>,
    /// By name, each machine that the driver has answered for with a VM that cannot be its own,
    /// and that VM's provider ID. A deletion might share the faulty look-up.
    pub mistaken: BTreeMap<String, String>,
    /// By name, each machine for which a creation was begun.
    pub attempts: BTreeMap<String, CreationAttempt>,
    /// Whether the status and the list, in that order, go on showing a VM that has been deleted.
    pub shows_deleted_vms: [bool; 2],
    /// Whether `GetVolumeIDs` is quick enough to show that the driver answers during other calls.
    pub can_probe: bool,
    pub has_stalled: bool,
    prefix: String,
    begun: Instant,
}

pub(crate) struct CreationAttempt {
    pub machine: Machine,
    pub provider_ids: BTreeSet<String>,
    /// The last creation has no clear answer, so a VM may yet show up.
    pub in_doubt: bool,
    /// How many VMs were known when the last creation began.
    pub earlier_vms: usize,
}

impl CreationAttempt {
    pub(crate) fn may_yet_make_a_vm(&self) -> bool {
        self.in_doubt && self.provider_ids.len() <= self.earlier_vms
    }
}

/// A VM that the check has made, and its machine as it was before.
pub(crate) struct CreatedVm {
    pub machine: Machine,
    pub vm: Vm,
}

impl CreatedVm {
    pub(crate) fn name(&self) -> &str {
        name_of(&self.machine)
    }

    /// The machine once the controller has stored what the creation returned.
    pub(crate) fn stored(&self) -> Machine {
        let mut machine = self.machine.clone();
        machine.spec.provider_id.clone_from(&self.vm.provider_id);
        let labels = machine.metadata.labels.get_or_insert_default();
        labels.insert(label::NODE.to_owned(), self.vm.node_name.clone());
        machine
    }

    /// What the controller passes for a VM that no Machine accounts for.
    pub(crate) fn orphan(&self) -> Machine {
        let mut machine = Machine::default();
        machine.metadata.name.clone_from(&self.machine.metadata.name);
        machine.metadata.namespace.clone_from(&self.machine.metadata.namespace);
        machine.spec.provider_id.clone_from(&self.vm.provider_id);
        machine
    }
}

pub(crate) fn name_of(machine: &Machine) -> &str {
    machine.metadata.name.as_deref().unwrap_or_default()
}

/// Paces the repetitions of something that may take the cloud a while.
pub(crate) struct RetryWindow {
    begun: Instant,
    limit: Duration,
}

impl RetryWindow {
    /// Pauses, unless the time is up.
    pub(crate) async fn pause_if_open(&self) -> bool {
        let is_open = self.begun.elapsed() < self.limit;
        if is_open {
            tokio::time::sleep((self.limit / 20).min(LONGEST_PAUSE)).await;
        }
        is_open
    }
}

impl<'a> CheckRun<'a> {
    pub(crate) fn new(
        options: Check,
        driver: &'a dyn Driver,
        class: MachineClass,
        secret: Secret,
    ) -> Self {
        Self {
            options,
            driver,
            class: class.into(),
            secret: secret.into(),
            report: Report::default(),
            foreign_vms: BTreeSet::new(),
            mistaken: BTreeMap::new(),
            attempts: BTreeMap::new(),
            shows_deleted_vms: [false; 2],
            can_probe: false,
            has_stalled: false,
            begun: Instant::now(),
            prefix: format!("conformance-{:012x}", rand::random::<u64>() >> 16),
        }
    }

    pub(crate) async fn check_rules(&mut self) {
        self.progress("Listing the VMs that exist already");
        if let Err(how) = self.note_foreign_vms().await {
            return self.judge(Rule::List, Err(how));
        }
        self.check_foreign_volumes().await;
        // Each name begins with the one before, which catches a driver that matches by prefix.
        let [absent, first, spare, second, third] =
            ["a", "aa", "aaa", "aaaa", "aaaaa"].map(|it| self.machine(it));
        self.check_absence(&absent).await;
        if !self.trusts_names() {
            return;
        }

        let Some(mut first) = self.bring_up(first).await else { return };
        self.check_repeated_creation(&first).await;
        if !self.keeps(Rule::RepeatableCreate) {
            // The first machine may now have two VMs, or none.
            let Some(spare) = self.bring_up(spare).await else { return };
            first = spare;
        }
        let Some(second) = self.bring_up(second).await else { return };
        let Some(third) = self.bring_up_interrupted(third).await else { return };
        self.check_absence(&absent).await;
        if self.trusts_names() {
            self.check_codes(&first).await;
        }
        if !self.trusts_names() {
            return;
        }

        self.check_deletion_of_nothing(&absent).await;
        self.check_deletion(Rule::DeleteByName, &first, &first.machine).await;
        self.check_survival(&[&second, &third]).await;
        self.check_credentials_and_delete(&second).await;
        self.check_survival(&[&third]).await;
        if let Some(last) = self.check_id_before_name(third, &second).await {
            self.check_deletion(Rule::DeleteOrphan, &last, &last.orphan()).await;
        }
    }

    pub(crate) fn machine(&self, suffix: &str) -> Machine {
        let mut machine = Machine::default();
        let namespace = self.class.metadata.namespace.clone();
        machine.metadata.name = Some(format!("{}-{suffix}", self.prefix));
        machine.metadata.namespace = namespace.or_else(|| Some("default".to_owned()));
        machine.metadata.uid = Some(random_uid());
        machine.metadata.creation_timestamp = Some(Time(Timestamp::now()));
        machine.spec.class.kind = "MachineClass".to_owned();
        machine.spec.class.name = self.class.metadata.name.clone().unwrap_or_default();
        machine
    }

    /// Whether a deletion by name can be expected to hit no other machine's VM.
    pub(crate) fn trusts_names(&self) -> bool {
        self.mistaken.is_empty()
    }

    pub(crate) fn retry_window(&self) -> RetryWindow {
        RetryWindow { begun: Instant::now(), limit: self.options.patience }
    }

    pub(crate) fn progress(&self, step: &str) {
        (self.options.on_progress)(&format!("{:>4} s  {step}", self.begun.elapsed().as_secs()));
    }

    pub(crate) fn keeps(&self, rule: Rule) -> bool {
        self.report.verdict(rule) == &Verdict::Kept
    }

    pub(crate) fn has_warning(&self, rule: Rule) -> bool {
        matches!(self.report.verdict(rule), Verdict::Warning { .. })
    }

    /// Whether the status has been shown to tell that the VM of a provider ID exists.
    pub(crate) fn finds_by_id(&self) -> bool {
        self.keeps(Rule::FindById) || self.has_warning(Rule::FindById)
    }

    /// Whether `id` is known as the VM of a machine other than `machine`.
    pub(crate) fn is_anothers(&self, id: &str, machine: &str) -> bool {
        let mut others = self.attempts.iter().filter(|(name, _)| *name != machine);
        self.foreign_vms.contains(id) || others.any(|(_, it)| it.provider_ids.contains(id))
    }

    pub(crate) fn warn(&mut self, rule: Rule, seen: String, lost: &'static str) {
        self.report.record(rule, Verdict::Warning { seen, lost });
    }

    pub(crate) fn judge(&mut self, rule: Rule, outcome: Result<(), String>) {
        self.report.record(rule, outcome.map_or_else(Verdict::Broken, |()| Verdict::Kept));
    }
}

fn random_uid() -> String {
    let (a, b, c, d, e): (u32, u16, u16, u16, u64) = rand::random();
    format!("{a:08x}-{b:04x}-4{:03x}-8{:03x}-{:012x}", c >> 4, d >> 4, e >> 16)
}
