# Replaces failed machines, and keeps them until a person deletes them. This starts no rollout.
# See docs/reference/retention.md.
#
#   kubectl patch machinedeployment workers --type=merge --patch-file deploy/examples/patches/retention.yaml
metadata:
  annotations:
    machine.sapcloud.io/reclaim-policy: Retain
    # With this many retained, further failed machines are neither deleted nor replaced.
    machine.sapcloud.io/max-retained-machines: "2"
