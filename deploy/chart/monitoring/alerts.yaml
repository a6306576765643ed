# Prometheus rules. Each alert has a section in docs/reference/runbook.md, and tests in alerts.test.yaml.
#
# They expect the jobs `machine-controller` and `machineset-controller`, and the label `namespace`
# on each target. Every expression drops the pod's labels, since the leader changes.
groups:
  - name: machine-controller-manager
    rules:
      # Only a leader counts objects. Looking back a day notices a controller that has no pod left.
      - alert: MachineControllerHasNoLeader
        expr: |
          group by (namespace, job) (last_over_time(up{job=~"machine(set)?-controller"}[1d]))
          unless on (namespace, job) (mcm_machine_items_total or mcm_machine_set_items_total)
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "No {{ $labels.job }} leads in {{ $labels.namespace }}."
          runbook: docs/reference/runbook.md#machinecontrollerhasnoleader

      - alert: MachineOutageSuspected
        expr: max by (namespace, machine_deployment) (mcm_machine_outage_suspected) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Most Nodes of {{ $labels.namespace }}{{ with $labels.machine_deployment }}/{{ . }}{{ end }} are unreachable, so none is replaced."
          runbook: docs/reference/runbook.md#machineoutagesuspected

      - alert: MachineControllerFrozen
        expr: max by (namespace) (mcm_machine_controller_frozen) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The machine controller of {{ $labels.namespace }} cannot reach an API server, and creates no VM."
          runbook: docs/reference/runbook.md#machinecontrollerfrozen

      # Each replica reports this, so a standby that could not take over shows too.
      - alert: MachineControllerCannotUseCluster
        expr: max by (namespace, job, cluster_role, cause) (mcm_api_server_failing) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The {{ $labels.job }} of {{ $labels.namespace }} cannot use its {{ $labels.cluster_role }} cluster: {{ $labels.cause }}."
          runbook: docs/reference/runbook.md#machinecontrollercannotusecluster

      # A rollout may lack maxUnavailable machines for hours, and is Available meanwhile. The wait
      # exceeds the default creation timeout, and the ranges bridge a change of leader.
      - alert: MachinePoolBelowReplicas
        expr: |
          (
            min by (namespace, name) (last_over_time(mcm_machine_deployment_info_spec_replicas[5m]))
            - max by (namespace, name) (last_over_time(mcm_machine_deployment_status_available_replicas[5m]))
          ) > 0
          unless on (namespace, name) (
            mcm_machine_deployment_status_updated_replicas < mcm_machine_deployment_status_replicas
            and on (namespace, name) mcm_machine_deployment_status_condition{condition="Available"} == 1
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has lacked machines for 30 minutes, now {{ $value }}."
          runbook: docs/reference/runbook.md#machinepoolbelowreplicas

      # -1 is Unknown, and -3 is Failed. A kept machine is failed for days, on purpose.
      - alert: ManyMachinesUnhealthy
        expr: |
          count by (namespace) (
            group by (namespace, name) (
              mcm_machine_current_status_phase == -1
              or (
                mcm_machine_current_status_phase == -3
                unless on (namespace, name) (mcm_machine_retained or mcm_machine_preserve_expiry_timestamp_seconds)
              )
            )
          ) >= 3 >= max by (namespace) (mcm_machine_items_total) / 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} machines of {{ $labels.namespace }} are unhealthy."
          runbook: docs/reference/runbook.md#manymachinesunhealthy

      - alert: MachineConfigurationInvalid
        expr: max by (namespace, machine_deployment, kind, reason) (mcm_invalid_objects) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A {{ $labels.kind }} of {{ $labels.namespace }}{{ with $labels.machine_deployment }}/{{ . }}{{ end }} has the Warning {{ $labels.reason }}."
          runbook: docs/reference/runbook.md#machineconfigurationinvalid

      - alert: MachineDeletionFailing
        expr: max by (namespace, machine_deployment) (mcm_machine_failing_deletions) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Machines of {{ $labels.namespace }}{{ with $labels.machine_deployment }}/{{ . }}{{ end }} cannot be deleted: {{ $value }}."
          runbook: docs/reference/runbook.md#machinedeletionfailing

      - alert: MachineSetFrozen
        expr: max by (namespace, name) (mcm_machine_set_status_condition{condition="Frozen"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The set {{ $labels.namespace }}/{{ $labels.name }} has too many machines, and creates no more."
          runbook: docs/reference/runbook.md#machinesetfrozen

      # In the three long waits, the range keeps a change of leader from restarting the clock.
      - alert: MachineDrainStuck
        expr: max by (namespace, name) (max_over_time(mcm_machine_draining[5m])) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has been draining for 30 minutes."
          runbook: docs/reference/runbook.md#machinedrainstuck

      # -4 is Terminating. The default drain timeout is 2 hours.
      - alert: MachineDeletionStuck
        expr: min by (namespace, name) (last_over_time(mcm_machine_current_status_phase[5m])) == -4
        for: 3h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has been terminating for 3 hours."
          runbook: docs/reference/runbook.md#machinedeletionstuck

      # With Gardener's period of 30 minutes, an orphan that is collected normally shows for an hour.
      - alert: MachineOrphanVMsRemain
        expr: max by (namespace, machine_class) (max_over_time(mcm_machine_orphan_vms[5m])) > 0
        for: 90m
        labels:
          severity: warning
        annotations:
          summary: "The class {{ $labels.namespace }}/{{ $labels.machine_class }} has VMs that no Machine accounts for: {{ $value }}."
          runbook: docs/reference/runbook.md#machineorphanvmsremain

      - alert: MachineRetentionCapReached
        expr: max by (namespace, name) (mcm_machine_set_awaiting_retention) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The set {{ $labels.namespace }}/{{ $labels.name }} has failed machines that are not replaced: {{ $value }}."
          runbook: docs/reference/runbook.md#machineretentioncapreached

      # An autoscaler withdraws the machine after one error, so one is enough. That of a new pool
      # may come before the first scrape of its counter, where `increase` cannot see it.
      - alert: MachinePoolOutOfResources
        expr: |
          group by (namespace, machine_deployment) (
            increase(mcm_machine_create_errors_total{class="OutOfResources"}[30m]) > 0
            or (
              mcm_machine_create_errors_total{class="OutOfResources"} > 0
              unless last_over_time(mcm_machine_create_errors_total[1d] offset 30m)
            )
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.machine_deployment }} has run out of quota or capacity."
          runbook: docs/reference/runbook.md#machinepooloutofresources

      # The wait exceeds the range, so a short burst of errors passes.
      - alert: MachinePoolCannotCreate
        expr: |
          sum by (namespace, machine_deployment, code) (
            increase(mcm_machine_create_errors_total{class="Other"}[30m])
          ) > 0
        for: 35m
        labels:
          severity: warning
        annotations:
          summary: "New machines of {{ $labels.namespace }}/{{ $labels.machine_deployment }} keep failing with {{ $labels.code }}."
          runbook: docs/reference/runbook.md#machinepoolcannotcreate

      - alert: MachineRolloutHalted
        expr: max by (namespace, name) (mcm_machine_deployment_rollout_halted) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The rollout of {{ $labels.namespace }}/{{ $labels.name }} is halted, because new machines have failed."
          runbook: docs/reference/runbook.md#machinerollouthalted

      # A set keeps its count for 6 hours, also after a rollback has emptied it.
      - alert: MachinesKeepFailing
        expr: |
          max by (namespace, name) (mcm_machine_set_recent_failures) >= 3
          and on (namespace, name) mcm_machine_set_info_spec_replicas > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Machines of the set {{ $labels.namespace }}/{{ $labels.name }} keep failing after they have joined: {{ $value }} in 6 hours."
          runbook: docs/reference/runbook.md#machineskeepfailing

      # The range keeps a change of leader from restarting the clock.
      - alert: MachinePoolSuspendedForLong
        expr: max by (namespace, name) (max_over_time(mcm_machine_deployment_suspended[5m])) == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has been suspended for 6 hours, so no machine of it is repaired."
          runbook: docs/reference/runbook.md#machinepoolsuspendedforlong

      # A stand-in that cannot join takes the creation timeout to fail, by default 20 minutes.
      - alert: MachineStandInsKeepFailing
        expr: |
          sum by (namespace, machine_deployment) (increase(mcm_machine_stand_in_failures_total[2h])) >= 2
          and on (namespace) mcm_machine_set_stand_ins > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Stand-ins of {{ $labels.namespace }}/{{ $labels.machine_deployment }} keep failing, so the machines that they are for stay."
          runbook: docs/reference/runbook.md#machinestandinskeepfailing
