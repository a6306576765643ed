//! A leader publishes its settings in an annotation of its Lease, which it writes anyway. The
//! kubectl plugin reads them from there.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use mcm_api::keys::annotation::SETTINGS;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::object::Meta;
use crate::object::time::{after, minutes, seconds, stamp};

/// Allows for skew between the leader's clock and the reader's.
const CLOCK_MARGIN: SignedDuration = minutes(1);

/// A controller's settings, ready to be put on its Lease.
#[derive(Clone, Debug)]
pub struct PublishedSettings(Value);

#[derive(Deserialize)]
struct PublishedAnnotation<S> {
    /// Who published. Another implementation that takes the Lease over leaves the annotation in
    /// place.
    holder: String,
    settings: S,
}

impl PublishedSettings {
    /// Takes a [`MachineSettings`](crate::MachineSettings) or a [`SetSettings`](crate::SetSettings).
    pub fn of(settings: &impl Serialize) -> Self {
        Self(serde_json::to_value(settings).unwrap_or_default())
    }

    /// Says on the Lease that its holder has these settings.
    pub fn put_on(&self, lease: &mut Lease) {
        let text = json!({"holder": holder(lease), "settings": self.0}).to_string();
        lease.set_annotation(SETTINGS, text);
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

/// The settings of the Lease's holder, or else a note that the defaults are assumed.
pub(crate) fn read<S: DeserializeOwned>(
    lease: Option<&Lease>,
    program: &str,
    now: Timestamp,
    notes: &mut Vec<String>,
) -> Option<S> {
    if let Some(since) = lease.and_then(|lease| abandoned_since(lease, now)) {
        notes.push(format!(
            "The Lease of {program} has had no leader since {since}. Unless one runs without leader \
             election, its work waits."
        ));
    }
    let published = lease.and_then(|lease| {
        let stored: PublishedAnnotation<S> =
            serde_json::from_str(lease.annotation(SETTINGS)?).ok()?;
        (stored.holder == holder(lease) && !stored.holder.is_empty()).then_some(stored.settings)
    });
    if published.is_none() {
        notes.push(format!(
            "Default flags are assumed for {program}: no leader's settings can be read from its \
             Lease."
        ));
    }
    published
}

pub(crate) fn abandoned_since(lease: &Lease, now: Timestamp) -> Option<Timestamp> {
    let spec = lease.spec.as_ref()?;
    let renewed = spec.renew_time.as_ref()?.0;
    let term = seconds(spec.lease_duration_seconds.unwrap_or(0).into());
    let has_lapsed = now > after(renewed, term.saturating_add(CLOCK_MARGIN));
    (has_lapsed || holder(lease).is_empty()).then(|| stamp(renewed).0)
}
