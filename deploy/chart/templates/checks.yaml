{{- /* Refuses values that contradict each other or the cluster. It makes no object. */}}
{{- if and .Values.lastingTokens (ne .Values.layout "targetCluster") }}
  {{- fail "lastingTokens needs layout=targetCluster: elsewhere the pods get their tokens by themselves" }}
{{- end }}

{{- if ne .Values.layout "targetCluster" }}
{{- $namespace := include "mcm.namespace" . }}
{{- $isTerminating := (.Values.machines).terminating }}
{{- if ne $namespace .Release.Namespace }}
  {{- /* `helm template` sees no cluster, and then nothing is compared. */}}
  {{- $phase := ((lookup "v1" "Namespace" "" $namespace).status).phase | default "" }}
  {{- if and $isTerminating (eq $phase "Active") }}
    {{- fail (printf "machines.terminating turns leader election off, and the namespace %s is not being deleted" $namespace) }}
  {{- else if and (not $isTerminating) (eq $phase "Terminating") }}
    {{- fail (printf "the namespace %s is being deleted: set machines.terminating=true to delete its Machines and their VMs" $namespace) }}
  {{- end }}
  {{- if eq (.Values.machineSetController.deploymentName | default "") "machine-controller-manager" }}
    {{- fail "Gardener's autoscaler looks for machine-controller-manager beside the Machines: install the release in their namespace" }}
  {{- end }}
{{- else if $isTerminating }}
  {{- fail "machines.terminating needs machines.namespace, and the release in another namespace" }}
{{- end }}

{{- $machines := .Values.machineController }}
{{- $provider := $machines.provider | default dict }}
{{- $sources := compact (list $provider.command $provider.sidecar $provider.inImage) }}
{{- if gt (len $sources) 1 }}
  {{- fail "machineController.provider has more than one of command, sidecar and inImage: set one" }}
{{- end }}
{{- if and $provider.sidecar $provider.flags }}
  {{- fail "machineController.provider.flags does not reach a sidecar: use provider.sidecar.args" }}
{{- end }}
{{- $isGiven := or $sources (regexMatch "(^|/)machine-controller-[^/]+$" ($machines.image | default "")) }}
{{- range $machines.env }}
  {{- $isGiven = or $isGiven (has .name (list "MCM_PROVIDER_COMMAND" "MCM_PROVIDER_ENDPOINT")) }}
{{- end }}
{{- if and $machines.image (not $isGiven) }}
  {{- fail "machineController has no provider: use an image named machine-controller-CLOUD, or set one of provider.command, provider.sidecar and provider.inImage" }}
{{- end }}
{{- end }}
