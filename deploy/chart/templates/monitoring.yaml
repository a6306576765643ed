{{- define "mcm.monitoringMetadata" -}}
name: {{ include "mcm.prefix" .root }}-{{ .program }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- mergeOverwrite (include "mcm.labels" . | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- if ne .Values.layout "targetCluster" }}
{{- $monitoring := .Values.monitoring }}

{{- if $monitoring.serviceMonitor.enabled }}
{{- $controllers := include "mcm.controllers" . | fromYaml }}
{{- range $controllers }}
{{- $_ := set . "root" $ }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "mcm.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "mcm.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ (get $.Values .key).port }}
      targetPort: metrics
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "mcm.monitoringMetadata" (dict "root" . "program" "metrics" "labels" $monitoring.serviceMonitor.labels) | nindent 2 }}
spec:
  {{- /* The alerts and the dashboard expect each job to be named after its program. */}}
  jobLabel: app.kubernetes.io/component
  selector:
    matchLabels:
      {{- include "mcm.releaseLabels" . | nindent 6 }}
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: {{ keys $controllers | sortAlpha | toJson }}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.serviceMonitor.interval }}
      honorLabels: true
      {{- if ne (include "mcm.namespace" .) .Release.Namespace }}
      {{- /* The dashboard finds a controller's own series by the namespace of its Machines. */}}
      relabelings:
        - {action: replace, targetLabel: namespace, replacement: {{ include "mcm.namespace" . | quote }}}
      {{- end }}
{{- end }}

{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "mcm.monitoringMetadata" (dict "root" . "program" "alerts" "labels" $monitoring.alerts.labels) | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "mcm.monitoringMetadata" (dict "root" . "program" "dashboard" "labels" $monitoring.dashboard.labels) | nindent 2 }}
data:
  machines.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}

{{- end }}
