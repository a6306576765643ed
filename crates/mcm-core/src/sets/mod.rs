//! The machineset controller: MachineSets and MachineDeployments.

mod settings;

pub use settings::SetSettings;
