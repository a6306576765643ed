//! Probes both API servers, and freezes the controller while one is down. Every Node would look
//! unhealthy then.

use jiff::{SignedDuration, Timestamp};

use crate::engine::View;
use crate::machine_controller::MachineSettings;
use crate::object::time::after;
use crate::object::{Kind, ObjectRef};
use crate::plan::{Cause, Completion, Plan, Step};

/// No object can have this name, so a probe is answered with "not found".
const NO_SUCH_NAME: &str = "dummy_name";
const MIN_INTERVAL: SignedDuration = SignedDuration::from_millis(100);

#[derive(Default)]
pub(crate) struct ApiProbe {
    control: ServerProbe,
    target: ServerProbe,
    frozen: bool,
}

#[derive(Default)]
struct ServerProbe {
    next_probe: Option<Timestamp>,
    down_since: Option<Timestamp>,
}

impl ApiProbe {
    pub(crate) fn is_frozen(&self) -> bool {
        self.frozen
    }

    pub(crate) fn plan(&self, view: View<'_>, settings: &MachineSettings) -> Plan {
        let mut plan = Plan::default();
        // Without a target cluster there are no health checks to protect.
        if !settings.has_target {
            return plan;
        }
        let machine = ObjectRef::new(Kind::Machine, view.store.namespace(), NO_SUCH_NAME);
        for (server, object) in
            [(&self.control, machine), (&self.target, ObjectRef::node(NO_SUCH_NAME))]
        {
            // A probe that is due later than any interval means that the clock has stepped back.
            let longest =
                settings.api_probe_period.max(settings.api_probe_timeout).max(MIN_INTERVAL);
            let is_ahead = |next: &Timestamp| view.now < *next && *next <= after(view.now, longest);
            match server.next_probe.filter(is_ahead) {
                Some(next) => plan.requeue_at(next),
                None => plan.steps.push(Step::get(object)),
            }
        }
        plan
    }

    /// Records the reply to a probe, and freezes or unfreezes the controller.
    pub(crate) fn completed(&mut self, settings: &MachineSettings, done: Completion<'_>) {
        let Completion { request, outcome, now } = done;
        let server =
            if request.kind() == Kind::Node { &mut self.target } else { &mut self.control };
        let interval = if outcome.as_ref().err().is_none_or(|e| e.cause == Cause::NotFound) {
            server.down_since = None;
            settings.api_probe_period
        } else {
            let since = *server.down_since.insert(server.down_since.map_or(now, |at| at.min(now)));
            self.frozen |= now.duration_since(since) > settings.api_probe_timeout;
            settings.api_probe_timeout / 5
        };
        server.next_probe = Some(after(now, interval.max(MIN_INTERVAL)));
        let all_up = self.control.down_since.is_none() && self.target.down_since.is_none();
        self.frozen &= !all_up;
    }
}
