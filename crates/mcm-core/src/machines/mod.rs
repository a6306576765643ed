//! The machine controller: Machines, their Nodes, classes and Secrets.

mod settings;

pub use settings::MachineSettings;
