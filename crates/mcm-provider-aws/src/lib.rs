//! The machine controller's driver for Amazon EC2.
//!
//! [`AwsDriver`] reads the MachineClasses and Secrets of Gardener's AWS provider. Its credentials
//! come from each call's Secret, and never from the host that it runs on.
//!
//! ```no_run
//! # async fn example() {
//! let driver = mcm_provider_aws::AwsDriver::builder().build().await;
//! # }
//! ```

#![warn(missing_docs)]

mod buckets;
mod builder;
mod clients;
mod credentials;
mod driver;
mod ec2;
mod failure;
mod fields;
mod identity;
mod launch;
mod meter;
mod setup;
mod spec;
mod volumes;

pub use builder::Builder;
pub use driver::AwsDriver;
pub use meter::Ec2Outcome;
