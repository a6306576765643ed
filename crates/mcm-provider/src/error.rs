use std::str::FromStr;

use strum::{Display, IntoStaticStr, VariantArray};

/// Why a call failed. Names and numbers are gRPC's, plus `Uninitialized`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, IntoStaticStr, VariantArray)]
#[non_exhaustive]
pub enum Code {
    /// The call was cancelled.
    Canceled = 1,
    /// Nothing better is known. The call may have taken effect.
    Unknown = 2,
    /// The class or its secret is wrong.
    InvalidArgument = 3,
    /// No answer came in time. The call may have taken effect.
    DeadlineExceeded = 4,
    /// The cloud says that there is no such VM.
    NotFound = 5,
    /// Something else already has the VM's name.
    AlreadyExists = 6,
    /// The credentials are valid and do not allow this.
    PermissionDenied = 7,
    /// Quota or capacity has run out. The autoscaler backs off from the pool.
    ResourceExhausted = 8,
    /// The VM or the account is in a state that does not allow this.
    FailedPrecondition = 9,
    /// Another operation got in the way.
    Aborted = 10,
    /// Several VMs have the machine's name.
    OutOfRange = 11,
    /// The driver does not offer this call.
    Unimplemented = 12,
    /// The driver or the cloud is broken.
    Internal = 13,
    /// The cloud cannot be reached, or is throttling requests.
    Unavailable = 14,
    /// Data was lost for good.
    DataLoss = 15,
    /// The credentials are not valid.
    Unauthenticated = 16,
    /// The VM exists and still needs to be initialised.
    Uninitialized = 17,
}

impl Code {
    /// Every code.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The name, as it stands in a Machine's `errorCode`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether the same call may well succeed in a few seconds.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Unknown | Self::DeadlineExceeded | Self::Aborted | Self::Unavailable)
    }
}

/// Text that names no [`Code`]. `OK` is such a text, since it is no failure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an error code")]
pub struct UnknownCode(String);

impl FromStr for Code {
    type Err = UnknownCode;

    fn from_str(name: &str) -> Result<Self, UnknownCode> {
        let known = Self::ALL.iter().find(|code| code.as_str() == name);
        known.copied().ok_or_else(|| UnknownCode(name.to_owned()))
    }
}

/// A failed call, with whatever the driver learnt before it failed.
///
/// The text is shown to the cluster's owner. Keep the cloud's own code and message in it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("machine codes error: code = [{code}] message = [{message}]")]
#[non_exhaustive]
pub struct DriverError {
    /// Decides what the controller does next.
    pub code: Code,
    /// What went wrong, for people.
    pub message: String,
    /// With `Uninitialized`, or after a creation that left a VM: that VM's provider ID.
    pub provider_id: String,
    /// With `Uninitialized`: the name of the VM's Node.
    pub node_name: String,
    /// After a creation or deletion: text for the driver's next call. Empty keeps the last.
    pub last_known_state: String,
}

impl DriverError {
    /// An error without partial results.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            provider_id: String::new(),
            node_name: String::new(),
            last_known_state: String::new(),
        }
    }

    /// Names the VM that an `Uninitialized` is about.
    #[must_use]
    pub fn with_vm(self, provider_id: impl Into<String>, node_name: impl Into<String>) -> Self {
        Self { provider_id: provider_id.into(), node_name: node_name.into(), ..self }
    }

    /// Adds text that the next call finds in the machine's `status.lastKnownState`.
    #[must_use]
    pub fn with_last_known_state(self, state: impl Into<String>) -> Self {
        Self { last_known_state: state.into(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_read_back_from_their_names() {
        for (number, code) in (1..).zip(Code::ALL) {
            assert_eq!((code.as_str().parse(), *code as i32), (Ok(*code), number));
        }
        assert!("OK".parse::<Code>().is_err());
        assert!("notfound".parse::<Code>().is_err());
    }

    #[test]
    fn the_text_is_the_one_that_gardener_classifies() {
        let error = DriverError::new(Code::ResourceExhausted, "quota [cpu]");
        let text = "machine codes error: code = [ResourceExhausted] message = [quota [cpu]]";
        assert_eq!(error.to_string(), text);
    }
}
