apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: workers
spec:
  replicas: 3
  # How many earlier templates `kubectl mcm rollout undo` can return to.
  revisionHistoryLimit: 5
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  # Gardener's autoscaler finds a pool's machines by the label `name`, which must be its name.
  selector:
    matchLabels:
      name: workers
  template:
    metadata:
      labels:
        name: workers
    spec:
      class:
        kind: MachineClass
        name: workers-v1
      nodeTemplate:
        metadata:
          labels:
            worker.gardener.cloud/pool: workers
