

pub mod control_plane;
pub mod process;
pub mod programs;
