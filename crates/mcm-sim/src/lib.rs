//! A simulated cloud with hollow kubelets, and a local control plane to run them against.

pub mod cloud;
pub mod control_plane;
mod kubelet;
pub mod process;
pub mod programs;
pub mod proxy;
