//! The control API: one route that takes a [`Command`] and answers with JSON.

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::driver::Cloud;
use super::{Fault, FaultId, Host, Settings};

pub(super) const PATH: &str = "/control";

#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    Vms,
    Totals,
    ResetPeak,
    RestartKubelets,
    Calls,
    Settings,
    SetSettings(Settings),
    Host { machine: String },
    SetHost { machine: String, host: Host },
    Inject(Fault),
    Clear(Option<FaultId>),
    Plant { machine: String, joins: bool },
    Vanish { machine: String },
    LetInVm { provider_id: String },
    RevealAll,
}

pub(super) fn routes(cloud: Cloud) -> Router {
    let handler = async |State(cloud): State<Cloud>, Json(command): Json<Command>| {
        execute(&cloud, command).map(Json).map_err(|cause| (StatusCode::NOT_FOUND, cause))
    };
    Router::new().route(PATH, post(handler)).with_state(cloud)
}

fn execute(cloud: &Cloud, command: Command) -> Result<Value, String> {
    if let Command::Host { machine }
    | Command::SetHost { machine, .. }
    | Command::Vanish { machine } = &command
        && cloud.state().fleet.of_machine(machine).is_empty()
    {
        return Err(format!("the machine {machine} has no VM"));
    }
    match command {
        Command::Vms => {
            return Ok(cloud.state().fleet.all().map(|vm| json!(vm.record)).collect());
        }
        Command::Totals => return Ok(json!(cloud.state().fleet.totals())),
        Command::Calls => return Ok(json!(cloud.state().calls)),
        Command::Settings => return Ok(json!(cloud.state().fleet.settings)),
        Command::Host { machine } => {
            let host = cloud.state().fleet.of_machine(&machine).first().map(|vm| vm.kubelet.host());
            return Ok(json!(host));
        }
        Command::Inject(fault) => return Ok(json!(cloud.state().faults.add(fault))),
        Command::Plant { machine, joins } => {
            return Ok(json!(cloud.state().fleet.plant(&machine, joins)));
        }
        Command::ResetPeak => cloud.state().fleet.reset_peak(),
        Command::RestartKubelets => cloud.state().fleet.restart_kubelets(),
        Command::SetSettings(settings) => cloud.state().fleet.settings = settings,
        Command::SetHost { machine, host } => {
            for vm in cloud.state().fleet.of_machine(&machine) {
                vm.kubelet.set_host(host.clone());
            }
        }
        Command::LetInVm { provider_id } => {
            let state = cloud.state();
            let vm = state.fleet.all().find(|vm| vm.record.provider_id == provider_id);
            let kubelet = &vm.ok_or_else(|| format!("there is no VM {provider_id}"))?.kubelet;
            kubelet.set_host(Host { joins: true, ..kubelet.host() });
        }
        Command::RevealAll => cloud.state().fleet.reveal_all(),
        Command::Clear(only) => cloud.clear_faults(only),
        Command::Vanish { machine } => drop(cloud.state().fleet.remove(&machine, |_| true)),
    }
    Ok(Value::Null)
}
