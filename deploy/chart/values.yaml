# Where the Machines' Nodes are:
#   oneCluster      in this cluster
#   controlCluster  in another one, which the Secrets in `targetKubeconfigSecret` lead to
#   targetCluster   this is that other one: install only the service accounts and their roles
#   noTarget        there are no Nodes
layout: oneCluster

machines:
  # The namespace of the Machines, which must exist. By default it is the release's.
  namespace: ""
  # For a namespace that is being deleted, and so takes no Role or Lease. Each controller then runs
  # once, without leader election, and has its permissions in every namespace.
  terminating: false

# Lets a VM join with its bootstrap token: it may get a kubelet's certificate, and read what
# `kubeadm join` reads. With two clusters, both releases need the same values here.
nodeJoin:
  enabled: true
  group: system:bootstrappers:machine-controller-manager

# For the layout targetCluster: a Secret for each service account, with a token that never expires.
lastingTokens: false

# Log what would be done and change nothing. The roles then allow only reading.
dryRun: false

imagePullPolicy: IfNotPresent
# Names of Secrets.
imagePullSecrets: []

machineSetController:
  # Required. `cargo xtask images` builds it.
  image: ""
  # Gardener's fork of the cluster autoscaler works only beside a `machine-controller-manager`.
  deploymentName: ""
  # One leads, and the others stand by.
  replicas: 2
  # Health and metrics.
  port: 10258
  # Any flag of docs/reference/flags.md that no other value sets, without its dashes. One that takes
  # several values can have a list.
  flags:
    v: 2
  # For the layout controlCluster. All its keys are mounted, and one must be `kubeconfig`.
  targetKubeconfigSecret: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  env: []
  volumes: []
  volumeMounts: []
  serviceAccountAnnotations: {}

machineController:
  image: ""
  # At most one runs with a sidecar: a standby's would repeat a creation that the other still makes.
  replicas: 2
  port: 10259
  flags:
    v: 2
  targetKubeconfigSecret: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  env: []
  volumes: []
  volumeMounts: []
  serviceAccountAnnotations: {}
  # Set one of the first three, unless the image is named machine-controller-CLOUD.
  provider:
    # The image has its driver built in, or names its provider itself.
    inImage: false
    # The path of a provider in the controller's image, which runs it as a child.
    command: ""
    # A container, with at least `image`, that listens on the socket in MCM_PROVIDER_ENDPOINT.
    sidecar: {}
    # The flags of a built-in driver or a child, without their dashes. A list repeats its flag.
    flags: {}

# For the pods of both controllers.
pods:
  annotations: {}
  labels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Set these to null where the platform assigns them.
  user: 65532
  group: 65532

# A budget for each controller, which lets one replica go at a time.
disruptionBudget:
  enabled: true

# Serves the cluster autoscaler's externalgrpc provider, behind a headless Service.
autoscaler:
  enabled: false
  address: 0.0.0.0
  port: 8086
  # Required when enabled: `tls.crt`, `tls.key`, and in `ca.crt` the signer of the client's certificate.
  tlsSecret: ""

monitoring:
  # These two need the Prometheus operator. `labels` is for its selectors.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # The alerts cover every namespace, so enable them in one release.
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
