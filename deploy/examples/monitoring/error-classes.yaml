# Alerts on the two classes of create error, for the Prometheus operator. See docs/autoscaler.md.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: machine-create-errors
  namespace: default
spec:
  groups:
    - name: machine-create-errors
      rules:
        - alert: MachinePoolOutOfResources
          expr: increase(mcm_machine_create_errors_total{class="OutOfResources"}[30m]) > 0
          annotations:
            summary: "{{ $labels.machine_deployment }} has run out of quota or capacity."
        - alert: MachinePoolCannotCreate
          expr: increase(mcm_machine_create_errors_total{class="Other"}[30m]) > 0
          annotations:
            summary: "{{ $labels.machine_deployment }} fails with {{ $labels.code }}, which Gardener's autoscaler does not see."
