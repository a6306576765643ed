# Editing a class leaves its machines as they are. To roll them, point the deployment at another.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: workers-v1
provider: sim
# Only the provider reads this. The simulated cloud accepts anything.
providerSpec:
  image: linux-1
secretRef:
  name: workers
# Tells an autoscaler what a Node would offer while there is none to look at.
nodeTemplate:
  capacity: {cpu: "4", gpu: "0", memory: 16Gi}
  instanceType: medium
  region: local
  zone: local-a
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: workers-v2
provider: sim
providerSpec:
  image: linux-2
secretRef:
  name: workers
nodeTemplate:
  capacity: {cpu: "4", gpu: "0", memory: 16Gi}
  instanceType: medium
  region: local
  zone: local-a
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: workers-v3
provider: sim
providerSpec:
  image: linux-3
secretRef:
  name: workers
nodeTemplate:
  capacity: {cpu: "4", gpu: "0", memory: 16Gi}
  instanceType: medium
  region: local
  zone: local-a
