# Generated from crates/mcm-api by `cargo xtask crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineclasses.machine.sapcloud.io
spec:
  group: machine.sapcloud.io
  names:
    kind: MachineClass
    listKind: MachineClassList
    plural: machineclasses
    shortNames:
    - mcc
    singular: machineclass
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What kind of VM to make, and with which credentials.
        properties:
          apiVersion:
            type: string
          credentialsSecretRef:
            description: A Secret whose keys overlay those of `secretRef`.
            properties:
              name:
                description: name is unique within a namespace to reference a secret resource.
                type: string
              namespace:
                description: namespace defines the space within which the secret name must be unique.
                type: string
            type: object
            x-kubernetes-map-type: atomic
          kind:
            type: string
          metadata:
            type: object
          nodeTemplate:
            description: What a Node of this class looks like, for scaling from zero.
            properties:
              architecture:
                description: The processor architecture, such as `amd64`.
                type: string
              capacity:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: >-
                    ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: "The Node's resources: at least `cpu`, `gpu` and `memory`."
                type: object
              instanceType:
                description: The cloud's name for the size of the VM.
                type: string
              region:
                description: The region of the VM.
                type: string
              virtualCapacity:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: >-
                    ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Resources that the controller adds to the capacity of each Node.
                type: object
              zone:
                description: The zone of the VM.
                type: string
            required:
            - capacity
            - instanceType
            - region
            - zone
            type: object
            x-kubernetes-preserve-unknown-fields: true
          provider:
            description: The name of the cloud provider.
            type: string
          providerSpec:
            description: The VM's description, in the driver's own format.
            type: object
            x-kubernetes-preserve-unknown-fields: true
          secretRef:
            description: The Secret that holds `userData`, and usually the cloud's credentials.
            properties:
              name:
                description: name is unique within a namespace to reference a secret resource.
                type: string
              namespace:
                description: namespace defines the space within which the secret name must be unique.
                type: string
            type: object
            x-kubernetes-map-type: atomic
        required:
        - providerSpec
        type: object
    served: true
    storage: true
