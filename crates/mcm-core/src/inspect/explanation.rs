//! The result of `kubectl mcm explain`, and the methods that build it.

use jiff::Timestamp;
use serde::Serialize;

use super::SettingInForce;
use crate::object::Typed;
use crate::object::time::stamp;

/// The state of a Machine or MachineDeployment. Its texts include unescaped cluster data.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub kind: String,
    pub name: String,
    /// The state as one CamelCase word, like a condition's reason.
    pub reason: &'static str,
    /// Whether the state needs an operator's attention.
    #[serde(rename = "amiss")]
    pub is_problem: bool,
    /// Whether the state is common in a healthy rollout, so that `status` shows it as a mere note.
    #[serde(skip)]
    pub is_routine: bool,
    /// The state as a message.
    pub state: String,
    /// The name of the machine's class, or of that in the deployment's template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The names of that class's Secrets, if the class can be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    pub waits_for: Vec<String>,
    pub timeouts: Vec<Timeout>,
    /// What happens if nobody intervenes.
    pub next: Vec<String>,
    /// What the operator can do.
    pub remedies: Vec<Remedy>,
    /// Invalid values, and keys that are nearly ours.
    pub warnings: Vec<String>,
    /// For a name that is gone, the machines that went under it before.
    #[serde(skip)]
    pub earlier: Vec<String>,
    /// A deployment's settings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<SettingInForce>,
}

/// A running timeout.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Timeout {
    /// Its name, such as `drain timeout`.
    pub name: &'static str,
    /// When it expires.
    pub ends: Timestamp,
    /// What happens when it expires.
    #[serde(rename = "then")]
    pub effect: String,
}

/// Something that the operator can do.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remedy {
    /// What to do, or what the command is for.
    pub advice: String,
    /// A command, without the flags that choose cluster and namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Whether the command is for the target cluster, and not the control cluster.
    #[serde(skip)]
    pub is_for_target: bool,
}

impl Explanation {
    pub(crate) fn of<K: Typed>(object: &K) -> Self {
        Self { kind: K::kind(&()).into_owned(), name: object.name().to_owned(), ..Self::default() }
    }

    /// Sets a state that is part of normal operation.
    pub(crate) fn state(&mut self, reason: &'static str, state: impl Into<String>) -> &mut Self {
        (self.reason, self.state) = (reason, state.into());
        (self.is_problem, self.is_routine) = (false, false);
        // A driver's error has no full stop, and other sentences may follow the state.
        if !self.state.is_empty() && !self.state.ends_with(['.', '!', '?', '…']) {
            self.state.push('.');
        }
        self
    }

    /// Adds that a controller has left its work undone, which makes any state a problem.
    pub(crate) fn stall(&mut self, stall: &str, controller: &str) {
        self.problem(self.reason, format!("{stall} {}", self.state).trim_end());
        self.advice(format!("Check that {controller} runs and has a leader, and read its log"));
    }

    /// Sets a state that needs an operator's attention.
    pub(crate) fn problem(&mut self, reason: &'static str, state: impl Into<String>) -> &mut Self {
        self.state(reason, state).is_problem = true;
        self
    }

    pub(crate) fn waits_for(&mut self, what: impl Into<String>) -> &mut Self {
        add_once(&mut self.waits_for, what.into());
        self
    }

    pub(crate) fn timeout(
        &mut self,
        name: &'static str,
        ends: Timestamp,
        effect: &str,
    ) -> &mut Self {
        add_once(
            &mut self.timeouts,
            Timeout { name, ends: stamp(ends).0, effect: effect.to_owned() },
        );
        self
    }

    pub(crate) fn next(&mut self, what: impl Into<String>) -> &mut Self {
        self.next.push(what.into());
        self
    }

    pub(crate) fn advice(&mut self, advice: impl Into<String>) -> &mut Self {
        let remedy = Remedy { advice: advice.into(), command: None, is_for_target: false };
        add_once(&mut self.remedies, remedy);
        self
    }

    /// Operators paste the command, so it may only include names and keys validated by the API
    /// server.
    pub(crate) fn command(&mut self, advice: &str, command: String) -> &mut Self {
        self.add_command(advice, command, false)
    }

    /// Like [`Self::command`], for the cluster of the Nodes.
    pub(crate) fn target_command(&mut self, advice: &str, command: String) -> &mut Self {
        self.add_command(advice, command, true)
    }

    fn add_command(&mut self, advice: &str, command: String, is_for_target: bool) -> &mut Self {
        if self.remedies.iter().all(|it| it.command.as_ref() != Some(&command)) {
            let (advice, command) = (advice.to_owned(), Some(command));
            self.remedies.push(Remedy { advice, command, is_for_target });
        }
        self
    }

    /// Suggests the Events of the object that is being explained.
    pub(crate) fn events(&mut self, advice: &str) -> &mut Self {
        let command = format!("kubectl events --for {}/{}", self.kind.to_lowercase(), self.name);
        self.command(advice, command)
    }

    pub(crate) fn warn_of(&mut self, warnings: Vec<String>) {
        if !warnings.is_empty() {
            self.is_problem = true;
            self.advice("Correct the keys and values that the warnings name");
        }
        self.warnings.extend(warnings);
    }
}

/// Several machines, or a machine and its rollout, often wait for the same thing.
fn add_once<T: PartialEq>(list: &mut Vec<T>, entry: T) {
    if !list.contains(&entry) {
        list.push(entry);
    }
}
