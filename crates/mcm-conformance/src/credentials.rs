//! The rule that a refused credential is no missing VM.

use std::sync::Arc;

use mcm_api::k8s_openapi::api::core::v1::Secret;
use mcm_provider::{Code, ListRequest, MachineRequest};
use serde_json::Value;

use crate::calls::{DELETE, LIST, STATUS, is};
use crate::deletion::Presence;
use crate::run::{CheckRun, CreatedVm};
use crate::{Rule, Verdict};

/// Parts of the names of values that prove an identity.
const CREDENTIAL_WORDS: [&str; 6] = ["pass", "secret", "token", "key", "credential", "auth"];
/// Parts of the names of values that say where requests go, which must never change.
const ADDRESS_WORDS: [&str; 7] = ["url", "uri", "endpoint", "host", "server", "domain", "region"];

impl CheckRun<'_> {
    /// Asks about `made` with wrong credentials, and then deletes it by its provider ID.
    pub(crate) async fn check_credentials_and_delete(&mut self, made: &CreatedVm) {
        let secret = spoiled(&self.secret).filter(|_| self.options.spoils_credentials);
        let Some(secret) = secret.map(Arc::new) else {
            self.report.record(Rule::Credentials, Verdict::Unimplemented("credential to change"));
            return self.check_deletion(Rule::DeleteById, made, &made.stored()).await;
        };
        self.progress(&format!("Asking about {} with wrong credentials", made.name()));
        let with_secret = |mut request: MachineRequest| {
            request.secret = secret.clone();
            request
        };
        let by_id = with_secret(self.request(&made.stored()));
        self.check_lookups(made, &by_id, &with_secret(self.request(&made.machine))).await;

        let mut is_false_success = false;
        if self.may_delete(&by_id.machine).is_ok() {
            let driver = self.driver;
            let answer = self.call(DELETE, driver.delete_machine(&by_id)).await;
            // A driver that has kept a session does delete the VM.
            if answer.is_ok() || is(&answer, Code::NotFound) {
                let presences = self.wait_until_gone(made).await;
                is_false_success = !presences.contains(&Presence::Gone)
                    && presences.iter().any(|it| matches!(it, Presence::There(_)));
            }
        }
        self.check_deletion(Rule::DeleteById, made, &made.stored()).await;
        // A driver that deletes nothing with the right credentials has broken another rule.
        if is_false_success && self.keeps(Rule::DeleteById) {
            self.judge(Rule::Credentials, Err(lie(DELETE, "reported no failure, and left the VM")));
        }
    }

    /// A call with the right credentials follows each, since some clouds lock an account after a
    /// few refusals in a row.
    async fn check_lookups(
        &mut self,
        made: &CreatedVm,
        by_id: &MachineRequest,
        by_name: &MachineRequest,
    ) {
        let driver = self.driver;
        self.judge(Rule::Credentials, Ok(()));
        if self.is_lost(made).await {
            return;
        }
        if self.finds_by_id() {
            if is(&self.call(STATUS, driver.get_machine_status(by_id)).await, Code::NotFound) {
                self.judge(Rule::Credentials, Err(lie(STATUS, "answered NotFound")));
            }
            self.is_lost(made).await;
        }
        if self.keeps(Rule::FindByName) {
            if is(&self.call(STATUS, driver.get_machine_status(by_name)).await, Code::NotFound) {
                let seen = lie(STATUS, "answered NotFound for a machine without a provider ID");
                let lost = "after a lost reply, a cloud error can lead to a second creation";
                self.warn(Rule::Credentials, seen, lost);
            }
            self.is_lost(made).await;
        }
        if self.keeps(Rule::List) {
            let request =
                ListRequest::new(by_id.class.clone(), by_id.secret.clone(), by_id.timeout);
            let listed = self.call(LIST, driver.list_machines(&request)).await;
            if listed.is_ok_and(|listed| !listed.contains_key(&made.vm.provider_id)) {
                self.judge(Rule::Credentials, Err(lie(LIST, "succeeded without the VM")));
            }
            self.is_lost(made).await;
        }
    }
}

fn lie(call: &str, what: &str) -> String {
    format!("with wrong credentials, {call} {what}; answer Unauthenticated")
}

/// `secret` with every credential changed, or `None` if it has none. A credential is changed and
/// not removed, since a driver may then fall back on the host's own.
fn spoiled(secret: &Secret) -> Option<Secret> {
    let mut changed = secret.clone();
    for (name, bytes) in changed.data.iter_mut().flatten() {
        let Ok(text) = str::from_utf8(&bytes.0) else { continue };
        if name == mcm_api::keys::USER_DATA {
            continue;
        }
        let document = serde_json::from_str(text).ok().filter(Value::is_object);
        let original = document.unwrap_or_else(|| text.into());
        let mut value = original.clone();
        spoil(name, &mut value);
        match value {
            _ if value == original => {}
            Value::String(text) => bytes.0 = text.into_bytes(),
            document => bytes.0 = document.to_string().into_bytes(),
        }
    }
    (changed != *secret).then_some(changed)
}

fn spoil(name: &str, value: &mut Value) {
    let name = name.to_lowercase();
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    match value {
        Value::Object(members) => members.iter_mut().for_each(|(name, it)| spoil(name, it)),
        Value::String(text) if text.contains("://") || has_any(&ADDRESS_WORDS) => {}
        // Only the shape is kept, so an error that quotes the value gives nothing away.
        Value::String(text) if has_any(&CREDENTIAL_WORDS) => {
            let [digit, lower, upper] =
                if text.contains(['0', 'a', 'A']) { ['1', 'b', 'B'] } else { ['0', 'a', 'A'] };
            let blank = |character| match character {
                '0'..='9' => digit,
                'a'..='z' => lower,
                'A'..='Z' => upper,
                other => other,
            };
            *text = text.chars().map(blank).collect();
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use mcm_api::k8s_openapi::ByteString;

    use super::*;

    #[test]
    fn credentials_change_and_addresses_never() {
        let key_file = r#"{"private_key":"k-9","project_id":"p","token_uri":"login.example"}"#;
        for (name, value, want) in [
            ("password", "Open 7!\n", Some("Aaaa 0!\n")),
            ("providerSecretAccessKey", "aaaa", Some("bbbb")),
            ("API_TOKEN", "1234", Some("0000")),
            ("serviceaccount.json", key_file, Some(&*key_file.replace("k-9", "a-0"))),
            ("credentials.json", r#"{ "project": "p" }"#, None),
            ("authURL", "login.example:5000", None),
            ("keystone", "https://login.example", None),
            ("tenantName", "team", None),
            ("userData", r#"{"token": "t"}"#, None),
            ("token", "", None),
        ] {
            let data = [(name.to_owned(), ByteString(value.into()))];
            let secret = spoiled(&Secret { data: Some(data.into()), ..Secret::default() });
            let got = secret.map(|it| String::from_utf8(it.data.unwrap()[name].0.clone()).unwrap());
            assert_eq!(got.as_deref(), want, "{name}");
        }
    }
}
