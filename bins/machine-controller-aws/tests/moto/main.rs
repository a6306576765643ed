//! The driver and the real program against moto, an emulator of EC2.
//!
//! `cargo xtask test --all` starts moto and names it in `MCM_MOTO_URL`. Without it these tests fail.

#![cfg(test)]

mod cluster;
mod conformance;
mod go_driver;
mod image;
mod life;
mod region;
mod relay;
