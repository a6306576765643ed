//! The manual's tables of Events, from the catalogue.

mod catalogue;
#[cfg(test)]
mod senders;

use self::catalogue::{EVENTS, EventInfo, EventSource, EventSubject};
use super::row;

const SECTIONS: [(EventSubject, &str); 6] = [
    (EventSubject::Machine, "On a Machine"),
    (EventSubject::Set, "On a MachineSet"),
    (EventSubject::Deployment, "On a MachineDeployment"),
    (EventSubject::Class, "On a MachineClass"),
    (EventSubject::Secret, "On a Secret"),
    (EventSubject::Lease, "On a Lease"),
];

pub(super) fn tables() -> String {
    let table = |(subject, title): (EventSubject, &str)| {
        let mut events = Vec::from_iter(EVENTS.iter().filter(|it| it.on.contains(&subject)));
        events.sort_by_key(|it| it.reason);
        let rows: String = events.into_iter().map(event_row).collect();
        format!("## {title}\n\n| Reason | Type | Sent by | Meaning |\n|-|-|-|-|\n{rows}\n")
    };
    SECTIONS.map(table).concat()
}

fn event_row(info: &EventInfo) -> String {
    let type_ = if info.is_warning { "Warning" } else { "Normal" };
    let source = match info.source {
        EventSource::MachineController => "machine controller",
        EventSource::SetController => "set controller",
        EventSource::Both => "both",
    };
    row(&[&format!("`{}`", info.reason), type_, source, info.meaning])
}
