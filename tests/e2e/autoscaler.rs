//! The endpoint for the stock cluster-autoscaler, through a gRPC client.

mod access;
mod client;
mod deletion;
mod errors;
mod groups;
mod growth;

use mcm_autoscaler::wire;
use mcm_e2e::autoscaling::AutoscalerServer;
use mcm_e2e::prelude::*;
use tonic::Code as Grpc;

use self::client::{Client, GrpcResult};

const POOL: &str = "pool";

/// The last part keeps the port reserved.
async fn serve(builder: WorldBuilder) -> Result<(World, Client, AutoscalerServer)> {
    let world = builder.without(Binary::Set).start().await?;
    let endpoint = world.serve_autoscaler()?;
    world.start_controller(Binary::Set).await?;
    let (address, own) = (endpoint.address(), &endpoint.certificates);
    let connect = async || Client::over_tls(&address, own, Some(own)).await.map(Some);
    let client = world.eventually("the endpoint answers", connect).await?;
    Ok((world, client, endpoint))
}

fn code<T>(answer: GrpcResult<T>) -> Grpc {
    answer.map_or_else(|status| status.code(), |_| Grpc::Ok)
}

fn node(name: &str, provider_id: &str) -> wire::NodeMessage {
    wire::NodeMessage { name: name.into(), provider_id: provider_id.into(), ..Default::default() }
}

/// The Node of a machine that has joined.
fn real(machine: &Machine) -> wire::NodeMessage {
    node(machine.node_name().unwrap_or_default(), &machine.spec.provider_id)
}

/// What the autoscaler makes of an instance that has no Node.
fn fake(machine: &Machine, reason: &str) -> wire::NodeMessage {
    let id = format!("requested://{}", machine.name_any());
    let key = "k8s.io/cluster-autoscaler/fake-node-reason".to_owned();
    wire::NodeMessage { annotations: [(key, reason.to_owned())].into(), ..node(&id, &id) }
}

async fn replicas(world: &World, pool: &str) -> Result<i32> {
    Ok(world.get::<MachineDeployment>(pool).await?.spec.replicas)
}

async fn machines_of(world: &World, pool: &str) -> Result<Vec<Machine>> {
    world.select(&format!("name={pool}")).await
}

/// Waits until the group's instances are in exactly these states, in alphabetical order.
async fn wait_for_states(world: &World, client: &Client, pool: &str, want: &[&str]) -> Result<()> {
    let check = async || {
        let states = client.states(pool).await?;
        ensure!(states == want, "they are {states:?}");
        Ok(())
    };
    world.eventually(&format!("the instances of {pool} are {want:?}"), check).await
}
