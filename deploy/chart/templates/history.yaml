{{- /*
The machine controller fills this with the history that `kubectl mcm history` shows. The chart makes
it, so that the controller need not be allowed to create Secrets. An upgrade leaves its data alone.
*/ -}}
{{- if not .Values.dryRun }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "mcm.metadata" (dict "root" $ "name" "machine-history" "program" "machine-controller") | nindent 2 }}
type: machine.sapcloud.io/history
{{- end }}
