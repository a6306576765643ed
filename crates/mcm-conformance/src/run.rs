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
    prefix: String,
}

pub(crate) struct CreationAttempt {
    pub machine: Machine,
    pub provider_ids: BTreeSet<String>,
    /// The last creation has no clear answer, so a VM may yet show up.
    pub in_doubt: bool,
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
            prefix: format!("conformance-{:012x}", rand::random::<u64>() >> 16),
        }
    }

    pub(crate) async fn check_rules(&mut self) {
        if let Err(how) = self.note_foreign_vms().await {
            return self.judge(Rule::List, Err(how));
        }
        self.check_foreign_volumes().await;
        // Each name begins with the one before, which catches a driver that matches by prefix.
        let [absent, first, second, third] = ["a", "aa", "aaa", "aaaa"].map(|it| self.machine(it));
        self.check_absence(&absent).await;
        if !self.trusts_names() {
            return;
        }

        let Some(first) = self.bring_up(first).await else { return };
        self.check_repeated_creation(&first).await;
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
        self.check_deletion(Rule::DeleteById, &second, &second.stored()).await;
        self.check_survival(&[&third]).await;
        if self.check_id_before_name(&third, &second).await {
            self.check_deletion(Rule::DeleteOrphan, &third, &third.orphan()).await;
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

    pub(crate) fn judge(&mut self, rule: Rule, outcome: Result<(), String>) {
        self.report.record(rule, outcome.map_or_else(Verdict::Broken, |()| Verdict::Kept));
    }
}

fn random_uid() -> String {
    let (a, b, c, d, e): (u32, u16, u16, u16, u64) = rand::random();
    format!("{a:08x}-{b:04x}-4{:03x}-8{:03x}-{:012x}", c >> 4, d >> 4, e >> 16)
}
