# machine-deployment.yaml, with one failed machine at a time kept for inspection. It is drained and
# not replaced. Applying this starts no rollout. See docs/reference/preservation.md.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: workers
spec:
  replicas: 3
  autoPreserveFailedMachineMax: 1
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
        name: workers-v1
      machinePreserveTimeout: 24h
      nodeTemplate:
        metadata:
          labels:
            worker.gardener.cloud/pool: workers
