//! Planned replacements: of a machine that asks for one, has a notice on its Node, or is too old.
//!
//! `decide` says what is next for each such machine, and `carry_out` plans the writes. The pool's
//! deployment runs both, because replacements share its surge with its rollout. A set without a
//! deployment runs them itself. Either only marks the machine: its set makes the stand-in.

pub(crate) mod carry_out;
pub(crate) mod decide;
mod protected_pods;
