{{- define "mcm.confinement" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{- if ne .Values.layout "targetCluster" }}
{{- range include "mcm.controllers" . | fromYaml }}
{{- $_ := set . "root" $ }}
{{- $own := get $.Values .key }}
{{- $provider := $own.provider | default dict }}
{{- $servesAutoscaler := and $.Values.autoscaler.enabled (eq .program "machineset-controller") }}
{{- $hasKubeconfig := eq $.Values.layout "controlCluster" }}
{{- $socket := "unix:///var/run/provider/provider.sock" }}
{{- $hasNoElection := ($.Values.machines).terminating }}
{{- /*
A provider that outlives its controller finishes the calls that it has begun. A standby's provider
knows nothing of those, and would make a second VM.
*/}}
{{- $isAlone := or $hasNoElection $provider.sidecar }}
{{- range $own.env }}
  {{- $isAlone = or $isAlone (and (hasKey $own "provider") (eq .name "MCM_PROVIDER_ENDPOINT")) }}
{{- end }}
{{- if and $own.targetKubeconfigSecret (not $hasKubeconfig) }}
  {{- fail (printf "%s.targetKubeconfigSecret needs layout=controlCluster" .key) }}
{{- end }}
{{- if and $servesAutoscaler $.Values.dryRun }}
  {{- fail "autoscaler.enabled contradicts dryRun: a dry run cannot scale" }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mcm.metadata" (merge (dict "name" ($own.deploymentName | default .name)) (pick . "root" "program")) | nindent 2 }}
spec:
  {{- if $isAlone }}
  replicas: {{ min $own.replicas 1 }}
  {{- /* The old pod is stopped first. Unlike Recreate, this can be applied to a running release. */}}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- else }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "mcm.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "mcm.labels" . | fromYaml) $.Values.pods.labels | toYaml | nindent 8 }}
      {{- with $.Values.pods.annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .name }}
      {{- if $provider.sidecar }}
      {{- /* The next pod is made as soon as this one is told to stop. The controller needs 3 s. */}}
      terminationGracePeriodSeconds: 5
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        {{- with $.Values.pods.user }}
        runAsUser: {{ int64 . }}
        {{- end }}
        {{- with $.Values.pods.group }}
        runAsGroup: {{ int64 . }}
        fsGroup: {{ int64 . }}
        {{- end }}
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := pick $.Values.pods "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "mcm.selector" . | nindent 14 }}
      {{- with $provider.sidecar }}
      {{- /* As an init container it ends after the controller, and can answer its last calls. */}}
      initContainers:
        - name: provider
          restartPolicy: Always
          {{- $defaults := dict "imagePullPolicy" $.Values.imagePullPolicy "securityContext" (include "mcm.confinement" . | fromYaml) }}
          {{- mergeOverwrite $defaults (omit . "env" "volumeMounts") | toYaml | nindent 10 }}
          env:
            {{- append (.env | default list) (dict "name" "MCM_PROVIDER_ENDPOINT" "value" $socket) | toYaml | nindent 12 }}
          volumeMounts:
            {{- append (.volumeMounts | default list) (dict "name" "provider" "mountPath" "/var/run/provider") | toYaml | nindent 12 }}
      {{- end }}
      containers:
        - name: {{ .program }}
          image: {{ required (printf "%s.image is required: `cargo xtask images` builds it" .key) $own.image | quote }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          args:
            - --namespace={{ include "mcm.namespace" $ }}
            - --port={{ $own.port }}
            {{- if $hasNoElection }}
            - --leader-elect=false
            {{- end }}
            {{- if ne $.Values.layout "oneCluster" }}
            - --control-kubeconfig=inClusterConfig
            - --target-kubeconfig={{ ternary "/var/run/secrets/target/kubeconfig" "none" $hasKubeconfig }}
            {{- end }}
            {{- if $.Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- with $provider.command }}
            - {{ printf "--provider-command=%s" . | quote }}
            {{- end }}
            {{- if $provider.sidecar }}
            - --provider-endpoint={{ $socket }}
            {{- end }}
            {{- if $servesAutoscaler }}
            {{- $address := $.Values.autoscaler.address }}
            - {{ printf (ternary "--autoscaler-address=[%s]:%v" "--autoscaler-address=%s:%v" (contains ":" $address)) $address $.Values.autoscaler.port | quote }}
            - --autoscaler-tls-cert=/var/run/secrets/autoscaler/tls.crt
            - --autoscaler-tls-key=/var/run/secrets/autoscaler/tls.key
            - --autoscaler-client-ca=/var/run/secrets/autoscaler/ca.crt
            {{- end }}
            {{- range include "mcm.flags" . | fromJsonArray }}
            - {{ toJson . }}
            {{- end }}
          {{- with $own.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ $own.port }}
            {{- if $servesAutoscaler }}
            {{- /* Only the leader listens here, so it is not probed. */}}
            - name: autoscaler
              containerPort: {{ $.Values.autoscaler.port }}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            {{- include "mcm.confinement" . | nindent 12 }}
          volumeMounts:
            {{- /* A provider that runs as a child has its socket here. */}}
            - {name: tmp, mountPath: /tmp}
            {{- if $provider.sidecar }}
            - {name: provider, mountPath: /var/run/provider}
            {{- end }}
            {{- if $hasKubeconfig }}
            - {name: target, mountPath: /var/run/secrets/target, readOnly: true}
            {{- end }}
            {{- if $servesAutoscaler }}
            - {name: autoscaler, mountPath: /var/run/secrets/autoscaler, readOnly: true}
            {{- end }}
            {{- with $own.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $provider.sidecar }}
        - {name: provider, emptyDir: {}}
        {{- end }}
        {{- if $hasKubeconfig }}
        - name: target
          secret:
            secretName: {{ required (printf "%s.targetKubeconfigSecret is required with layout=controlCluster" .key) $own.targetKubeconfigSecret | quote }}
        {{- end }}
        {{- if $servesAutoscaler }}
        - name: autoscaler
          secret:
            secretName: {{ required "autoscaler.tlsSecret is required: whoever reaches the port can delete machines" $.Values.autoscaler.tlsSecret | quote }}
        {{- end }}
        {{- with $own.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
