# Keeps one failed machine at a time for inspection. It is drained and not replaced. This starts no
# rollout. See docs/reference/preservation.md.
#
#   kubectl patch machinedeployment workers --type=merge --patch-file deploy/examples/patches/preservation.yaml
spec:
  autoPreserveFailedMachineMax: 1
  template:
    spec:
      machinePreserveTimeout: 24h
