//! `kubectl mcm`.

fn main() {}
