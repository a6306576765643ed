//! The control API: one route that takes a [`ControlCommand`] and answers with JSON.

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::driver::SimulatedCloud;
use super::{Fault, FaultId, Host, Settings};

pub(super) const PATH: &str = "/control";

#[derive(Serialize, Deserialize)]
pub(super) enum ControlCommand {
    Vms,
    Totals,
    RestartKubelets,
    Calls,
    Settings,
    SetSettings(Settings),
    Host { machine: String },
    SetHost { machine: String, host: Host },
    SetNetwork { class: String, is_cut: bool },
    Faults,
    Inject(Fault),
    Clear(Option<FaultId>),
    Plant { machine: String, joins: bool },
    Vanish { machine: String },
    LetInVm { provider_id: String },
    RevealAll,
}

pub(super) fn routes(cloud: SimulatedCloud) -> Router {
    let handler = async |State(cloud): State<SimulatedCloud>,
                         Json(command): Json<ControlCommand>| {
        execute(&cloud, command).map(Json).map_err(|cause| (StatusCode::NOT_FOUND, cause))
    };
    Router::new().route(PATH, post(handler)).with_state(cloud)
}

fn execute(cloud: &SimulatedCloud, command: ControlCommand) -> Result<Value, String> {
    if let ControlCommand::Host { machine }
    | ControlCommand::SetHost { machine, .. }
    | ControlCommand::Vanish { machine } = &command
        && cloud.state().fleet.of_machine(machine).is_empty()
    {
        return Err(format!("the machine {machine} has no VM"));
    }
    match command {
        ControlCommand::Vms => {
            return Ok(cloud.state().fleet.all().map(|vm| json!(vm.record)).collect());
        }
        ControlCommand::Totals => return Ok(json!(cloud.state().fleet.totals())),
        ControlCommand::Calls => return Ok(json!(cloud.state().calls)),
        ControlCommand::Settings => return Ok(json!(cloud.state().fleet.settings)),
        ControlCommand::Host { machine } => {
            let host = cloud.state().fleet.of_machine(&machine).first().map(|vm| vm.kubelet.host());
            return Ok(json!(host));
        }
        ControlCommand::Faults => return Ok(json!(cloud.state().faults.active())),
        ControlCommand::Inject(fault) => return Ok(json!(cloud.state().faults.add(fault))),
        ControlCommand::Plant { machine, joins } => {
            return Ok(json!(cloud.state().fleet.plant(&machine, joins)));
        }
        ControlCommand::RestartKubelets => cloud.state().fleet.restart_kubelets(),
        ControlCommand::SetSettings(settings) => cloud.state().fleet.settings = settings,
        ControlCommand::SetHost { machine, host } => {
            for vm in cloud.state().fleet.of_machine(&machine) {
                vm.kubelet.set_host(host.clone());
            }
        }
        ControlCommand::SetNetwork { class, is_cut } => {
            cloud.state().fleet.set_network(class, is_cut);
        }
        ControlCommand::LetInVm { provider_id } => {
            let state = cloud.state();
            let vm = state.fleet.all().find(|vm| vm.record.provider_id == provider_id);
            let kubelet = &vm.ok_or_else(|| format!("there is no VM {provider_id}"))?.kubelet;
            kubelet.set_host(Host { joins: true, ..kubelet.host() });
        }
        ControlCommand::RevealAll => cloud.state().fleet.reveal_all(),
        ControlCommand::Clear(only) => cloud.clear_faults(only),
        ControlCommand::Vanish { machine } => cloud.state().fleet.vanish(&machine),
    }
    Ok(Value::Null)
}
