{{- range include "mcm.controllers" . | fromYaml }}
{{- $controller := set . "root" $ }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "mcm.metadata" . | nindent 2 }}
  {{- with (get $.Values .key).serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if $.Values.lastingTokens }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  {{- include "mcm.metadata" . | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ .name }}
{{- end }}
{{- $grants := list }}
{{- if ne $.Values.layout "targetCluster" }}
  {{- $control := dict "purpose" "control" }}
  {{- if not ($.Values.machines).terminating }}
    {{- $_ := set $control "namespace" (include "mcm.namespace" $) }}
  {{- end }}
  {{- $grants = append $grants $control }}
{{- end }}
{{- if has $.Values.layout (list "oneCluster" "targetCluster") }}
  {{- $grants = append $grants (dict "purpose" "target") }}
  {{- if eq .program "machine-controller" }}
    {{- $grants = append $grants (dict "purpose" "tokens" "namespace" "kube-system") }}
  {{- end }}
{{- end }}
{{- range $grant := $grants }}
{{- range $key, $value := $controller }}{{ $_ := set $grant $key $value }}{{ end }}
{{ include "mcm.grant" $grant }}
{{- end }}
{{- end }}
