//! Keeps secrets out of a driver's error text, which ends up in logs, statuses and Events.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Secret;
use mcm_api::keys::USER_DATA;
use mcm_provider::DriverError;

const BLANK: &str = "[redacted]";
/// Shorter values, such as a region, are too likely to be ordinary words of the error.
const MIN_VALUE_LENGTH: usize = 6;
/// A part of a value is blanked from this length on, if it looks like a key rather than a word.
const MIN_PART_LENGTH: usize = 16;

pub(crate) fn driver_error(mut error: DriverError, secret: Option<&Secret>) -> DriverError {
    let mut needles = Vec::new();
    for (key, value) in secret.iter().flat_map(|secret| secret.data.iter().flatten()) {
        let text = String::from_utf8_lossy(&value.0);
        if text.trim().len() >= MIN_VALUE_LENGTH {
            needles.extend([text.trim().to_owned(), STANDARD.encode(&value.0)]);
        }
        // An error may quote a part, or escape the whole: a line, a token, a member of a key file.
        if key == USER_DATA {
            let lines = text.lines().map(str::trim).filter(|line| line.len() >= MIN_PART_LENGTH);
            needles.extend(lines.map(str::to_owned));
        }
        let parts = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
        needles.extend(parts.filter(|part| looks_like_a_key(part)).map(str::to_owned));
    }
    needles.sort_by_key(|needle| std::cmp::Reverse(needle.len()));
    for needle in needles {
        if error.message.contains(&needle) {
            error.message = error.message.replace(&needle, BLANK);
        }
    }
    error
}

/// A bootstrap token's secret is 16 random letters and digits, so it may well have no digit.
fn looks_like_a_key(part: &str) -> bool {
    part.len() == MIN_PART_LENGTH
        || (part.len() > MIN_PART_LENGTH && part.contains(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use mcm_provider::Code;

    use super::*;

    #[test]
    fn secrets_are_blanked_and_the_rest_of_the_error_stays() {
        let data = [
            ("password", "hunter2!\n"),
            ("region", "eu"),
            (USER_DATA, "#!/bin/sh\necho a private line\njoin --token=616263.qwertyuiopasdfgh\n"),
        ];
        let data = data.map(|(key, value)| (key.to_owned(), ByteString(value.into())));
        let secret = Secret { data: Some(data.into()), ..Secret::default() };
        for (message, want) in [
            ("login hunter2! refused in eu", "login [redacted] refused in eu"),
            ("bad aHVudGVyMiEK", "bad [redacted]"),
            ("cannot run echo a private line", "cannot run [redacted]"),
            ("token 616263.qwertyuiopasdfgh expired", "token 616263.[redacted] expired"),
            ("InsufficientInstanceCapacity", "InsufficientInstanceCapacity"),
        ] {
            let error = driver_error(DriverError::new(Code::Internal, message), Some(&secret));
            assert_eq!(error.message, want);
        }
    }
}
