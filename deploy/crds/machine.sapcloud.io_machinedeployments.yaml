# Generated from crates/mcm-api by `cargo xtask crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinedeployments.machine.sapcloud.io
spec:
  group: machine.sapcloud.io
  names:
    kind: MachineDeployment
    listKind: MachineDeploymentList
    plural: machinedeployments
    shortNames:
    - mcd
    singular: machinedeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Up-to-date
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps a number of Machines, and rolls them from one template to the next.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What a MachineDeployment should be.
            properties:
              autoPreserveFailedMachineMax:
                description: How many failed machines of a set are preserved without being asked.
                format: int32
                type: integer
              minReadySeconds:
                description: "Has no effect: a machine is available as soon as it runs."
                format: int32
                type: integer
              paused:
                description: While true, the deployment scales but does not roll.
                type: boolean
              progressDeadlineSeconds:
                description: How long a rollout may make no progress before its status says so.
                format: int32
                type: integer
              replicas:
                description: The number of machines wanted.
                format: int32
                type: integer
              revisionHistoryLimit:
                description: How many empty old sets are kept. If absent, all are.
                format: int32
                type: integer
              rollbackTo:
                description: Asks for a return to an earlier template. The controller clears it.
                properties:
                  revision:
                    description: The revision to return to. 0 means the previous one.
                    format: int64
                    type: integer
                type: object
              selector:
                description: Which sets belong to the deployment. It must match the template's labels.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              strategy:
                description: How machines get from one template to the next. There is no default.
                properties:
                  inPlaceUpdate:
                    description: Required for `InPlaceUpdate`.
                    properties:
                      maxSurge:
                        anyOf:
                        - type: integer
                        - type: string
                        description: "How many extra machines may exist: a number, or a percentage that is rounded up."
                        x-kubernetes-int-or-string: true
                      maxUnavailable:
                        anyOf:
                        - type: integer
                        - type: string
                        description: "How many machines may be missing: a number, or a percentage that is rounded down."
                        x-kubernetes-int-or-string: true
                      orchestrationType:
                        description: "Who selects the next Node: `Auto` or `Manual`."
                        type: string
                    type: object
                  rollingUpdate:
                    description: Required for `RollingUpdate`.
                    properties:
                      maxSurge:
                        anyOf:
                        - type: integer
                        - type: string
                        description: "How many extra machines may exist: a number, or a percentage that is rounded up."
                        x-kubernetes-int-or-string: true
                      maxUnavailable:
                        anyOf:
                        - type: integer
                        - type: string
                        description: "How many machines may be missing: a number, or a percentage that is rounded down."
                        x-kubernetes-int-or-string: true
                    type: object
                  type:
                    description: "`RollingUpdate`, `Recreate` or `InPlaceUpdate`."
                    type: string
                type: object
              template:
                description: What new Machines are made from.
                properties:
                  metadata:
                    description: Labels, annotations and finalizers of new Machines.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: The spec of new Machines.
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
                type: object
            required:
            - template
            type: object
          status:
            description: What is observed about a MachineDeployment.
            properties:
              availableReplicas:
                description: Those in phase `Running` or `Available`.
                format: int32
                type: integer
              collisionCount:
                description: How often the name of a new set was taken. It feeds the next name.
                format: int32
                type: integer
              conditions:
                description: "`Available`, `Progressing`, `ReplicaFailure` and `Frozen`."
                items:
                  description: A condition of a MachineDeployment.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    lastUpdateTime:
                      description: When the condition was last written. The progress deadline counts from here.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: "`True`, `False` or `Unknown`."
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              failedMachines:
                description: Machines whose last operation failed.
                items:
                  description: A machine whose last operation failed.
                  properties:
                    lastOperation:
                      description: The operation that failed.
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
                    name:
                      description: The name of the Machine.
                      type: string
                    ownerRef:
                      description: The name of its MachineSet.
                      type: string
                    providerID:
                      description: The cloud's identifier of its VM.
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: The generation that the controller has acted on.
                format: int64
                type: integer
              preservedFailedReplicas:
                description: Failed machines that are preserved.
                format: int32
                type: integer
              readyReplicas:
                description: Those in phase `Running`.
                format: int32
                type: integer
              replicas:
                description: The machines of all sets, including those being deleted.
                format: int32
                type: integer
              unavailableReplicas:
                description: How many of the machines that the sets want are not available.
                format: int32
                type: integer
              updatedReplicas:
                description: Those of the current template.
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
