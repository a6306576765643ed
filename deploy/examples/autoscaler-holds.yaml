# machine-deployment.yaml, whose Nodes the autoscaler may remove even during a rollout or a
# replacement. Preserved and retained Nodes are held regardless. See docs/reference/autoscaler.md.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: workers
  annotations:
    machine.sapcloud.io/disable-autoscaler-annotation-management: "true"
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
