//! The credentials in a class's Secret.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_credential_types::provider::error::CredentialsError;
use mcm_provider::api::k8s_openapi::api::core::v1::Secret;

use crate::failure::AwsError;
use crate::fields::SpecProblems;

const TOKEN_FILE: &str = "workloadIdentityTokenFile";
const SOURCE: &str = "MachineClass";
const SESSION_NAME: &str = "machine-controller";

/// Has no `Debug` form, so that it cannot end up in a log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Credentials {
    Static { key_id: String, secret_key: String },
    WebIdentity { token_file: PathBuf, role: String },
}

impl Credentials {
    pub(crate) fn read(secret: &Secret, problems: &SpecProblems) -> Self {
        let value = |key: &str| secret.data.as_ref()?.get(key);
        let required = |key: &str, alternative: Option<&str>| {
            let path = format!("secret.{key}");
            let values = [key].into_iter().chain(alternative).filter_map(value);
            let mut texts = values.map(|bytes| str::from_utf8(&bytes.0).map(str::trim));
            match (texts.find(|text| *text != Ok("")), alternative) {
                (Some(Ok(text)), _) if !text.contains(char::is_control) => return text.to_owned(),
                (Some(_), _) => problems.add(&path, "must be one line of text"),
                (None, Some(other)) => problems.add(&path, format!("is required, or else {other}")),
                (None, None) => problems.add(&path, "is required for workload identity"),
            }
            String::new()
        };
        if value(TOKEN_FILE).is_some() {
            let token_file = required(TOKEN_FILE, None).into();
            return Self::WebIdentity { token_file, role: required("roleARN", None) };
        }
        Self::Static {
            key_id: required("providerAccessKeyId", Some("accessKeyID")),
            secret_key: required("providerSecretAccessKey", Some("secretAccessKey")),
        }
    }

    /// What no message may quote.
    pub(crate) fn secrets(&self) -> Vec<&str> {
        match self {
            Self::Static { key_id, secret_key } => vec![key_id, secret_key],
            Self::WebIdentity { .. } => Vec::new(),
        }
    }

    pub(crate) fn provider(
        &self,
        sts: impl FnOnce() -> aws_sdk_sts::Client,
    ) -> SharedCredentialsProvider {
        match self.clone() {
            Self::Static { key_id, secret_key } => SharedCredentialsProvider::new(
                aws_credential_types::Credentials::new(key_id, secret_key, None, None, SOURCE),
            ),
            Self::WebIdentity { token_file, role } => {
                let sts = sts();
                SharedCredentialsProvider::new(provide_credentials_fn(move || {
                    let (sts, token_file, role) = (sts.clone(), token_file.clone(), role.clone());
                    async move {
                        let session = assume_role(&sts, &token_file, &role).await;
                        session.map_err(CredentialsError::provider_error)
                    }
                }))
            }
        }
    }
}

/// The token rotates, so every exchange reads it anew.
async fn assume_role(
    sts: &aws_sdk_sts::Client,
    token_file: &Path,
    role: &str,
) -> Result<aws_credential_types::Credentials, AwsError> {
    const ACTION: &str = "AssumeRoleWithWebIdentity";
    let token = tokio::fs::read_to_string(token_file).await.map_err(|error| {
        AwsError::internal(format!("cannot read the token file {}: {error}", token_file.display()))
    })?;
    let token = token.trim();
    let request = sts.assume_role_with_web_identity().role_arn(role).web_identity_token(token);
    let reply = request.role_session_name(SESSION_NAME).send().await;
    let reply = reply.map_err(|error| AwsError::of(ACTION, &error).hiding([token]))?;
    let incomplete = || AwsError::internal(format!("{ACTION} returned no credentials"));
    let session = reply.credentials.ok_or_else(incomplete)?;
    let expiry = SystemTime::try_from(session.expiration).map_err(|_| incomplete())?;
    Ok(aws_credential_types::Credentials::new(
        session.access_key_id,
        session.secret_access_key,
        Some(session.session_token),
        Some(expiry),
        SOURCE,
    ))
}
