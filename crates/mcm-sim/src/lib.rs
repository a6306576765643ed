

pub mod cloud;
pub mod control_plane;
mod kubelet;
pub mod process;
pub mod programs;
pub mod proxy;
