{{- /*
The machine controller fills this with the history that `kubectl mcm history` shows. The chart makes
it, so that the controller need not be allowed to create Secrets. An upgrade leaves its data alone.
A namespace that is being deleted takes no new Secret.
*/ -}}
{{- if not (or .Values.dryRun (.Values.machines).terminating (eq .Values.layout "targetCluster")) }}
apiVersion: v1
kind: Secret
metadata:
  name: machine-history
  namespace: {{ include "mcm.namespace" . | quote }}
  labels:
    {{- include "mcm.labels" (dict "root" $ "program" "machine-controller") | nindent 4 }}
type: machine.sapcloud.io/history
{{- end }}
