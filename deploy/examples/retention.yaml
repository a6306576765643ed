# machine-deployment.yaml, with failed machines replaced and then kept until a person deletes them.
# Applying this starts no rollout. See docs/reference/retention.md.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: workers
  annotations:
    machine.sapcloud.io/reclaim-policy: Retain
    # With this many retained, further failed machines are neither deleted nor replaced.
    machine.sapcloud.io/max-retained-machines: "2"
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
      nodeTemplate:
        metadata:
          labels:
            worker.gardener.cloud/pool: workers
