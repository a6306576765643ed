# Lets the autoscaler remove the pool's Nodes even during a rollout or a replacement. Preserved and
# retained Nodes are held regardless. See docs/reference/autoscaler.md.
#
#   kubectl patch machinedeployment workers --type=merge --patch-file deploy/examples/patches/autoscaler-holds.yaml
metadata:
  annotations:
    machine.sapcloud.io/disable-autoscaler-annotation-management: "true"
