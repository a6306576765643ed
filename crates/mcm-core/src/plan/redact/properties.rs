use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use k8s_openapi::ByteString;
use mcm_provider::Code;
use proptest::prelude::*;
use serde_json::json;

use super::*;

/// Too short to be blanked by itself, and part of every secret.
const MARK: &str = "ZQXJV";

fn redacted(message: &str, values: &[&[u8]]) -> String {
    let keys = [USER_DATA, "password"].map(str::to_owned).into_iter();
    let data = keys.zip(values.iter().map(|value| ByteString(value.to_vec())));
    let secret = Secret { data: Some(data.collect()), ..Secret::default() };
    driver_error(DriverError::new(Code::Internal, message), Some(&secret)).message
}

fn value() -> impl Strategy<Value = String> {
    ("[!-~ü]", "[ -~\n\tü]{0,20}").prop_map(|(first, rest)| format!("{first}{MARK}{rest}"))
}

proptest! {
    #[test]
    fn a_value_is_blanked_however_it_is_quoted(value in value()) {
        let json = json!({"key": value}).to_string();
        let by_go = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
        let in_url = form_urlencoded::Serializer::new(String::new()).append_pair("key", &value).finish();
        for quoted in [value.clone(), format!("{value:?}"), json, by_go, in_url] {
            let message = redacted(&format!("«{quoted}»"), &[b"", value.as_bytes()]);
            prop_assert!(!message.contains(MARK), "{message}");
            prop_assert!(message.starts_with('«') && message.ends_with('»'), "{message}");
        }
    }

    #[test]
    fn a_value_is_blanked_anywhere_within_base64(
        value in value(),
        (before, after) in ("[ -~]{0,7}", "[ -~]{0,7}"),
        glued in "[a-z]{0,3}",
    ) {
        for plain in [format!("{before}{value}{after}"), json!([before, value]).to_string()] {
            for encoded in [STANDARD.encode(&plain), URL_SAFE_NO_PAD.encode(&plain)] {
                let message = redacted(&format!("«{glued}{encoded}»"), &[value.as_bytes()]);
                prop_assert_eq!(message.replace('=', ""), "«[redacted]»");
            }
        }
    }

    #[test]
    fn overlapping_values_leave_nothing(parts in prop::array::uniform3("[A-Z0-9]{3,9}")) {
        let (first, second) = (parts[..2].concat(), parts[1..].concat());
        let message = redacted(&parts.concat(), &[first.as_bytes(), second.as_bytes()]);
        prop_assert_eq!(message.replace(BLANK, ""), "");
    }

    #[test]
    fn an_error_without_a_secret_is_left_alone(
        message in ".{0,60}|[a-zA-Z0-9+/= ]{0,60}",
        value in value(),
        binary in prop::collection::vec(any::<u8>(), 20..60),
    ) {
        prop_assert_eq!(redacted(&message, &[value.as_bytes(), &binary]), message);
    }
}
