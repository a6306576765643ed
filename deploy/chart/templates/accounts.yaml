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
{{- $grants := list }}
{{- if ne $.Values.layout "targetCluster" }}
  {{- $grants = append $grants (dict "purpose" "control" "namespace" $.Release.Namespace) }}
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
