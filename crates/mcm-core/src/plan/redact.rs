//! Keeps secrets out of a driver's error text, which ends up in logs, statuses and Events.

use std::collections::BTreeSet;
use std::ops::Range;

use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, STANDARD};
use base64::{Engine, alphabet};
use k8s_openapi::api::core::v1::Secret;
use mcm_api::keys::USER_DATA;
use mcm_provider::DriverError;

const BLANK: &str = "[redacted]";
/// Shorter values are not redacted: like a region, they are likely to be ordinary words of the
/// error.
const MIN_VALUE_LENGTH: usize = 6;
/// A part of a value is blanked from this length on, if it looks like a key rather than a word.
const MIN_PART_LENGTH: usize = 16;
/// The shortest value takes this many characters in base64.
const MIN_BASE64_LENGTH: usize = MIN_VALUE_LENGTH / 3 * 4;
/// Reads base64 that has been cut anywhere.
const LENIENT: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

pub(crate) fn driver_error(mut error: DriverError, secret: Option<&Secret>) -> DriverError {
    let data = || secret.iter().flat_map(|secret| secret.data.iter().flatten());
    let message = error.message.as_str();
    let needles = data().flat_map(|(key, value)| needles(key, &value.0, message.len()));
    let needles: BTreeSet<String> = needles.collect();

    // All is found before anything is blanked, since one secret may overlap another.
    let found = needles.iter().flat_map(|needle| message.match_indices(needle.as_str()));
    let mut spans: Vec<_> = found.map(|(start, text)| start..start + text.len()).collect();
    let reveals = |decoded: &[u8]| {
        let text = String::from_utf8_lossy(decoded);
        let is_in = |value: &[u8]| {
            let start = decoded.get(..MIN_PART_LENGTH);
            start.is_some_and(|start| value.windows(MIN_PART_LENGTH).any(|part| part == start))
        };
        needles.iter().any(|needle| text.contains(needle)) || data().any(|(_, v)| is_in(&v.0))
    };
    spans.extend(base64_spans(message, reveals));
    error.message = blank(message, spans);
    error
}

/// The strings that would reveal a Secret's value in a message of `room` bytes.
fn needles(key: &str, value: &[u8], room: usize) -> Vec<String> {
    let text = String::from_utf8_lossy(value);
    let whole = Some(text.trim()).filter(|whole| whole.len() >= MIN_VALUE_LENGTH);
    // An error may quote a part: a line, a token, a member of a key file.
    let lines = text.lines().map(str::trim);
    let lines = lines.filter(|line| key == USER_DATA && line.len() >= MIN_PART_LENGTH);
    let parts = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
    let pieces = whole.into_iter().chain(lines).chain(parts.filter(|part| looks_like_a_key(part)));
    let mut needles: Vec<_> =
        pieces.filter(|piece| piece.len() <= room).flat_map(spellings).collect();
    if whole.is_some() && value.len() <= room {
        // Go and Rust print bytes as numbers.
        let numbers: Vec<_> = value.iter().map(u8::to_string).collect();
        needles.extend([STANDARD.encode(value), numbers.join(" "), numbers.join(", ")]);
    }
    needles
}

/// The text as it is, in a URL, in JSON, in the JSON that Go writes, and as Rust quotes it.
fn spellings(text: &str) -> [String; 5] {
    let inside = |quoted: String| {
        let inside = quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        inside.unwrap_or(text).to_owned()
    };
    let json = inside(serde_json::Value::from(text).to_string());
    let by_go = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let in_url = form_urlencoded::byte_serialize(text.as_bytes()).collect();
    [text.to_owned(), in_url, json, by_go, inside(format!("{text:?}"))]
}

/// The words that are base64, of either alphabet and from any offset, for something that `reveals`.
fn base64_spans(message: &str, reveals: impl Fn(&[u8]) -> bool) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut start = 0;
    for word in message.as_bytes().split(|c| !c.is_ascii_alphanumeric() && !b"+/-_".contains(c)) {
        let decodes_to_secret = |offset: usize| {
            let mut rest: Vec<u8> = word.iter().skip(offset).map(standard_letter).collect();
            rest.truncate(rest.len() - usize::from(rest.len() % 4 == 1));
            LENIENT.decode(rest).is_ok_and(|decoded| reveals(&decoded))
        };
        if word.len() >= MIN_BASE64_LENGTH && (0..4).any(decodes_to_secret) {
            spans.push(start..start + word.len());
        }
        start += word.len() + 1;
    }
    spans
}

fn standard_letter(letter: &u8) -> u8 {
    match letter {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    }
}

fn blank(message: &str, mut spans: Vec<Range<usize>>) -> String {
    spans.sort_by_key(|span| span.start);
    let (mut blanked, mut done) = (String::new(), 0);
    for span in spans {
        if let Some(between) = message.get(done..span.start) {
            blanked.extend([between, BLANK]);
        }
        done = done.max(span.end);
    }
    blanked + message.get(done..).unwrap_or_default()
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
            ("bad Basic bWU6aHVudGVyMiE=", "bad Basic [redacted]="),
            ("bad ?p=hunter2%21", "bad ?p=[redacted]"),
            ("bad [104 117 110 116 101 114 50 33 10]", "bad [[redacted]]"),
            ("bad data IyEvYmluL3NoCmVjaG8gYSBw...", "bad data [redacted]..."),
            ("cannot run echo a private line", "cannot run [redacted]"),
            ("token 616263.qwertyuiopasdfgh expired", "token 616263.[redacted] expired"),
            ("InsufficientInstanceCapacity", "InsufficientInstanceCapacity"),
        ] {
            let error = driver_error(DriverError::new(Code::Internal, message), Some(&secret));
            assert_eq!(error.message, want);
        }
    }
}

#[cfg(test)]
mod properties;
