//! Annotates failed machines for preservation, up to the set's `autoPreserveFailedMachineMax`, and
//! withdraws the annotation from those over it. The rules are in `domain::preservation::automatic`.

use mcm_api::Machine;
use mcm_api::keys::annotation::{AUTO_PRESERVATION_WITHDRAWN, PRESERVE};

use super::SetContext;
use crate::domain::preservation::{PreserveMode, automatic};
use crate::domain::readiness::{is_failed, is_live};
use crate::object::{Kind, Meta};
use crate::plan::{Event, Plan, Step, Verb};
use crate::set_controller::policy;
use crate::set_controller::preservation_slots::{cap, chosen};

pub(super) fn sync(ctx: SetContext<'_>, plan: &mut Plan) {
    let SetContext { set, selector, unusual: machines, view, .. } = ctx;
    let cap = cap(set, view.store);
    let chosen = chosen(set, machines, view);
    if let Some((first, error)) = chosen.first().zip(view.failure(Verb::Patch, Kind::Machine)) {
        let message = format!(
            "Failed machines stay until {} can be annotated for preservation: {error}",
            first.name()
        );
        plan.report(Event::warning(set, "FailedAutoPreserve", message));
    }
    for machine in chosen {
        let message = format!("Preserved automatically: autoPreserveFailedMachineMax is {cap}");
        let step =
            Step::edit(machine, |m| m.set_annotation(PRESERVE, PreserveMode::Automatic.as_str()));
        plan.push(step.map(|step| step.then(Event::normal(machine, "AutoPreserved", message))));
    }

    let surplus = automatic::over_cap(cap, machines, view.now);
    if !surplus.is_empty()
        && view
            .catch_up(selector.scope(Kind::Machine), surplus.first().copied(), plan)
            .is_continue()
        && policy::refresh(set, view, plan).is_continue()
    {
        plan.push(surplus.into_iter().filter_map(|machine| withdraw(machine, cap)));
    }

    let recovered = machines.iter().filter(|machine| {
        machine.annotation(AUTO_PRESERVATION_WITHDRAWN).is_some()
            && is_live(machine)
            && !is_failed(machine)
    });
    let clear = |machine: &mut Machine| machine.remove_annotation(AUTO_PRESERVATION_WITHDRAWN);
    plan.push(recovered.filter_map(|machine| Step::edit(*machine, clear)));
}

fn withdraw(machine: &Machine, cap: usize) -> Option<Step> {
    let step = Step::edit(machine, |machine| {
        machine.remove_annotation(PRESERVE);
        machine.set_annotation(AUTO_PRESERVATION_WITHDRAWN, "true");
    })?;
    let message = format!("No longer preserved: autoPreserveFailedMachineMax is {cap}");
    Some(step.then(Event::normal(machine, "AutoPreservationWithdrawn", message)))
}
