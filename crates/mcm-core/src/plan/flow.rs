//! Whether a reconcile goes on to its next stage.
//!
//! A stage that has planned a write, or needs a live read first, stops the reconcile. The engine
//! runs it again once the requests are answered. So a reconcile is a list of stages, each ending in `?`.

use std::ops::ControlFlow;

pub(crate) type Flow = ControlFlow<()>;

pub(crate) const CONTINUE: Flow = ControlFlow::Continue(());
pub(crate) const STOP: Flow = ControlFlow::Break(());

pub(crate) fn stop_if(condition: bool) -> Flow {
    if condition { STOP } else { CONTINUE }
}

/// Runs every stage, so that their requests go out together, and stops if any of them does.
pub(crate) fn together(stages: impl IntoIterator<Item = Flow>) -> Flow {
    stop_if(stages.into_iter().filter(Flow::is_break).count() > 0)
}
