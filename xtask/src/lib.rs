//! What `cargo xtask` shares with the system tests that it starts.

pub mod cli;
pub mod moto;
pub mod upstream;
pub mod workspace;
