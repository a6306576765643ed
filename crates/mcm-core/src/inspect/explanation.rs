//! The answer to "why is it like this, and what now?".

use jiff::Timestamp;
use serde::Serialize;

use crate::object::time::stamp;
use crate::object::{Meta, Typed};

/// How a Machine or MachineDeployment stands. Its texts quote the cluster, unescaped.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Explanation {
    /// The object's kind.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its situation, as one word.
    pub reason: &'static str,
    /// Whether that deserves a person's attention.
    #[serde(rename = "amiss")]
    pub is_problem: bool,
    /// Its situation, for people.
    pub state: String,
    /// What it waits for.
    pub waits_for: Vec<String>,
    /// The timeouts that run.
    pub timeouts: Vec<Timeout>,
    /// What happens if nobody steps in.
    pub next: Vec<String>,
    /// What the operator can do.
    pub remedies: Vec<Remedy>,
}

/// A timeout that runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Timeout {
    /// Which one it is.
    pub name: &'static str,
    /// When it ends.
    pub ends: Timestamp,
    /// What happens then.
    #[serde(rename = "then")]
    pub effect: String,
}

/// Something that the operator can do.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Remedy {
    /// What it is, or what the command is for.
    pub advice: String,
    /// A command for the control cluster, without the flags that choose cluster and namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl Explanation {
    pub(crate) fn of<K: Typed>(object: &K) -> Self {
        Self {
            kind: K::kind(&()).into_owned(),
            name: object.name().to_owned(),
            reason: "",
            is_problem: false,
            state: String::new(),
            waits_for: Vec::new(),
            timeouts: Vec::new(),
            next: Vec::new(),
            remedies: Vec::new(),
        }
    }

    pub(crate) fn state(&mut self, reason: &'static str, state: impl Into<String>) -> &mut Self {
        (self.reason, self.state, self.is_problem) = (reason, state.into(), false);
        self
    }

    pub(crate) fn problem(&mut self, reason: &'static str, state: impl Into<String>) -> &mut Self {
        self.state(reason, state).is_problem = true;
        self
    }

    pub(crate) fn waits_for(&mut self, what: impl Into<String>) -> &mut Self {
        self.waits_for.push(what.into());
        self
    }

    pub(crate) fn timeout(
        &mut self,
        name: &'static str,
        ends: Timestamp,
        effect: &str,
    ) -> &mut Self {
        self.timeouts.push(Timeout { name, ends: stamp(ends).0, effect: effect.to_owned() });
        self
    }

    pub(crate) fn next(&mut self, what: impl Into<String>) -> &mut Self {
        self.next.push(what.into());
        self
    }

    pub(crate) fn advice(&mut self, advice: impl Into<String>) -> &mut Self {
        self.remedies.push(Remedy { advice: advice.into(), command: None });
        self
    }

    /// The command must quote nothing but names and keys that the API server has validated.
    pub(crate) fn command(&mut self, advice: &str, command: String) -> &mut Self {
        self.remedies.push(Remedy { advice: advice.to_owned(), command: Some(command) });
        self
    }
}
