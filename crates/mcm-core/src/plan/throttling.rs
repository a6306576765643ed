//! Tells a cloud's "too many requests" from its other errors.
//!
//! No error code means throttling. Gardener's Go drivers report it as `Internal` with the cloud's
//! own text, so the text decides, as it does in Gardener's extensions.

use mcm_provider::{Code, DriverError};

/// In lower case, and with one space for any punctuation. A bare "rate limit" is missing on purpose:
/// the AWS SDK for Go says that of its own retries, whatever their cause.
const PHRASES: [&str; 15] = [
    "throttled",
    "throttling",
    "too many requests",
    "toomanyrequests",
    "requestlimitexceeded",
    "ratelimitexceeded",
    "rate limit exceeded",
    "rate limited",
    "rate exceeded",
    " but got 429 ",
    " code 429 ",
    " error 429 ",
    " response 429 ",
    " status 429 ",
    " statuscode 429 ",
];

pub(crate) fn is_throttling(error: &DriverError) -> bool {
    // The other codes state a fact about the request or the VM, which no text overrules.
    let is_vague = matches!(
        error.code,
        Code::Unknown
            | Code::ResourceExhausted
            | Code::Aborted
            | Code::Internal
            | Code::Unavailable
            | Code::Uninitialized
    );
    if !is_vague {
        return false;
    }
    let words = error.message.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    // A word with a hyphen is a name or an ID, such as that of a pool called `throttled`.
    let words = words.filter(|word| !word.is_empty() && !word.contains('-'));
    let text = format!(" {} ", Vec::from_iter(words).join(" ")).to_ascii_lowercase();
    PHRASES.iter().any(|phrase| text.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cloud_s_throttling_is_known_by_its_text() {
        for message in [
            "RunInstances failed: RequestLimitExceeded: Request limit exceeded.",
            "StatusCode: 400, RequestID: 1, api error Throttling: Rate exceeded",
            "DescribeInstances failed: HTTP status 429: no route",
            "---\nRESPONSE 429: 429 Too Many Requests\nERROR CODE: OperationNotAllowed\n---",
            "ERROR CODE: SubscriptionRequestsThrottled",
            "googleapi: Error 403: Quota exceeded for quota metric 'Queries', rateLimitExceeded",
            "googleapi: Error 403: Rate Limit Exceeded",
            "when accessing [POST https://nova.example/servers], but got 429 instead: {}",
            "ErrorCode: Throttling.User",
            "limit of 3600 requests per hour reached (rate_limit_exceeded)",
            "cannot create the server, status code 429",
        ] {
            for code in [Code::Internal, Code::Unavailable, Code::ResourceExhausted] {
                assert!(is_throttling(&DriverError::new(code, message)), "{code}: {message}");
            }
        }
    }

    #[test]
    fn a_quota_an_outage_and_a_name_are_no_throttling() {
        for (code, message) in [
            (Code::ResourceExhausted, "VcpuLimitExceeded: you have requested more vCPU capacity"),
            (Code::ResourceExhausted, "Quota 'CPUS' exceeded. Limit: 429.0"),
            (Code::Internal, "failed to get rate limit token, retry quota exceeded"),
            (Code::Unavailable, "connection refused"),
            (Code::Internal, "no image for shoot--dev--throttling-z1-abcde"),
            (Code::Internal, "error 4291 in request 429"),
            (Code::NotFound, "no VM named throttled"),
            (Code::InvalidArgument, "throttling is no field of the class"),
        ] {
            assert!(!is_throttling(&DriverError::new(code, message)), "{code}: {message}");
        }
    }
}
