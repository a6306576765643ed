# The demo's deployment, pointed at an image whose Nodes fail, and guarded by a canary.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: workers-v3
  namespace: default
provider: sim
providerSpec:
  image: linux-3
secretRef:
  name: workers
  namespace: default
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: workers
  namespace: default
  annotations:
    # One new machine has to run for ten minutes before any old one goes.
    machine.sapcloud.io/rollout-canary: "1"
spec:
  replicas: 3
  revisionHistoryLimit: 0
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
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
        name: workers-v3
      nodeTemplate:
        metadata:
          labels:
            worker.gardener.cloud/pool: workers
