//! What AWS's errors mean to the controller.

use std::error::Error;

use aws_sdk_ec2::config::interceptors::InterceptorContext;
use aws_sdk_ec2::config::retry::{ClassifyRetry, RetryAction};
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::operation::run_instances::RunInstancesError;
use aws_sdk_ec2::types::StateReason;
use mcm_provider::{Code, DriverError};

const SHORTAGES: [&str; 18] = [
    "HostLimitExceeded",
    "InstanceLimitExceeded",
    "InsufficientAddressCapacity",
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "InsufficientHostCapacity",
    "InsufficientInstanceCapacity",
    "InsufficientReservedInstanceCapacity",
    "InsufficientVolumeCapacity",
    "MaxIOPSLimitExceeded",
    "MaxSpotInstanceCountExceeded",
    "NetworkInterfaceLimitExceeded",
    "ReservationCapacityExceeded",
    "RouteLimitExceeded",
    "SpotMaxPriceTooLow",
    "Unsupported",
    "VcpuLimitExceeded",
    "VolumeLimitExceeded",
];
const THROTTLING: [&str; 5] = [
    "EC2ThrottledException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "Throttling",
    "ThrottlingException",
];
/// Hiding anything shorter would tear holes into ordinary words.
const SHORTEST_SECRET: usize = 8;

/// A request to AWS that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub(crate) struct AwsError {
    code: Code,
    aws_code: Option<String>,
    text: String,
}

impl AwsError {
    pub(crate) fn internal(text: String) -> Self {
        Self { code: Code::Internal, aws_code: None, text }
    }

    pub(crate) fn unavailable(text: String) -> Self {
        Self { code: Code::Unavailable, aws_code: None, text }
    }

    /// Keeps AWS's own code and text, by which Gardener classifies errors.
    pub(crate) fn of<E>(action: &str, error: &SdkError<E>) -> Self
    where
        E: Error + ProvideErrorMetadata + 'static,
    {
        let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
        if let Some(sign_in) = causes().find_map(|cause| cause.downcast_ref::<Self>()) {
            // Without the code, so that no answer of STS passes for one about an instance.
            return Self { aws_code: None, ..sign_in.clone() };
        }
        let status = error.raw_response().map(|response| response.status().as_u16());
        let is_passing = match error {
            SdkError::TimeoutError(_) | SdkError::ResponseError(_) => true,
            SdkError::DispatchFailure(failure) => !failure.is_user(),
            _ => {
                error.code().is_some_and(|code| THROTTLING.contains(&code))
                    || status.is_some_and(|status| matches!(status, 429 | 500..=599))
            }
        };
        let detail = match error.code() {
            Some(code) => format!("{code}: {}", error.message().unwrap_or("no message")),
            None => {
                let status = status.map(|status| format!("HTTP status {status}"));
                let parts = status.into_iter().chain(causes().map(ToString::to_string));
                parts.collect::<Vec<_>>().join(": ")
            }
        };
        Self {
            code: if is_passing { Code::Unavailable } else { Code::Internal },
            aws_code: error.code().map(str::to_owned),
            text: format!("{action} failed: {detail}"),
        }
    }

    /// A launch that EC2 accepted, and whose instance `id` it then ended.
    pub(crate) fn of_ended(id: &str, reason: Option<&StateReason>) -> Self {
        let code = reason.and_then(StateReason::code);
        let detail = match (code, reason.and_then(StateReason::message)) {
            (Some(code), Some(message)) if !message.contains(code) => format!("{code}: {message}"),
            (code, message) => message.or(code).unwrap_or("no reason given").to_owned(),
        };
        // A reason's code is an error code behind `Server.` or `Client.`.
        let aws_code = code.and_then(|code| code.split_once('.')).map(|(_, it)| it.to_owned());
        Self { code: Code::Internal, aws_code, text: format!("EC2 ended {id}: {detail}") }
    }

    /// AWS may quote what it was sent.
    pub(crate) fn hiding<'a>(mut self, secrets: impl IntoIterator<Item = &'a str>) -> Self {
        for secret in secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET) {
            self.text = self.text.replace(secret, "[redacted]");
        }
        self
    }

    pub(crate) fn is(&self, aws_code: &str) -> bool {
        self.aws_code.as_deref() == Some(aws_code)
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.code.is_transient()
    }

    /// Only for a launch does a shortage mean that another pool might do.
    pub(crate) fn into_launch_error(self) -> DriverError {
        let is_short = self.aws_code.as_deref().is_some_and(is_shortage);
        DriverError::new(if is_short { Code::ResourceExhausted } else { self.code }, self.text)
    }
}

impl From<AwsError> for DriverError {
    fn from(failure: AwsError) -> Self {
        Self::new(failure.code, failure.text)
    }
}

fn is_shortage(aws_code: &str) -> bool {
    SHORTAGES.contains(&aws_code)
}

/// EC2 reports some shortages as server errors, which the SDK would retry while the autoscaler
/// waits.
#[derive(Debug)]
pub(crate) struct ShortagesAreFinal;

impl ClassifyRetry for ShortagesAreFinal {
    fn classify_retry(&self, context: &InterceptorContext) -> RetryAction {
        let error = context.output_or_error().and_then(Result::err);
        let error =
            error.and_then(|it| it.as_operation_error()?.downcast_ref::<RunInstancesError>());
        if error.and_then(ProvideErrorMetadata::code).is_some_and(is_shortage) {
            RetryAction::RetryForbidden
        } else {
            RetryAction::NoActionIndicated
        }
    }

    fn name(&self) -> &'static str {
        "shortages are final"
    }
}
