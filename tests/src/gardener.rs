//! The command lines with which Gardener starts the two containers.

use crate::prelude::*;

/// The folder with the target's `kubeconfig` and `token`.
pub const TARGET_MOUNT: &str = "/var/run/secrets/gardener.cloud/shoot/generic-kubeconfig";

const MANAGER: &str = "
    --control-kubeconfig=inClusterConfig
    --machine-safety-overshooting-period=1m
    --namespace=<ns>
    --port=10258
    --safety-up=2
    --safety-down=1
    --target-kubeconfig=<target>
    --concurrent-syncs=30
    --kube-api-qps=150
    --kube-api-burst=200
    --v=3";

const SIDECAR: &str = "
    --control-kubeconfig=inClusterConfig
    --kube-api-qps=100
    --kube-api-burst=200
    --machine-creation-timeout=20m
    --machine-drain-timeout=2h
    --machine-health-timeout=10m
    --machine-safety-apiserver-statuscheck-timeout=30s
    --machine-safety-apiserver-statuscheck-period=1m
    --machine-safety-orphan-vms-period=30m
    --namespace=<ns>
    --port=10259
    --target-kubeconfig=<target>
    --v=3";

/// They name no address, so a controller that gets only these listens on all.
pub fn arguments(controller: Binary) -> Vec<String> {
    let list = if controller == Binary::Set { MANAGER } else { SIDECAR };
    let list = list.replace("<ns>", NAMESPACE);
    let list = list.replace("<target>", &format!("{TARGET_MOUNT}/kubeconfig"));
    list.split_whitespace().map(str::to_owned).collect()
}
