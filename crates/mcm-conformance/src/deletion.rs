//! The rules of deletion.

use mcm_api::Machine;
use mcm_provider::Code;

use crate::calls::{DELETE, LIST, STATUS, failed, is};
use crate::lookup::found;
use crate::run::{CheckRun, CreatedVm};
use crate::{Rule, Verdict};

/// What one of the two calls that can see a VM says about it.
#[derive(Debug, PartialEq)]
pub(crate) enum Presence {
    Gone,
    /// Or not known to be gone. The text says what was seen.
    There(String),
    /// The call is not offered, or has been seen to be no witness of a deletion.
    Unknown,
}

impl CheckRun<'_> {
    async fn look(&mut self, made: &CreatedVm) -> [Presence; 2] {
        let id = &made.vm.provider_id;
        let by_status = match found(self.status(&made.stored()).await) {
            Ok(_) => Presence::There(format!("{STATUS} still finds {id}")),
            Err(error) if error.code == Code::NotFound => Presence::Gone,
            Err(error) if error.code == Code::Unimplemented => Presence::Unknown,
            Err(error) => Presence::There(failed(STATUS, &error)),
        };
        let by_list = match self.list().await {
            Ok(listed) if listed.contains_key(id) => {
                Presence::There(format!("{LIST} still has {id}"))
            }
            Ok(_) if self.has_warning(Rule::List) => Presence::Unknown,
            Ok(_) => Presence::Gone,
            Err(error) if error.code == Code::Unimplemented => Presence::Unknown,
            Err(error) => Presence::There(failed(LIST, &error)),
        };
        let mut presences = [by_status, by_list];
        for (presence, shows_deleted_vms) in presences.iter_mut().zip(self.shows_deleted_vms) {
            if shows_deleted_vms && *presence != Presence::Gone {
                *presence = Presence::Unknown;
            }
        }
        presences
    }

    /// Looks until neither call sees the VM, or the time is up.
    pub(crate) async fn wait_until_gone(&mut self, made: &CreatedVm) -> [Presence; 2] {
        let window = self.retry_window();
        loop {
            let presences = self.look(made).await;
            if still_seen(&presences).is_none() || !window.pause_if_open().await {
                return presences;
            }
        }
    }

    pub(crate) async fn check_deletion_of_nothing(&mut self, absent: &Machine) {
        let outcome = self.delete(absent).await;
        let explain = |how| format!("for a machine that never had a VM, {how}");
        self.judge(Rule::RepeatableDelete, outcome.map_err(explain));
    }

    pub(crate) async fn check_deletion(&mut self, rule: Rule, made: &CreatedVm, machine: &Machine) {
        self.progress(&format!("Deleting {}", made.name()));
        if let Err(how) = self.delete(machine).await {
            return self.deletion_failed(rule, how);
        }
        let presences = self.wait_until_gone(made).await;
        let seen =
            still_seen(&presences).map(|seen| format!("{DELETE} reported no failure, but {seen}"));
        match (seen, presences.contains(&Presence::Gone)) {
            (Some(how), false) => return self.deletion_failed(rule, how),
            (None, false) => {
                self.report.record(Rule::DeletedIsGone, Verdict::Unimplemented(STATUS))
            }
            (None, true) => self.judge(Rule::DeletedIsGone, Ok(())),
            // One call has lost sight of the VM, so the other is at fault, not the deletion.
            (Some(seen), true) if self.trusts_names() => {
                if self.finds_by_id() && self.keeps(Rule::List) {
                    self.shows_deleted_vms = presences.map(|it| it != Presence::Gone);
                }
                let lost = "a machine whose VM has vanished is replaced only at its health timeout";
                self.warn(Rule::DeletedIsGone, seen, lost);
            }
            (Some(how), true) => self.judge(Rule::DeletedIsGone, Err(how)),
        }
        self.judge(rule, Ok(()));
        if self.may_delete(machine).is_err() {
            return;
        }
        let outcome = self.delete(machine).await.map_err(|how| format!("the second time, {how}"));
        self.judge(Rule::RepeatableDelete, outcome);
    }

    fn deletion_failed(&mut self, rule: Rule, seen: String) {
        let can_learn_id = self.keeps(Rule::FindByName) || self.keeps(Rule::List);
        match rule {
            // The controller looks for the provider ID before it deletes.
            Rule::DeleteByName if can_learn_id => {
                self.warn(rule, seen, "a VM that the cloud does not show yet outlives its Machine");
            }
            Rule::DeleteOrphan => self.warn(rule, seen, "orphaned VMs are not collected"),
            _ => self.judge(rule, Err(seen)),
        }
    }

    pub(crate) async fn check_survival(&mut self, others: &[&CreatedVm]) {
        if !self.can_see_vms(Rule::DeleteNoOther) {
            return;
        }
        for made in others {
            let (id, is_lost) = (&made.vm.provider_id, self.is_lost(made).await);
            let how = format!("{id} of {} went with a machine of a shorter name", made.name());
            self.judge(Rule::DeleteNoOther, if is_lost { Err(how) } else { Ok(()) });
        }
    }

    /// Whether the status or the list has been shown to work. If the driver offers no status and
    /// this is false, `rule` is recorded as optional.
    pub(crate) fn can_see_vms(&mut self, rule: Rule) -> bool {
        if self.finds_by_id() || self.keeps(Rule::List) {
            return true;
        }
        if let unimplemented @ Verdict::Unimplemented(_) = self.report.verdict(Rule::FindById) {
            self.report.record(rule, unimplemented.clone());
        }
        false
    }

    /// Either call may go on showing a deleted VM, so the word of one is enough.
    pub(crate) async fn is_lost(&mut self, made: &CreatedVm) -> bool {
        let id = &made.vm.provider_id;
        (self.finds_by_id() && is(&self.status(&made.stored()).await, Code::NotFound))
            || (self.keeps(Rule::List) && self.list().await.is_ok_and(|it| !it.contains_key(id)))
    }
}

pub(crate) fn still_seen(presences: &[Presence]) -> Option<&str> {
    presences.iter().find_map(|presence| match presence {
        Presence::There(seen) => Some(seen.as_str()),
        Presence::Gone | Presence::Unknown => None,
    })
}
