apiVersion: v2
name: machine-controller-manager
description: The two controllers that turn MachineDeployments into VMs and Nodes
type: application
version: 0.1.0
appVersion: 0.1.0
# A provider's sidecar is an init container that keeps running.
kubeVersion: ">=1.29.0-0"
