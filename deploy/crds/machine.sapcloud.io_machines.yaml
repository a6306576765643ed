# Generated from crates/mcm-api by `cargo xtask crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.machine.sapcloud.io
spec:
  group: machine.sapcloud.io
  names:
    kind: Machine
    listKind: MachineList
    plural: machines
    shortNames:
    - mc
    singular: machine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.currentStatus.phase
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .metadata.labels.node
      name: Node
      type: string
    - jsonPath: .spec.providerID
      name: ProviderID
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One VM, and the Node that it becomes.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What a Machine should be.
            properties:
              class:
                description: The class that describes the VM.
                properties:
                  apiGroup:
                    description: Not used for the look-up.
                    type: string
                  kind:
                    description: "`MachineClass`."
                    type: string
                  name:
                    description: The name of the class.
                    type: string
                type: object
              creationTimeout:
                description: How long the machine may take to join the cluster before it fails.
                type: string
              disableHealthTimeout:
                description: If true, the machine never fails for being unhealthy.
                type: boolean
              drainTimeout:
                description: How long a drain honours disruption budgets before it is forced.
                type: string
              healthTimeout:
                description: How long the machine may be unhealthy before it fails.
                type: string
              inPlaceUpdateTimeout:
                description: How long an in-place update may take before it fails.
                type: string
              machinePreserveTimeout:
                description: How long the machine is kept once it is preserved.
                type: string
              maxEvictRetries:
                description: How often a pod's eviction may be refused before the pod is deleted.
                format: int32
                type: integer
              nodeConditions:
                description: Comma-separated Node conditions that must be `False` on a healthy machine.
                type: string
              nodeTemplate:
                description: Labels, annotations and taints to keep on the Node.
                properties:
                  metadata:
                    description: Labels and annotations to keep on the Node.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: Only `taints` is applied to the Node.
                    properties:
                      configSource:
                        description: "Deprecated: Previously used to specify the source of the node's configuration for the DynamicKubeletConfig feature. This feature is removed."
                        properties:
                          configMap:
                            description: ConfigMap is a reference to a Node's ConfigMap
                            properties:
                              kubeletConfigKey:
                                description: >-
                                  KubeletConfigKey declares which key of the referenced ConfigMap corresponds to
                                  the KubeletConfiguration structure This field is required in all cases.
                                type: string
                              name:
                                description: >-
                                  Name is the metadata.name of the referenced ConfigMap. This field is required
                                  in all cases.
                                type: string
                              namespace:
                                description: >-
                                  Namespace is the metadata.namespace of the referenced ConfigMap. This field is
                                  required in all cases.
                                type: string
                              resourceVersion:
                                description: >-
                                  ResourceVersion is the metadata.ResourceVersion of the referenced ConfigMap.
                                  This field is forbidden in Node.Spec, and required in Node.Status.
                                type: string
                              uid:
                                description: >-
                                  UID is the metadata.UID of the referenced ConfigMap. This field is forbidden in
                                  Node.Spec, and required in Node.Status.
                                type: string
                            required:
                            - kubeletConfigKey
                            - name
                            - namespace
                            type: object
                        type: object
                      externalID:
                        description: "Deprecated. Not all kubelets will set this field. Remove field after 1.13. see: https://issues.k8s.io/61966"
                        type: string
                      podCIDR:
                        description: PodCIDR represents the pod IP range assigned to the node.
                        type: string
                      podCIDRs:
                        description: >-
                          podCIDRs represents the IP ranges assigned to the node for usage by Pods on
                          that node. If this field is specified, the 0th entry must match the podCIDR field.
                          It may contain at most 1 value for each of IPv4 and IPv6.
                        items:
                          type: string
                        type: array
                        x-kubernetes-list-type: set
                      providerID:
                        description: "ID of the node assigned by the cloud provider in the format: <ProviderName>://<ProviderSpecificNodeID>"
                        type: string
                      taints:
                        description: If specified, the node's taints.
                        items:
                          description: >-
                            The node this Taint is attached to has the "effect" on any pod that does not
                            tolerate the Taint.
                          properties:
                            effect:
                              description: >-
                                Required. The effect of the taint on pods that do not tolerate the taint. Valid
                                effects are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: Required. The taint key to be applied to a node.
                              type: string
                            timeAdded:
                              description: TimeAdded represents the time at which the taint was added.
                              format: date-time
                              type: string
                            value:
                              description: The taint value corresponding to the taint key.
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      unschedulable:
                        description: "Unschedulable controls node schedulability of new pods. By default, node is schedulable. More info: https://kubernetes.io/docs/concepts/nodes/node/#manual-node-administration"
                        type: boolean
                    type: object
                type: object
              providerID:
                description: The cloud's identifier of the VM. The controller sets it.
                type: string
            type: object
          status:
            description: What is observed about a Machine.
            properties:
              addresses:
                description: The VM's addresses. Set only when there is no target cluster.
                items:
                  description: NodeAddress contains information for the node's address.
                  properties:
                    address:
                      description: The node address.
                      type: string
                    type:
                      description: Node address type, one of Hostname, ExternalIP or InternalIP.
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                description: The Node's conditions, as of their last change.
                items:
                  description: NodeCondition contains condition information for a node.
                  properties:
                    lastHeartbeatTime:
                      description: Last time we got an update on a given condition.
                      format: date-time
                      type: string
                    lastTransitionTime:
                      description: Last time the condition transit from one status to another.
                      format: date-time
                      type: string
                    message:
                      description: Human readable message indicating details about last transition.
                      type: string
                    reason:
                      description: (brief) reason for the condition's last transition.
                      type: string
                    status:
                      description: Status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: Type of node condition.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              currentStatus:
                description: The phase, and since when it holds.
                properties:
                  lastUpdateTime:
                    description: When the phase was written. The health timeout counts from here.
                    format: date-time
                    type: string
                  phase:
                    description: Where the machine is in its life.
                    type: string
                  preserveExpiryTime:
                    description: When the machine's preservation ends.
                    format: date-time
                    type: string
                  timeoutActive:
                    description: True while a new machine waits for its Node.
                    type: boolean
                type: object
              lastKnownState:
                description: Text that the driver stores for its own next call.
                type: string
              lastOperation:
                description: What the controller did last, or what it waits for.
                properties:
                  description:
                    description: The outcome in words. During deletion it also names the next step.
                    type: string
                  errorCode:
                    description: The driver's error code, if creation failed.
                    type: string
                  lastUpdateTime:
                    description: When this was written.
                    format: date-time
                    type: string
                  state:
                    description: "`Processing`, `Successful` or `Failed`."
                    type: string
                  type:
                    description: The kind of operation.
                    type: string
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
