{{- /* What a VM may do with its bootstrap token. A dry run makes no tokens. */}}
{{- $group := include "mcm.joinGroup" . }}
{{- if and $group (has .Values.layout (list "oneCluster" "targetCluster")) (not .Values.dryRun) }}
{{- $prefix := printf "%s:%s-node-join" .Release.Namespace (include "mcm.prefix" .) }}
{{- $labels := include "mcm.labels" (dict "root" . "program" "node-join") | fromYaml }}
{{- $nodes := printf "%s:nodes" $prefix }}
{{- $configuration := printf "%s:configuration" $prefix }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- dict "name" $nodes "labels" $labels | toYaml | nindent 2 }}
rules:
  {{- /* `kubeadm join` makes sure that no ready Node has the new one's name. */}}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- dict "name" $configuration "namespace" "kube-system" "labels" $labels | toYaml | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config, kubelet-config, kube-proxy]
    verbs: [get]
{{- /* The first two roles are Kubernetes' own: to ask for a certificate, and to have that approved. */}}
{{- $roles := dict "request" "system:node-bootstrapper" "approval" "system:certificates.k8s.io:certificatesigningrequests:nodeclient" "nodes" $nodes "configuration" $configuration }}
{{- range $purpose, $role := $roles }}
{{- $isLocal := eq $purpose "configuration" }}
{{- $kind := ternary "Role" "ClusterRole" $isLocal }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- dict "name" (printf "%s:%s" $prefix $purpose) "labels" $labels | toYaml | nindent 2 }}
  {{- if $isLocal }}
  namespace: kube-system
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $role }}
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ quote $group }}
{{- end }}
{{- end }}
