{{- if and .Values.disruptionBudget.enabled (ne .Values.layout "targetCluster") }}
{{- range include "mcm.controllers" . | fromYaml }}
{{- $_ := set . "root" $ }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "mcm.metadata" . | nindent 2 }}
spec:
  {{- /* With minAvailable, a single replica would block the drain of its own Node. */}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "mcm.selector" . | nindent 6 }}
{{- end }}
{{- end }}
