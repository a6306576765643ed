//! Collects what a graceful drain waits for in one reconcile, and words it for the status.

use jiff::{SignedDuration, Timestamp};

use super::budget::MatchingBudget;
use super::{Blocker, Progress};
use crate::domain::drain_rules::DrainRule;
use crate::domain::workload;
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::{after, seconds, stamp};
use crate::object::{Meta, Pod};

/// A drain that only waits reports that after this long, so a routine one writes no status.
const QUIET_PERIOD: SignedDuration = seconds(10);
const NAMED_PODS: usize = 5;

#[derive(Default)]
pub(super) struct WaitReasons {
    pub(super) failure: Option<Blocker>,
    blocked: Vec<String>,
    /// A refusal that will end without anyone's help.
    pub(super) temporary: Option<String>,
    pub(super) awaited: Vec<String>,
    pub(super) awaits_completion: bool,
    /// The pods whose wave has not begun.
    pub(super) later: Vec<String>,
    /// Some pod has not been asked to leave, and will be in the last call at the latest.
    pub(super) awaits_last_call: bool,
}

impl WaitReasons {
    pub(super) fn refused(&mut self, pod: &Pod, budget: Option<&MatchingBudget>) {
        let name = workload::full_name(pod);
        let Some(budget) = budget else {
            return self.blocked.push(format!("pod {name} by a disruption budget"));
        };
        self.blocked.push(format!("pod {name} by disruption budget {}", budget.name));
        if budget.misconfigured {
            self.failure.get_or_insert(Blocker::failed(&format!(
                "error while evicting pod {:?}: pod disruption budget {} is misconfigured and \
                 requires zero voluntary evictions",
                pod.name(),
                budget.name
            )));
        }
    }

    pub(super) fn must_complete(&mut self, pod: &Pod) {
        let rule = match DrainRule::of(pod) == DrainRule::Invalid {
            true => "its invalid drain rule, which is read as wait-completed",
            false => "its rule wait-completed",
        };
        self.blocked.push(format!("pod {} by {rule}", workload::full_name(pod)));
        self.awaits_completion = true;
    }

    /// The API server evicts no pod that several budgets select, until a person changes them.
    pub(super) fn selected_twice(&mut self, pod: &Pod, budgets: &[MatchingBudget]) {
        let name = workload::full_name(pod);
        let names: Vec<_> = budgets.iter().map(|budget| budget.name.clone()).collect();
        // The names may be unknown, because the watch of the budgets may lag or be forbidden.
        let names = if names.len() > 1 { format!(" ({})", listing(&names)) } else { String::new() };
        self.blocked.push(format!("pod {name} by several disruption budgets{names}"));
        self.failure.get_or_insert(Blocker::failed(&format!(
            "pod {name} cannot be evicted while more than one disruption budget selects it{names}"
        )));
    }

    pub(super) fn report(self, ctx: &mut ReconcileContext<'_>, first_try: Timestamp) -> Progress {
        let forced_at = stamp(after(first_try, ctx.limits.drain)).0;
        ctx.is_due(forced_at);
        let later = match self.later.is_empty() {
            true => String::new(),
            false => format!(". Later waves wait for that: {}", listing(&self.later)),
        };
        let blocked = (!self.blocked.is_empty()).then(|| {
            let pods = listing(&self.blocked);
            format!("The drain is blocked until {forced_at} at the latest: {pods}{later}")
        });
        if let Some(blocked) = &blocked {
            ctx.warn("DrainBlocked", blocked);
        }
        match (self.failure, blocked.or(self.temporary)) {
            (Some(failure), _) => Progress::Blocked(failure),
            (None, Some(blocked)) => Progress::Blocked(Blocker::waiting(blocked)),
            (None, None) if !self.awaited.is_empty() && ctx.has_lasted(first_try, QUIET_PERIOD) => {
                // Name only the first, so that a Node with many pods causes few status writes.
                let first = self.awaited.into_iter().next().unwrap_or_default();
                Progress::Blocked(Blocker::waiting(format!("The drain waits for {first}{later}")))
            }
            (None, None) => Progress::Working,
        }
    }
}

fn listing(items: &[String]) -> String {
    let named = items.iter().take(NAMED_PODS).map(String::as_str).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(NAMED_PODS) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
