//! Fills in the placeholders in the copy of the user data that the driver gets.

use k8s_openapi::api::core::v1::Secret;
use mcm_api::keys::USER_DATA;

pub(super) fn fill_in(secret: &mut Secret, machine: &str, token: Option<&str>) {
    let Some(user_data) = secret.data.as_mut().and_then(|data| data.get_mut(USER_DATA)) else {
        return;
    };
    let token = token.map(|token| ("<<BOOTSTRAP_TOKEN>>", token));
    for (placeholder, value) in token.into_iter().chain([("<<MACHINE_NAME>>", machine)]) {
        let filled = replace(&user_data.0, placeholder, value)
            .or_else(|| replace(&user_data.0, &escape(placeholder), &escape(value)));
        if let Some(filled) = filled {
            user_data.0 = filled;
        }
    }
}

fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// `None` if the placeholder does not occur. User data need not be text.
fn replace(data: &[u8], placeholder: &str, value: &str) -> Option<Vec<u8>> {
    let mut filled = Vec::with_capacity(data.len());
    let mut found = false;
    for chunk in data.utf8_chunks() {
        found |= chunk.valid().contains(placeholder);
        filled.extend(chunk.valid().replace(placeholder, value).into_bytes());
        filled.extend(chunk.invalid());
    }
    found.then_some(filled)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    #[test]
    fn placeholders_are_filled_in_plain_or_else_encoded() {
        type PlaceholderCase = (&'static [u8], Option<&'static str>, &'static [u8]);
        let cases: &[PlaceholderCase] = &[
            (b"<<BOOTSTRAP_TOKEN>> <<MACHINE_NAME>> <<MACHINE_NAME>>", Some("a.b"), b"a.b m m"),
            (b"%3C%3CBOOTSTRAP_TOKEN%3E%3E&%3C%3CMACHINE_NAME%3E%3E", Some("a b"), b"a+b&m"),
            (b"<<MACHINE_NAME>> %3C%3CMACHINE_NAME%3E%3E", None, b"m %3C%3CMACHINE_NAME%3E%3E"),
            (b"<<BOOTSTRAP_TOKEN>>", None, b"<<BOOTSTRAP_TOKEN>>"),
            (b"\xff<<MACHINE_NAME>>\xfe", None, b"\xffm\xfe"),
        ];
        for (given, token, want) in cases {
            let data = [(USER_DATA.to_owned(), ByteString(given.to_vec()))];
            let mut secret = Secret { data: Some(data.into()), ..Secret::default() };
            fill_in(&mut secret, "m", *token);
            assert_eq!(secret.data.unwrap()[USER_DATA].0, *want);
        }
    }
}
