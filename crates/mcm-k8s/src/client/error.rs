//! How a request can fail, and what that means to the engine.

use std::error::Error;

use http::StatusCode;
use kube::core::response::Status;
use mcm_core::{ApiError, Cause, Detail};

use super::route::Route;

/// So many responses of 401, 403 or 404 at start-up end the process. An API server that is itself
/// starting gives a few.
pub(crate) const REFUSALS_AT_START: u32 = 4;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {attempt}: {message}")]
pub(crate) struct RequestError {
    /// The verb, the resource and the cluster.
    attempt: String,
    /// `None` if no usable answer came.
    pub(crate) code: Option<u16>,
    /// `None` if the body was no `Status`, as in a proxy's error page.
    status: Option<Box<Status>>,
    message: String,
}

impl RequestError {
    pub(crate) fn in_doubt(attempt: &str, message: impl Into<String>) -> Self {
        Self { attempt: attempt.to_owned(), code: None, status: None, message: message.into() }
    }

    pub(super) fn broken(attempt: &str, error: &dyn Error) -> Self {
        Self::in_doubt(attempt, with_sources(error))
    }

    /// Says where the JSON is wrong, and not how, because that might quote a secret.
    pub(crate) fn unreadable(attempt: &str, error: &serde_json::Error) -> Self {
        let (line, column) = (error.line(), error.column());
        Self::in_doubt(attempt, format!("the answer is unreadable at {line}:{column}"))
    }

    pub(super) fn unsendable(attempt: &str, message: String) -> Self {
        Self { attempt: attempt.to_owned(), code: Some(400), status: None, message }
    }

    pub(super) fn answered(attempt: &str, code: StatusCode, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).ok().filter(Status::is_failure);
        let mut message = status.as_ref().map(|status| status.message.clone()).unwrap_or_default();
        if message.is_empty() {
            message = format!("the server answered {code}");
        }
        // Only a cause names the disruption budget that refuses an eviction.
        for cause in status.iter().flat_map(|s| &s.details).flat_map(|details| &details.causes) {
            if !message.contains(&cause.message) {
                message = format!("{message} {}", cause.message);
            }
        }
        Self {
            attempt: attempt.to_owned(),
            code: Some(code.as_u16()),
            status: status.map(Box::new),
            message,
        }
    }

    /// From a `Status` in the body of a 200 response, as at the end of a watch.
    pub(super) fn streamed(attempt: &str, status: &str) -> Self {
        let code = serde_json::from_str::<Status>(status).map_or(0, |status| status.code);
        let code = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self::answered(attempt, code, status.as_bytes())
    }

    /// Explains the 404 of a whole collection.
    pub(super) fn of_collection(mut self, route: &Route) -> Self {
        let resource = &route.resource;
        if self.code == Some(404) && resource.api_version == mcm_api::API_VERSION {
            let (plural, group) = (&resource.plural, &resource.group);
            self.message = format!("the CRD {plural}.{group} is not installed");
        }
        self
    }

    /// Equal for errors that differ only in the name of their object.
    pub(super) fn throttle_key(&self) -> String {
        format!("{} {:?}", self.attempt, self.code)
    }

    /// Whether credentials, a permission, a CRD or the namespace are missing, so that only an
    /// operator can help.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.code, Some(401 | 403 | 404))
    }

    /// Whether a 403 is about the controller's roles. A quota, an admission webhook or a disruption
    /// budget answers 403 too, without the authoriser's words.
    pub(super) fn lacks_permission(&self) -> bool {
        let message = &self.message;
        self.status.is_none() || (message.contains("User \"") && message.contains(" cannot "))
    }

    /// Whether the answer comes from something in front of the API server, or quotes its storage.
    pub(super) fn is_of_proxy_or_etcd(&self) -> bool {
        self.status.is_none() || self.message.starts_with("etcdserver:")
    }

    /// Whether the resource version of a watch is too old or, after a restore of etcd, too new.
    pub(super) fn needs_list(&self) -> bool {
        let details = self.status.iter().flat_map(|status| &status.details);
        self.code == Some(410)
            || details.flat_map(|d| &d.causes).any(|c| c.reason == "ResourceVersionTooLarge")
            || self.message.to_lowercase().contains("too large resource version")
    }

    pub(crate) fn cause(&self, route: &Route) -> Cause {
        let reason = self.status.as_ref().map_or("", |status| &status.reason);
        let details = self.status.as_ref().and_then(|status| status.details.as_ref());
        let names_the_object = details.is_some_and(|details| {
            Some(&details.name) == route.name.as_ref() && details.kind == route.resource.plural
        });
        let names_a_budget = details.is_some_and(|details| details.kind == "poddisruptionbudgets");
        match (self.code, reason) {
            (Some(404), "NotFound") if names_the_object => Cause::NotFound,
            // The pod's budget was deleted during its eviction, so the next one may well succeed.
            (Some(404), "NotFound") if names_a_budget && route.resource.plural == "pods" => {
                Cause::Conflict
            }
            (Some(409), "AlreadyExists") => Cause::AlreadyExists,
            (Some(409), _) => Cause::Conflict,
            (Some(429), _) => Cause::TooManyRequests,
            (None | Some(200..=299 | 408 | 500..), _) => Cause::InDoubt,
            (Some(_), _) => Cause::Rejected,
        }
    }

    fn detail(&self) -> Option<Detail> {
        let status = self.status.as_ref()?;
        let details = status.details.as_ref();
        let has_cause =
            |reason| details.is_some_and(|d| d.causes.iter().any(|c| c.reason == reason));
        // A budget whose status is out of bounds is named as the object that is forbidden.
        let forbids = self.code == Some(403)
            && details.is_some_and(|details| details.kind == "poddisruptionbudget");
        if has_cause("NamespaceTerminating") {
            Some(Detail::NamespaceTerminating)
        } else if self.code == Some(500)
            && status.message.contains("more than one PodDisruptionBudget")
        {
            // The API server gives this refusal neither a reason nor a cause.
            Some(Detail::SeveralBudgets)
        } else {
            (has_cause("DisruptionBudget") || forbids).then_some(Detail::DisruptionBudget)
        }
    }

    pub(super) fn into_api_error(self, route: &Route) -> ApiError {
        let (cause, detail) = (self.cause(route), self.detail());
        ApiError::new(cause, self.message).with_detail(detail)
    }
}

/// The error's text, followed by whatever its sources add.
pub(super) fn with_sources(error: &dyn Error) -> String {
    let sources = std::iter::successors(error.source(), |&source| source.source());
    sources.map(ToString::to_string).fold(error.to_string(), |text, source| {
        if text.contains(&source) { text } else { format!("{text}: {source}") }
    })
}
