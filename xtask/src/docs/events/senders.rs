//! Finds every Event that the controllers' source can send, and compares that with the catalogue.
//!
//! A reason must be a string literal or a constant. It may be passed on only by a function named
//! `warn`, or be chosen by one named `event_reason`. Anything else is reported, so no reason
//! escapes the comparison.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use syn::visit::{self, Visit};
use syn::{Expr, ExprLit, FieldValue, Lit, Member};
use walkdir::WalkDir;
use xtask::workspace::root;

use super::catalogue::{EVENTS, EventInfo, EventSource, EventSubject};

const FOLDERS: [&str; 2] = ["crates/mcm-core/src", "crates/mcm-k8s/src"];
const FORWARDER: &str = "warn";
const CHOOSER: &str = "event_reason";

/// A place that sends an Event. `None` stands for what the source does not show there.
#[derive(Debug)]
struct SentEvent {
    reason: Option<String>,
    is_warning: Option<bool>,
    subject: Option<EventSubject>,
    source: Option<EventSource>,
    place: String,
}

impl SentEvent {
    fn is_listed_as(&self, info: &EventInfo) -> bool {
        self.reason.as_deref() == Some(info.reason)
            && self.is_warning.is_none_or(|it| it == info.is_warning)
            && self.subject.is_none_or(|it| info.on.contains(&it))
            && self.source.is_none_or(|it| [it, EventSource::Both].contains(&info.source))
    }
}

#[derive(Default)]
struct StringConstants(HashMap<String, String>);

impl Visit<'_> for StringConstants {
    fn visit_item_const(&mut self, item: &syn::ItemConst) {
        self.0.extend(literal(&item.expr).map(|value| (item.ident.to_string(), value)));
    }
}

struct EventFinder<'a> {
    constants: &'a StringConstants,
    path: &'a Path,
    function: String,
    calls_chooser: bool,
    sent: Vec<SentEvent>,
}

impl EventFinder<'_> {
    fn note(&mut self, reason: Option<String>, is_warning: Option<bool>, object: Option<&Expr>) {
        if reason.is_none() && (self.function == FORWARDER || self.calls_chooser) {
            return;
        }
        let source = self.path.iter().find_map(|folder| match folder.to_str()? {
            "machine_controller" => Some(EventSource::MachineController),
            "set_controller" | "autoscaler" => Some(EventSource::SetController),
            _ => None,
        });
        let place = format!("{} in {}", self.function, self.path.display());
        let subject = object.and_then(subject_of);
        self.sent.push(SentEvent { reason, is_warning, subject, source, place });
    }

    fn value_of(&self, reason: &Expr) -> Option<String> {
        literal(reason).or_else(|| self.constants.0.get(&name_of(reason)?).cloned())
    }
}

impl Visit<'_> for EventFinder<'_> {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_signature(&mut self, signature: &syn::Signature) {
        (self.function, self.calls_chooser) = (signature.ident.to_string(), false);
    }

    fn visit_lit_str(&mut self, text: &syn::LitStr) {
        // Doc comments are string literals too, and have spaces.
        if self.function == CHOOSER && !text.value().contains(' ') {
            self.note(Some(text.value()), None, None);
        }
    }

    fn visit_expr(&mut self, expr: &Expr) {
        let (callee, arguments) = match expr {
            Expr::Call(call) => (name_of(&call.func), Vec::from_iter(&call.args)),
            Expr::MethodCall(call) => (Some(call.method.to_string()), Vec::from_iter(&call.args)),
            _ => (None, Vec::new()),
        };
        self.calls_chooser |= callee.as_deref() == Some(CHOOSER);
        match (expr, &arguments[..]) {
            (Expr::Call(call), [object, reason, ..]) if constructor(&call.func).is_some() => {
                return self.note(self.value_of(reason), constructor(&call.func), Some(object));
            }
            (_, [reason, _]) if callee.as_deref() == Some(FORWARDER) => {
                self.note(self.value_of(reason), Some(true), None);
            }
            // A constructor that is not called on the spot hides its reason.
            _ if constructor(expr).is_some() => self.note(None, None, None),
            (Expr::Struct(record), _) => {
                if let Some(reason) = reason_field(record) {
                    self.note(self.value_of(reason), None, None);
                }
            }
            _ => {}
        }
        visit::visit_expr(self, expr);
    }
}

/// For `Event::normal` and `Event::warning`, whether it is the latter.
fn constructor(expr: &Expr) -> Option<bool> {
    let Expr::Path(path) = expr else { return None };
    match Vec::from_iter(path.path.segments.iter().map(|it| &it.ident))[..] {
        [.., type_, name] if type_ == "Event" && (name == "normal" || name == "warning") => {
            Some(name == "warning")
        }
        _ => None,
    }
}

/// The reason of an Event that is built field by field.
fn reason_field(record: &syn::ExprStruct) -> Option<&Expr> {
    let type_ = &record.path.segments.last()?.ident;
    let is_reason = |it: &&FieldValue| matches!(&it.member, Member::Named(it) if it == "reason");
    let reason = &record.fields.iter().find(is_reason)?.expr;
    // Only the API's own type, into which the runtime copies each Event, has an optional reason.
    let is_copy = matches!(reason, Expr::Call(it) if name_of(&it.func).as_deref() == Some("Some"));
    ((type_ == "Event" || type_ == "EventRecord") && !is_copy).then_some(reason)
}

/// The kind of an Event's object, where the name of the variable tells it.
fn subject_of(object: &Expr) -> Option<EventSubject> {
    match name_of(object)?.as_str() {
        "machine" | "original" => Some(EventSubject::Machine),
        "set" => Some(EventSubject::Set),
        "deployment" => Some(EventSubject::Deployment),
        "class" => Some(EventSubject::Class),
        _ => None,
    }
}

/// The last name of a path or of a field access.
fn name_of(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Path(path) => Some(path.path.segments.last()?.ident.to_string()),
        Expr::Field(syn::ExprField { member: Member::Named(name), .. }) => Some(name.to_string()),
        _ => None,
    }
}

fn literal(expr: &Expr) -> Option<String> {
    let Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) = expr else { return None };
    Some(text.value())
}

fn disagreements(files: &[(PathBuf, syn::File)], catalogue: &[EventInfo]) -> Vec<String> {
    let (mut constants, mut sent) = (StringConstants::default(), Vec::new());
    files.iter().for_each(|(_, file)| constants.visit_file(file));
    for (path, file) in files {
        let (constants, function) = (&constants, String::new());
        let mut finder = EventFinder { constants, path, function, calls_chooser: false, sent };
        finder.visit_file(file);
        sent = finder.sent;
    }
    let unlisted = sent.iter().filter(|event| !catalogue.iter().any(|it| event.is_listed_as(it)));
    let unlisted = unlisted.map(|SentEvent { reason, place, .. }| match reason {
        Some(reason) => format!("{reason} is not listed as {place} sends it"),
        None => format!("{place} sends a reason that is neither a literal nor a constant"),
    });
    let unsent = catalogue.iter().filter(|info| !sent.iter().any(|it| it.is_listed_as(info)));
    unlisted
        .chain(unsent.map(|it| format!("{} is never sent as it is listed", it.reason)))
        .collect()
}

#[test]
fn the_catalogue_lists_exactly_the_events_that_are_sent() -> Result<()> {
    let mut files = Vec::new();
    let is_product = |entry: &walkdir::DirEntry| {
        entry.path().file_stem().is_none_or(|name| name != "tests" && name != "testing")
    };
    for folder in FOLDERS {
        for entry in WalkDir::new(root().join(folder)).into_iter().filter_entry(is_product) {
            let path = entry?.into_path();
            if path.extension().is_some_and(|it| it == "rs") {
                let file = syn::parse_file(&fs::read_to_string(&path)?)?;
                files.push((path.strip_prefix(root())?.to_owned(), file));
            }
        }
    }
    let found = disagreements(&files, EVENTS).join("\n");
    assert!(found.is_empty(), "xtask/src/docs/events/catalogue.rs is out of date:\n{found}");
    Ok(())
}

#[test]
fn every_sort_of_disagreement_is_found() -> Result<()> {
    let listed = [EventInfo {
        reason: "Stuck",
        is_warning: true,
        on: &[EventSubject::Machine],
        source: EventSource::MachineController,
        meaning: "",
    }];
    let (machines, sets) = ("machine_controller/a.rs", "set_controller/a.rs");
    let (unlisted, unsent, hidden) = ("is not listed", "is never sent", "neither a literal");
    let cases: [(&str, &str, &[&str]); 13] = [
        (machines, r#"Event::warning(ctx.machine, "Stuck", text)"#, &[]),
        (machines, r#"const WHY: &str = "Stuck"; ctx.warn(WHY, text)"#, &[]),
        (machines, r#"fn event_reason() { Some("Stuck") }"#, &[]),
        (machines, r#"Event { reason: "Stuck", message }"#, &[]),
        (machines, "Event { reason, message }", &[hidden, unsent]),
        (machines, "", &[unsent]),
        (machines, r#"mod tests { fn t() { ctx.warn("Stuck", text) } }"#, &[unsent]),
        (machines, r#"ctx.warn("Stuck", text); ctx.warn("New", text)"#, &[unlisted]),
        (machines, r#"Event::normal(machine, "Stuck", text)"#, &[unlisted, unsent]),
        (machines, r#"Event::warning(class, "Stuck", text)"#, &[unlisted, unsent]),
        (sets, r#"Event::warning(machine, "Stuck", text)"#, &[unlisted, unsent]),
        (machines, "Event::warning(machine, why, text)", &[hidden, unsent]),
        (machines, "let send = Event::warning;", &[hidden, unsent]),
    ];
    for (path, body, want) in cases {
        let file = syn::parse_file(&format!("fn reconcile() {{ {body} }}"))?;
        let found = disagreements(&[(path.into(), file)], &listed);
        let is_as_wanted = found.iter().zip(want).all(|(found, want)| found.contains(want));
        assert!(found.len() == want.len() && is_as_wanted, "{body}: {found:?}");
    }
    Ok(())
}
