# For machines that are slow to boot. This starts no rollout. See docs/reference/creation-timeout.md.
#
#   kubectl patch machinedeployment workers --type=merge --patch-file deploy/examples/patches/creation-timeout.yaml
spec:
  template:
    spec:
      # With an autoscaler, at least its --max-node-provision-time. 0s waits for ever.
      creationTimeout: 45m
