# machine-deployment.yaml, for machines that are slow to boot. Applying this starts no rollout.
# See docs/reference/creation-timeout.md.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: workers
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
        name: workers-v1
      # With an autoscaler, at least its --max-node-provision-time. 0s waits for ever.
      creationTimeout: 45m
      nodeTemplate:
        metadata:
          labels:
            worker.gardener.cloud/pool: workers
