//! Keeps our finalizer on MachineClasses and Secrets while deleting a VM may need them.

use k8s_openapi::api::core::v1::Secret;
use mcm_api::keys::finalizer;
use mcm_api::{Machine, MachineClass};

use super::class::names_secret;
use crate::engine::View;
use crate::object::{Kind, Meta, Scope, Typed};
use crate::plan::{Plan, Step};
use crate::store::Index;

pub(super) fn plan_class(view: View<'_>, class: &MachineClass) -> Plan {
    let needed = view.store.find::<Machine>(Index::Class, class.name()).next().is_some();
    keep_while(view, class, finalizer::MANAGER, needed, Kind::Machine)
}

pub(super) fn plan_secret(view: View<'_>, secret: &Secret) -> Plan {
    let needed = view.store.all::<MachineClass>().any(|class| names_secret(class, secret.name()));
    keep_while(view, secret, finalizer::SECRET, needed, Kind::MachineClass)
}

fn keep_while<K: Typed>(view: View<'_>, object: &K, name: &str, needed: bool, users: Kind) -> Plan {
    let mut plan = Plan::default();
    match (needed, object.has_finalizer(name)) {
        (true, false) if !object.is_deleting() => {
            plan.push(Step::edit(object, |object| object.add_finalizer(name)));
        }
        // The cache may lack a new user of the object, so a live list comes first.
        (false, true) if view.refresh_all(Scope::All(users), &mut plan).is_continue() => {
            plan.push(Step::edit(object, |object| object.remove_finalizer(name)));
        }
        _ => {}
    }
    plan
}
