{{- if and .Values.autoscaler.enabled (ne .Values.layout "targetCluster") }}
apiVersion: v1
kind: Service
metadata:
  {{- include "mcm.metadata" (dict "root" . "program" "autoscaler" "name" (printf "%s-autoscaler" (include "mcm.prefix" .))) | nindent 2 }}
spec:
  {{- /* A standby is ready and does not listen. The client gets every address and finds the leader. */}}
  clusterIP: None
  selector:
    {{- include "mcm.selector" (dict "root" . "program" "machineset-controller") | nindent 4 }}
  ports:
    - name: autoscaler
      port: {{ .Values.autoscaler.port }}
      targetPort: autoscaler
{{- end }}
