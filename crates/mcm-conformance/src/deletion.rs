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
    Unimplemented,
}

impl CheckRun<'_> {
    async fn look(&mut self, made: &CreatedVm) -> [Presence; 2] {
        let id = &made.vm.provider_id;
        let by_status = match found(self.status(&made.stored()).await) {
            Ok(_) => Presence::There(format!("{STATUS} still finds {id}")),
            Err(error) if error.code == Code::NotFound => Presence::Gone,
            Err(error) if error.code == Code::Unimplemented => Presence::Unimplemented,
            Err(error) => Presence::There(failed(STATUS, &error)),
        };
        let by_list = match self.list().await {
            Ok(listed) if listed.contains_key(id) => {
                Presence::There(format!("{LIST} still has {id}"))
            }
            Ok(_) => Presence::Gone,
            Err(error) if error.code == Code::Unimplemented => Presence::Unimplemented,
            Err(error) => Presence::There(failed(LIST, &error)),
        };
        [by_status, by_list]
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
        if let Err(how) = self.delete(machine).await {
            return self.judge(rule, Err(how));
        }
        let presences = self.wait_until_gone(made).await;
        let seen =
            still_seen(&presences).map(|seen| format!("{DELETE} reported no failure, but {seen}"));
        match seen {
            Some(how) if !presences.contains(&Presence::Gone) => return self.judge(rule, Err(how)),
            None if !presences.contains(&Presence::Gone) => {
                self.report.record(Rule::DeletedIsGone, Verdict::Unimplemented(STATUS));
            }
            // One call has lost sight of the VM, so the other is at fault, not the deletion.
            seen => self.judge(Rule::DeletedIsGone, seen.map_or(Ok(()), Err)),
        }
        self.judge(rule, Ok(()));
        if self.may_delete(machine).is_err() {
            return;
        }
        let outcome = self.delete(machine).await.map_err(|how| format!("the second time, {how}"));
        self.judge(Rule::RepeatableDelete, outcome);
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
        let works = |rule| self.report.verdict(rule) == &Verdict::Kept;
        if works(Rule::FindById) || works(Rule::List) {
            return true;
        }
        if let unimplemented @ Verdict::Unimplemented(_) = self.report.verdict(Rule::FindById) {
            self.report.record(rule, unimplemented.clone());
        }
        false
    }

    pub(crate) async fn is_lost(&mut self, made: &CreatedVm) -> bool {
        if self.report.verdict(Rule::FindById) == &Verdict::Kept {
            is(&self.status(&made.stored()).await, Code::NotFound)
        } else {
            self.list().await.is_ok_and(|listed| !listed.contains_key(&made.vm.provider_id))
        }
    }
}

pub(crate) fn still_seen(presences: &[Presence]) -> Option<&str> {
    presences.iter().find_map(|presence| match presence {
        Presence::There(seen) => Some(seen.as_str()),
        Presence::Gone | Presence::Unimplemented => None,
    })
}
