# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

# A check without exp_alerts expects silence.
tests:
  - name: one controller has only a standby, and later the other has no pod
    interval: 1m
    input_series:
      - series: up{namespace="shoot", job="machine-controller"}
        values: 1x120
      - series: mcm_machine_items_total{namespace="shoot", job="machine-controller"}
        values: 3x9 stale
      - series: up{namespace="shoot", job="machineset-controller"}
        values: 1x29 stale
      - series: mcm_machine_set_items_total{namespace="shoot", job="machineset-controller"}
        values: 0x29 stale
      - series: up{namespace="shoot", job="other"}
        values: 0x120
    alert_rule_test:
      - {eval_time: 24m, alertname: MachineControllerHasNoLeader}
      - eval_time: 25m
        alertname: MachineControllerHasNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shoot, job: machine-controller}
            exp_annotations:
              summary: "No machine-controller leads in shoot."
              runbook: docs/reference/runbook.md#machinecontrollerhasnoleader
      - eval_time: 120m
        alertname: MachineControllerHasNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shoot, job: machine-controller}
            exp_annotations:
              summary: "No machine-controller leads in shoot."
              runbook: docs/reference/runbook.md#machinecontrollerhasnoleader
          - exp_labels: {severity: critical, namespace: shoot, job: machineset-controller}
            exp_annotations:
              summary: "No machineset-controller leads in shoot."
              runbook: docs/reference/runbook.md#machinecontrollerhasnoleader

  - name: an outage of the namespace and of one deployment
    interval: 1m
    input_series:
      - series: mcm_machine_outage_suspected{namespace="shoot"}
        values: 0 1x3 0
      - series: mcm_machine_outage_suspected{namespace="shoot", machine_deployment="a"}
        values: 0 1x3 0
      - series: mcm_machine_outage_suspected{namespace="shoot", machine_deployment="b"}
        values: 0x5
    alert_rule_test:
      - {eval_time: 2m, alertname: MachineOutageSuspected}
      - eval_time: 3m
        alertname: MachineOutageSuspected
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shoot}
            exp_annotations:
              summary: "Most Nodes of shoot are unreachable, so none is replaced."
              runbook: docs/reference/runbook.md#machineoutagesuspected
          - exp_labels: {severity: critical, namespace: shoot, machine_deployment: a}
            exp_annotations:
              summary: "Most Nodes of shoot/a are unreachable, so none is replaced."
              runbook: docs/reference/runbook.md#machineoutagesuspected
      - {eval_time: 5m, alertname: MachineOutageSuspected}

  - name: an API server is down
    interval: 1m
    input_series:
      - series: mcm_machine_controller_frozen{namespace="shoot"}
        values: 0 1x5 0
    alert_rule_test:
      - {eval_time: 5m, alertname: MachineControllerFrozen}
      - eval_time: 6m
        alertname: MachineControllerFrozen
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shoot}
            exp_annotations:
              summary: "The machine controller of shoot cannot reach an API server, and creates no VM."
              runbook: docs/reference/runbook.md#machinecontrollerfrozen
      - {eval_time: 7m, alertname: MachineControllerFrozen}

  - name: a set overshoots, and another has a different condition
    interval: 1m
    input_series:
      - series: mcm_machine_set_status_condition{namespace="shoot", name="a", condition="Frozen"}
        values: 1x15 stale
      - series: mcm_machine_set_status_condition{namespace="shoot", name="b", condition="ReplicaFailure"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 14m, alertname: MachineSetFrozen}
      - eval_time: 15m
        alertname: MachineSetFrozen
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, name: a}
            exp_annotations:
              summary: "The set shoot/a has too many machines, and creates no more."
              runbook: docs/reference/runbook.md#machinesetfrozen
      - {eval_time: 16m, alertname: MachineSetFrozen}

  - name: one drain outlasts a change of leader, and another ends
    interval: 1m
    input_series:
      - series: mcm_machine_draining{namespace="shoot", name="a", pod="old"}
        values: 1x9 stale
      - series: mcm_machine_draining{namespace="shoot", name="a", pod="new"}
        values: _x12 1x22 stale
      - series: mcm_machine_draining{namespace="shoot", name="b", pod="old"}
        values: 1x9 stale
    alert_rule_test:
      - {eval_time: 29m, alertname: MachineDrainStuck}
      - eval_time: 30m
        alertname: MachineDrainStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, name: a}
            exp_annotations:
              summary: "shoot/a has been draining for 30 minutes."
              runbook: docs/reference/runbook.md#machinedrainstuck
      - {eval_time: 40m, alertname: MachineDrainStuck}

  - name: one machine terminates for hours, and another is failed
    interval: 1m
    input_series:
      - series: mcm_machine_current_status_phase{namespace="shoot", name="a"}
        values: 1 -4x185 stale
      - series: mcm_machine_current_status_phase{namespace="shoot", name="b"}
        values: -3x200
    alert_rule_test:
      - {eval_time: 180m, alertname: MachineDeletionStuck}
      - eval_time: 181m
        alertname: MachineDeletionStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, name: a}
            exp_annotations:
              summary: "shoot/a has been terminating for 3 hours."
              runbook: docs/reference/runbook.md#machinedeletionstuck
      - {eval_time: 195m, alertname: MachineDeletionStuck}

  - name: one class keeps its orphans, and another has them collected
    interval: 1m
    input_series:
      - series: mcm_machine_orphan_vms{namespace="shoot", machine_class="a"}
        values: 2x95 0x10
      - series: mcm_machine_orphan_vms{namespace="shoot", machine_class="b"}
        values: 1x60 0x45
    alert_rule_test:
      - {eval_time: 89m, alertname: MachineOrphanVMsRemain}
      - eval_time: 90m
        alertname: MachineOrphanVMsRemain
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, machine_class: a}
            exp_annotations:
              summary: "The class shoot/a has VMs that no Machine accounts for: 2."
              runbook: docs/reference/runbook.md#machineorphanvmsremain
      - {eval_time: 105m, alertname: MachineOrphanVMsRemain}

  - name: a machine waits at the retention cap
    interval: 1m
    input_series:
      - series: mcm_machine_set_awaiting_retention{namespace="shoot", name="a"}
        values: 0 1x5 0
      - series: mcm_machine_set_awaiting_retention{namespace="shoot", name="b"}
        values: 0x7
    alert_rule_test:
      - {eval_time: 5m, alertname: MachineRetentionCapReached}
      - eval_time: 6m
        alertname: MachineRetentionCapReached
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, name: a}
            exp_annotations:
              summary: "The set shoot/a has failed machines that are not replaced: 1."
              runbook: docs/reference/runbook.md#machineretentioncapreached
      - {eval_time: 7m, alertname: MachineRetentionCapReached}

  - name: the first lack of quota counts, a gap in the scrapes does not, and the second does
    interval: 1m
    input_series:
      - series: mcm_machine_create_errors_total{namespace="shoot", machine_deployment="a", class="OutOfResources"}
        values: _x10 1x39 stale _x9 1x39 2x10
      - series: mcm_machine_create_errors_total{namespace="shoot", machine_deployment="b", class="Other"}
        values: 1+1x110
      - series: mcm_machine_create_errors_total{namespace="shoot", machine_deployment="new", class="OutOfResources"}
        values: _x5 0x105
    alert_rule_test:
      - {eval_time: 9m, alertname: MachinePoolOutOfResources}
      - eval_time: 10m
        alertname: MachinePoolOutOfResources
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, machine_deployment: a}
            exp_annotations:
              summary: "shoot/a has run out of quota or capacity."
              runbook: docs/reference/runbook.md#machinepooloutofresources
      - {eval_time: 41m, alertname: MachinePoolOutOfResources}
      - {eval_time: 85m, alertname: MachinePoolOutOfResources}
      - eval_time: 101m
        alertname: MachinePoolOutOfResources
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, machine_deployment: a}
            exp_annotations:
              summary: "shoot/a has run out of quota or capacity."
              runbook: docs/reference/runbook.md#machinepooloutofresources

  - name: errors that last count, and a short burst or a lack of quota does not
    interval: 1m
    input_series:
      - series: mcm_machine_create_errors_total{namespace="shoot", machine_deployment="a", class="Other", code="Internal"}
        values: 1+1x40 41x40
      - series: mcm_machine_create_errors_total{namespace="shoot", machine_deployment="b", class="Other", code="Unavailable"}
        values: 1 5 9x80
      - series: mcm_machine_create_errors_total{namespace="shoot", machine_deployment="c", class="OutOfResources"}
        values: 1+1x80
    alert_rule_test:
      - {eval_time: 35m, alertname: MachinePoolCannotCreate}
      - eval_time: 36m
        alertname: MachinePoolCannotCreate
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, machine_deployment: a, code: Internal}
            exp_annotations:
              summary: "New machines of shoot/a keep failing with Internal."
              runbook: docs/reference/runbook.md#machinepoolcannotcreate
      - {eval_time: 75m, alertname: MachinePoolCannotCreate}

  - name: a rollout is halted until it is undone
    interval: 1m
    input_series:
      - series: mcm_machine_deployment_rollout_halted{namespace="shoot", name="a"}
        values: 0x9 1x19 0x10
      - series: mcm_machine_deployment_rollout_halted{namespace="shoot", name="b"}
        values: 0x40
    alert_rule_test:
      - {eval_time: 14m, alertname: MachineRolloutHalted}
      - eval_time: 15m
        alertname: MachineRolloutHalted
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, name: a}
            exp_annotations:
              summary: "The rollout of shoot/a is halted, because new machines have failed."
              runbook: docs/reference/runbook.md#machinerollouthalted
      - {eval_time: 30m, alertname: MachineRolloutHalted}

  - name: three failures count until a rollback empties the set, and two do not
    interval: 1m
    input_series:
      - series: mcm_machine_set_recent_failures{namespace="shoot", name="a"}
        values: 2x9 3x30
      - series: mcm_machine_set_info_spec_replicas{namespace="shoot", name="a"}
        values: 4x29 0x10
    alert_rule_test:
      - {eval_time: 14m, alertname: MachinesKeepFailing}
      - eval_time: 15m
        alertname: MachinesKeepFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, name: a}
            exp_annotations:
              summary: "Machines of the set shoot/a keep failing after they have joined: 3 in 6 hours."
              runbook: docs/reference/runbook.md#machineskeepfailing
      - {eval_time: 30m, alertname: MachinesKeepFailing}

  - name: a suspension counts across a change of leader, and a short one does not
    interval: 1m
    input_series:
      - series: mcm_machine_deployment_suspended{namespace="shoot", name="a", pod="first"}
        values: 1x99 stale
      - series: mcm_machine_deployment_suspended{namespace="shoot", name="a", pod="second"}
        values: _x102 1x267 0x20
      - series: mcm_machine_deployment_suspended{namespace="shoot", name="b"}
        values: 1x120 0x270
    alert_rule_test:
      - {eval_time: 359m, alertname: MachinePoolSuspendedForLong}
      - eval_time: 360m
        alertname: MachinePoolSuspendedForLong
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, name: a}
            exp_annotations:
              summary: "shoot/a has been suspended for 6 hours, so no machine of it is repaired."
              runbook: docs/reference/runbook.md#machinepoolsuspendedforlong
      - {eval_time: 380m, alertname: MachinePoolSuspendedForLong}

  - name: the second failed stand-in counts while one is still awaited, and a single one does not
    interval: 1m
    input_series:
      - series: mcm_machine_stand_in_failures_total{namespace="shoot", machine_deployment="a"}
        values: 0x39 1x19 2x60
      - series: mcm_machine_stand_in_failures_total{namespace="shoot", machine_deployment="b"}
        values: 0x19 1x100
      - series: mcm_machine_set_stand_ins{namespace="shoot", name="a-1", cause="age"}
        values: 1x89 stale
    alert_rule_test:
      - {eval_time: 64m, alertname: MachineStandInsKeepFailing}
      - eval_time: 65m
        alertname: MachineStandInsKeepFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, machine_deployment: a}
            exp_annotations:
              summary: "Stand-ins of shoot/a keep failing, so the machines that they are for stay."
              runbook: docs/reference/runbook.md#machinestandinskeepfailing
      - {eval_time: 91m, alertname: MachineStandInsKeepFailing}

  - name: a refusal and then an outage last, and a brief one does not
    interval: 1m
    input_series:
      - series: mcm_api_server_failing{namespace="shoot", job="machineset-controller", cluster_role="target", cause="refused"}
        values: 0 1x5 0x20
      - series: mcm_api_server_failing{namespace="shoot", job="machine-controller", cluster_role="control", cause="unreachable"}
        values: 0 1x3 0x4 1x15
    alert_rule_test:
      - {eval_time: 5m, alertname: MachineControllerCannotUseCluster}
      - eval_time: 6m
        alertname: MachineControllerCannotUseCluster
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shoot, job: machineset-controller, cluster_role: target, cause: refused}
            exp_annotations:
              summary: "The machineset-controller of shoot cannot use its target cluster: refused."
              runbook: docs/reference/runbook.md#machinecontrollercannotusecluster
      - {eval_time: 7m, alertname: MachineControllerCannotUseCluster}
      - eval_time: 15m
        alertname: MachineControllerCannotUseCluster
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shoot, job: machine-controller, cluster_role: control, cause: unreachable}
            exp_annotations:
              summary: "The machine-controller of shoot cannot use its control cluster: unreachable."
              runbook: docs/reference/runbook.md#machinecontrollercannotusecluster

  - name: a pool lacks a machine, and a rollout may until it is not Available
    interval: 1m
    input_series:
      - series: mcm_machine_deployment_info_spec_replicas{namespace="shoot", name="short"}
        values: 4x70
      - series: mcm_machine_deployment_status_replicas{namespace="shoot", name="short"}
        values: 4x70
      - series: mcm_machine_deployment_status_available_replicas{namespace="shoot", name="short"}
        values: 3x34 4x35
      - series: mcm_machine_deployment_status_updated_replicas{namespace="shoot", name="short"}
        values: 4x70
      - series: mcm_machine_deployment_status_condition{namespace="shoot", name="short", condition="Available"}
        values: 1x70
      - series: mcm_machine_deployment_info_spec_replicas{namespace="shoot", name="rolling"}
        values: 4x70
      - series: mcm_machine_deployment_status_replicas{namespace="shoot", name="rolling"}
        values: 4x70
      - series: mcm_machine_deployment_status_available_replicas{namespace="shoot", name="rolling"}
        values: 3x19 2x50
      - series: mcm_machine_deployment_status_updated_replicas{namespace="shoot", name="rolling"}
        values: 2x70
      - series: mcm_machine_deployment_status_condition{namespace="shoot", name="rolling", condition="Available"}
        values: 1x19 0x50
    alert_rule_test:
      - {eval_time: 29m, alertname: MachinePoolBelowReplicas}
      - eval_time: 30m
        alertname: MachinePoolBelowReplicas
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, name: short}
            exp_annotations:
              summary: "shoot/short has lacked machines for 30 minutes, now 1."
              runbook: docs/reference/runbook.md#machinepoolbelowreplicas
      - {eval_time: 49m, alertname: MachinePoolBelowReplicas}
      - eval_time: 50m
        alertname: MachinePoolBelowReplicas
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, name: rolling}
            exp_annotations:
              summary: "shoot/rolling has lacked machines for 30 minutes, now 2."
              runbook: docs/reference/runbook.md#machinepoolbelowreplicas

  - name: three unhealthy machines count while they are a fifth, and kept ones never
    interval: 1m
    input_series:
      - series: mcm_machine_items_total{namespace="shoot"}
        values: 8x19 15x9 16x10
      - series: mcm_machine_current_status_phase{namespace="shoot", name="a"}
        values: -1x40
      - series: mcm_machine_current_status_phase{namespace="shoot", name="b"}
        values: -3x40
      - series: mcm_machine_current_status_phase{namespace="shoot", name="c"}
        values: 1x9 -1x30
      - series: mcm_machine_current_status_phase{namespace="shoot", name="deleted"}
        values: -4x40
      - series: mcm_machine_current_status_phase{namespace="shoot", name="retained"}
        values: -3x40
      - series: mcm_machine_retained{namespace="shoot", name="retained"}
        values: 1x40
      - series: mcm_machine_current_status_phase{namespace="shoot", name="preserved"}
        values: -3x40
      - series: mcm_machine_preserve_expiry_timestamp_seconds{namespace="shoot", name="preserved"}
        values: 9000x40
    alert_rule_test:
      - {eval_time: 14m, alertname: ManyMachinesUnhealthy}
      - eval_time: 15m
        alertname: ManyMachinesUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot}
            exp_annotations:
              summary: "3 machines of shoot are unhealthy."
              runbook: docs/reference/runbook.md#manymachinesunhealthy
      - eval_time: 29m
        alertname: ManyMachinesUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot}
            exp_annotations:
              summary: "3 machines of shoot are unhealthy."
              runbook: docs/reference/runbook.md#manymachinesunhealthy
      - {eval_time: 30m, alertname: ManyMachinesUnhealthy}

  - name: an invalid annotation stays, and an invalid spec is corrected soon
    interval: 1m
    input_series:
      - series: mcm_invalid_objects{namespace="shoot", machine_deployment="a", kind="MachineDeployment", reason="InvalidAnnotation"}
        values: 1x14 stale
      - series: mcm_invalid_objects{namespace="shoot", machine_deployment="b", kind="MachineDeployment", reason="InvalidSpec"}
        values: 1x8 stale
    alert_rule_test:
      - {eval_time: 9m, alertname: MachineConfigurationInvalid}
      - eval_time: 10m
        alertname: MachineConfigurationInvalid
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, machine_deployment: a, kind: MachineDeployment, reason: InvalidAnnotation}
            exp_annotations:
              summary: "A MachineDeployment of shoot/a has the Warning InvalidAnnotation."
              runbook: docs/reference/runbook.md#machineconfigurationinvalid
      - {eval_time: 15m, alertname: MachineConfigurationInvalid}

  - name: deletions keep failing in one pool, and a retry succeeds in another
    interval: 1m
    input_series:
      - series: mcm_machine_failing_deletions{namespace="shoot", machine_deployment="a"}
        values: 0 1x9 2x9 0
      - series: mcm_machine_failing_deletions{namespace="shoot", machine_deployment="b"}
        values: 0 1x10 0x10
    alert_rule_test:
      - {eval_time: 15m, alertname: MachineDeletionFailing}
      - eval_time: 16m
        alertname: MachineDeletionFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shoot, machine_deployment: a}
            exp_annotations:
              summary: "Machines of shoot/a cannot be deleted: 2."
              runbook: docs/reference/runbook.md#machinedeletionfailing
      - {eval_time: 21m, alertname: MachineDeletionFailing}
