//! Settings with which the cloud answers as the driver of a real one does.

use std::time::Duration;

use super::{IdForm, RepeatedCreate, Settings, VmLookup};

/// Stands in for the minutes for which some drivers wait inside a call.
const WAIT: Duration = Duration::from_secs(1);

/// A real driver. `docs/reference/clouds.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Preset {
    Azure,
    Gcp,
    OpenStack,
    Alicloud,
    Stackit,
    Hetzner,
}

impl Preset {
    pub const ALL: [Self; 6] =
        [Self::Azure, Self::Gcp, Self::OpenStack, Self::Alicloud, Self::Stackit, Self::Hetzner];

    /// Replaces all of the driver's behaviour in `settings`, and keeps that of the hosts.
    pub fn apply(self, settings: &mut Settings) {
        let host = std::mem::take(&mut settings.host);
        let common = Settings { host, lacks_initialization: true, ..Settings::default() };
        *settings = match self {
            Self::Azure => Settings {
                lookup: VmLookup::NameOnly,
                id_form: IdForm::FromName,
                lists_leftovers: true,
                deletes_absent_vms: true,
                delete_wait: WAIT,
                ..common
            },
            Self::Gcp => Settings {
                lookup: VmLookup::NameOnly,
                id_form: IdForm::FromName,
                repeated_create: RepeatedCreate::Fails,
                ..common
            },
            Self::OpenStack => Settings {
                lookup: VmLookup::NoStatus,
                deletes_absent_vms: true,
                create_wait: WAIT,
                delete_wait: WAIT,
                ..common
            },
            Self::Alicloud => Settings {
                lookup: VmLookup::StatusByName,
                repeated_create: RepeatedCreate::MakesTwin,
                node_name_prefix: "iz-".to_owned(),
                ..common
            },
            Self::Stackit => {
                Settings { lookup: VmLookup::StatusNeedsId, deletes_absent_vms: true, ..common }
            }
            Self::Hetzner => Settings {
                repeated_create: RepeatedCreate::DestroysVm,
                status_hides_errors: true,
                status_zeroes_id: true,
                deletes_absent_vms: true,
                ..common
            },
        };
    }
}
