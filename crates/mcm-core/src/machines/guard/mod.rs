//! Decides whether a VM may be destroyed now.

mod permit;

pub use self::permit::DeletionPermit;
