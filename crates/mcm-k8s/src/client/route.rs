//! The verb, path and query of a request to an API server.

use std::fmt;

use http::Method;
use kube::core::ApiResource;
use mcm_core::{ObjectRef, Scope, Side};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What a request does, in the words of RBAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RbacVerb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

impl RbacVerb {
    pub(super) fn method(self) -> Method {
        match self {
            Self::Get | Self::List | Self::Watch => Method::GET,
            Self::Create => Method::POST,
            Self::Update => Method::PUT,
            Self::Patch => Method::PATCH,
            Self::Delete => Method::DELETE,
        }
    }
}

/// A collection, an object in it, or that object's subresource.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub(super) resource: ApiResource,
    /// Empty for a cluster-wide kind, and for all namespaces.
    namespace: String,
    pub(super) name: Option<String>,
    subresource: Option<&'static str>,
}

impl Route {
    pub(crate) fn collection(resource: ApiResource, namespace: &str) -> Self {
        Self { resource, namespace: namespace.to_owned(), name: None, subresource: None }
    }

    pub(crate) fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    pub(super) fn object(object: &ObjectRef) -> Self {
        Self::collection(object.kind.resource(), &object.namespace).named(&object.name)
    }

    pub(super) fn subresource(self, subresource: &'static str) -> Self {
        Self { subresource: Some(subresource), ..self }
    }

    /// The path with placeholders for namespace and name, which keeps a metric label's cardinality
    /// low.
    pub(super) fn template(&self) -> String {
        self.path_with("{namespace}", "{name}")
    }

    fn path(&self) -> Result<String, String> {
        let namespace = match self.namespace.as_str() {
            "" => String::new(),
            namespace => segment(namespace)?,
        };
        let name = self.name.as_deref().map(segment).transpose()?;
        Ok(self.path_with(&namespace, &name.unwrap_or_default()))
    }

    fn path_with(&self, namespace: &str, name: &str) -> String {
        let root = if self.resource.group.is_empty() { "/api" } else { "/apis" };
        let mut segments = vec![root, &self.resource.api_version];
        if !self.namespace.is_empty() {
            segments.extend(["namespaces", namespace]);
        }
        segments.push(&self.resource.plural);
        segments.extend(self.name.as_ref().map(|_| name));
        segments.extend(self.subresource);
        segments.join("/")
    }
}

/// Rejects names that would change the path: the server decodes a path before it routes it, so no
/// encoding makes them safe.
fn segment(name: &str) -> Result<String, String> {
    if matches!(name, "" | "." | "..") || name.contains('/') {
        return Err(format!("{name:?} cannot be the name of an object"));
    }
    Ok(utf8_percent_encode(name, RESERVED).to_string())
}

/// One HTTP request to an API server.
pub(crate) struct ApiRequest {
    pub(super) verb: RbacVerb,
    pub(super) route: Route,
    pub(super) body: bytes::Bytes,
    query: Vec<(String, String)>,
}

impl ApiRequest {
    pub(crate) fn new(verb: RbacVerb, route: Route) -> Self {
        Self { verb, route, body: bytes::Bytes::new(), query: Vec::new() }
    }

    /// On the collection of the scope's kind, still without its selectors.
    pub(super) fn on_scope(verb: RbacVerb, scope: &Scope, control_namespace: &str) -> Self {
        let kind = scope.kind();
        let namespace = if kind.side() == Side::Control { control_namespace } else { "" };
        Self::new(verb, Route::collection(kind.resource(), namespace))
    }

    pub(crate) fn with_body(self, body: &Value) -> Self {
        Self { body: body.to_string().into(), ..self }
    }

    pub(super) fn with_query(
        mut self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.query.extend(pairs.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    pub(super) fn uri(&self) -> Result<String, String> {
        let path = self.route.path()?;
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        Ok(if query.is_empty() { path } else { format!("{path}?{query}") })
    }
}

/// The permission that the operation needs, such as `patch machines.machine.sapcloud.io/status`.
impl fmt::Display for ApiRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Route { resource, subresource, .. } = &self.route;
        write!(f, "{} {}", format!("{:?}", self.verb).to_lowercase(), resource.plural)?;
        if !resource.group.is_empty() {
            write!(f, ".{}", resource.group)?;
        }
        subresource.map_or(Ok(()), |subresource| write!(f, "/{subresource}"))
    }
}
