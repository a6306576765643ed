{{/* What each controller asks of each cluster. */}}

{{- define "mcm.rules.control.machineset-controller" -}}
- apiGroups: [machine.sapcloud.io]
  resources: [machines, machinesets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [machine.sapcloud.io]
  resources: [machinedeployments]
  verbs: [get, list, watch, patch]
- apiGroups: [machine.sapcloud.io]
  resources: [machinesets/status, machinedeployments/status]
  verbs: [patch]
{{- if .root.Values.autoscaler.enabled }}
- apiGroups: [machine.sapcloud.io]
  resources: [machineclasses]
  verbs: [get, list, watch]
{{- end }}
{{ include "mcm.rules.process" . }}
{{- end }}

{{- define "mcm.rules.control.machine-controller" -}}
- apiGroups: [machine.sapcloud.io]
  resources: [machines]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [machine.sapcloud.io]
  resources: [machines/status]
  verbs: [patch]
- apiGroups: [machine.sapcloud.io]
  resources: [machinesets]
  verbs: [get, list, watch]
- apiGroups: [machine.sapcloud.io]
  resources: [machinedeployments]
  verbs: [list]
{{- /* Classes and Secrets are patched only in their finalizers, except the history's Secret. */}}
- apiGroups: [machine.sapcloud.io]
  resources: [machineclasses]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, patch]
{{ include "mcm.rules.process" . }}
{{- end }}

{{- define "mcm.rules.process" -}}
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- /* RBAC cannot limit a creation to a name. */}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ .lease }}]
  verbs: [get, update]
{{- end }}

{{- define "mcm.rules.target.machineset-controller" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
{{- /* An age limit passes over a Node whose pods must not be evicted. */}}
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
{{- end }}

{{- define "mcm.rules.target.machine-controller" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, delete]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [persistentvolumes, persistentvolumeclaims]
  verbs: [get]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [get, list, watch, delete]
{{- end }}

{{- define "mcm.rules.tokens.machine-controller" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, delete]
{{- end }}

{{/*
A role with the rules above for `.purpose`, and its binding to the controller's account. It is
cluster-wide unless there is a `.namespace`. A dry run keeps only the verbs that read.
*/}}
{{- define "mcm.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
{{- $name := printf "%s:%s:%s" .root.Release.Namespace .name .purpose -}}
{{- $rules := list -}}
{{- range include (printf "mcm.rules.%s.%s" .purpose .program) . | fromYamlArray -}}
  {{- $verbs := .verbs -}}
  {{- if $.root.Values.dryRun -}}
    {{- $verbs = without $verbs "create" "update" "patch" "delete" -}}
  {{- end -}}
  {{- if $verbs -}}
    {{- $rules = append $rules (set . "verbs" $verbs) -}}
  {{- end -}}
{{- end -}}
{{- $metadata := dict "name" $name "labels" (include "mcm.labels" . | fromYaml) | merge (pick . "namespace") -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .name }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
