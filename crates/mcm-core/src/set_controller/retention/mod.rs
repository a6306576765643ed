//! Carries out retention. The rules, such as which machines are retained, are in
//! `domain::retention`.

pub(super) mod release;
pub(super) mod retained;
