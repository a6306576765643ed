{{/*
The two controllers, by program. The templates below take one of them as `.`, with the chart's
context added as `root`.
*/}}
{{- define "mcm.controllers" -}}
{{- $prefix := include "mcm.prefix" . -}}
machineset-controller:
  program: machineset-controller
  name: {{ $prefix }}-machineset-controller
  key: machineSetController
  lease: machine-controller-manager
machine-controller:
  program: machine-controller
  name: {{ $prefix }}-machine-controller
  key: machineController
  lease: machine-controller
{{- end }}

{{/* Leaves room for the longest suffix in a Service's 63 characters. */}}
{{- define "mcm.prefix" -}}
{{ .Release.Name | replace "." "-" | trunc 41 | trimAll "-" }}
{{- end }}

{{/* The namespace of the Machines. An upgrade with --reuse-values may lack the newer values. */}}
{{- define "mcm.namespace" -}}
{{ (.Values.machines).namespace | default .Release.Namespace }}
{{- end }}

{{/* The group of the bootstrap tokens, or nothing. */}}
{{- define "mcm.joinGroup" -}}
{{- if and (.Values.nodeJoin).enabled (ne .Values.layout "noTarget") }}{{ .Values.nodeJoin.group }}{{ end -}}
{{- end }}

{{- define "mcm.releaseLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "mcm.selector" -}}
{{ include "mcm.releaseLabels" .root }}
app.kubernetes.io/component: {{ .program }}
{{- end }}

{{- define "mcm.labels" -}}
{{ include "mcm.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{- define "mcm.metadata" -}}
name: {{ .name }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "mcm.labels" . | nindent 2 }}
{{- end }}
