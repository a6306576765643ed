use std::collections::BTreeMap;
use std::fmt;

use mcm_api::text::escape;

use crate::Rule;

/// What became of one [`Rule`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The driver keeps the rule.
    Kept,
    /// The driver breaks the rule, in the way that the text says.
    Broken(String),
    /// The driver departs from the rule in a way that the controller can live with.
    Warning {
        /// What the driver did.
        seen: String,
        /// What that costs.
        lost: &'static str,
    },
    /// The rule needs this, such as an optional call, and the driver has none. That is allowed.
    Unimplemented(&'static str),
    /// The check did not get that far.
    NotReached,
}

/// The outcome of a check. `Display` gives all of it in plain words.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Report {
    verdicts: BTreeMap<Rule, Verdict>,
    pub(crate) leftovers: Vec<String>,
    pub(crate) stopped: bool,
}

impl Report {
    /// Whether the check ran to its end, found no rule broken and left no VM behind.
    pub fn passed(&self) -> bool {
        !self.stopped && self.broken().is_empty() && self.leftovers.is_empty()
    }

    /// What became of `rule`.
    pub fn verdict(&self, rule: Rule) -> &Verdict {
        self.verdicts.get(&rule).unwrap_or(&Verdict::NotReached)
    }

    /// The rules that the driver breaks.
    pub fn broken(&self) -> Vec<Rule> {
        let is_broken = |rule: &Rule| matches!(self.verdict(*rule), Verdict::Broken(_));
        Rule::ALL.iter().copied().filter(is_broken).collect()
    }

    /// The rules from which the driver departs without failing.
    pub fn warnings(&self) -> Vec<Rule> {
        let is_warning = |rule: &Rule| matches!(self.verdict(*rule), Verdict::Warning { .. });
        Rule::ALL.iter().copied().filter(is_warning).collect()
    }

    /// The machines whose VMs may still exist and cost money, each with the reason.
    pub fn leftovers(&self) -> &[String] {
        &self.leftovers
    }

    /// A rule is tried several times. Its first breach stands, or else its first warning.
    pub(crate) fn record(&mut self, rule: Rule, verdict: Verdict) {
        match (self.verdict(rule), &verdict) {
            (Verdict::Broken(_), _) => {}
            (Verdict::Warning { .. }, new) if !matches!(new, Verdict::Broken(_)) => {}
            _ => drop(self.verdicts.insert(rule, verdict)),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rule in Rule::ALL {
            match self.verdict(*rule) {
                Verdict::Kept => writeln!(f, "ok           {rule}"),
                Verdict::Broken(how) => {
                    writeln!(f, "BROKEN       {rule}\n             {}", escape(how))
                }
                Verdict::Warning { seen, lost } => {
                    writeln!(f, "warning      {rule}\n             {}", escape(seen))?;
                    writeln!(f, "             So {lost}.")
                }
                Verdict::Unimplemented(call) => writeln!(f, "optional     {rule} (no {call})"),
                Verdict::NotReached => writeln!(f, "not reached  {rule}"),
            }?;
        }
        for leftover in &self.leftovers {
            writeln!(f, "LEFT BEHIND  {}", escape(leftover))?;
        }
        match self.broken().len() {
            _ if self.passed() => match self.warnings().len() {
                0 => write!(f, "The driver passes."),
                1 => write!(f, "The driver passes, with 1 warning."),
                count => write!(f, "The driver passes, with {count} warnings."),
            },
            _ if self.stopped => write!(f, "The check was stopped before its end."),
            0 => write!(f, "The driver fails: it left VMs behind."),
            count => write!(f, "The driver fails {count} of {} rules.", Rule::ALL.len()),
        }
    }
}
