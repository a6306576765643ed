//! Names a class and its Secrets in an explanation. The plugin never reads a Secret.

use mcm_api::MachineClass;

use super::Explanation;
use crate::machine_controller::class::secret_references;
use crate::object::Meta;
use crate::store::Store;

fn secrets_of(class: &MachineClass) -> Vec<String> {
    let mut names = Vec::from_iter(secret_references(class).filter_map(|it| it.name.clone()));
    names.dedup();
    names
}

pub(super) fn name(class: &str, store: &Store, out: &mut Explanation) {
    out.class = Some(class.to_owned()).filter(|name| !name.is_empty());
    out.secrets = store.get::<MachineClass>(class).map(|it| secrets_of(it)).unwrap_or_default();
}

/// Advises a look at the class and its credentials, after the cloud has refused a call.
pub(super) fn advise_check(class: &str, store: &Store, out: &mut Explanation) {
    // A name that no object has is not validated, and so must not enter a command.
    let Some(class) = store.get::<MachineClass>(class) else {
        out.advice(format!("Check MachineClass {class:?}, and the credentials in its Secrets"));
        return;
    };
    let name = class.name();
    let advice = match &secrets_of(class)[..] {
        [] => format!("Check MachineClass {name}, which names no Secret"),
        [secret] => format!("Check MachineClass {name}, and the credentials in Secret {secret}"),
        several => format!(
            "Check MachineClass {name}, and the credentials in the Secrets {}",
            several.join(" and ")
        ),
    };
    out.command(&advice, format!("kubectl get machineclass {name} -o yaml"));
}
