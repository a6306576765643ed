# A dry run beside Gardener's machine-controller-manager, in a shoot's control-plane namespace.
# It changes nothing, and ends with a verdict as each container's exit status: see docs/reference/dry-run.md.
#
# Replace MANAGER_IMAGE, PROVIDER_IMAGE and GENERIC_KUBECONFIG_SECRET.
apiVersion: v1
kind: Pod
metadata:
  name: machine-controller-manager-dry-run
  labels:
    # Not `role: machine-controller-manager`, by which Gardener's ReplicaSet, Service and
    # disruption budget select their pods.
    app: machine-controller-manager-dry-run
    # The namespace denies all other traffic. The cloud is in a public or a private network.
    networking.gardener.cloud/to-dns: allowed
    networking.gardener.cloud/to-public-networks: allowed
    networking.gardener.cloud/to-private-networks: allowed
    networking.gardener.cloud/to-runtime-apiserver: allowed
    networking.resources.gardener.cloud/to-kube-apiserver-tcp-443: allowed
spec:
  restartPolicy: Never
  serviceAccountName: machine-controller-manager
  # The account itself turns this off.
  automountServiceAccountToken: true
  # The lowest class of a control plane, so that the pod displaces none of its components.
  priorityClassName: gardener-system-100
  terminationGracePeriodSeconds: 10
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: manager
      image: MANAGER_IMAGE
      command: [./machine-controller-manager]
      args:
        - --dry-run-for=15m
        - --address=127.0.0.1
        # From here on, the arguments are Gardener's.
        - --control-kubeconfig=inClusterConfig
        - --machine-safety-overshooting-period=1m
        - --namespace=$(POD_NAMESPACE)
        - --port=10258
        - --safety-up=2
        - --safety-down=1
        - --target-kubeconfig=/var/run/secrets/gardener.cloud/shoot/generic-kubeconfig/kubeconfig
        - --concurrent-syncs=30
        - --kube-api-qps=150
        - --kube-api-burst=200
        - --v=3
      env:
        - name: POD_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      resources:
        requests: {cpu: 10m, memory: 20Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - name: kubeconfig
          mountPath: /var/run/secrets/gardener.cloud/shoot/generic-kubeconfig
          readOnly: true
    - name: provider
      image: PROVIDER_IMAGE
      args:
        - --dry-run-for=15m
        - --address=127.0.0.1
        # From here on, the arguments are Gardener's. Add those of your provider extension.
        - --control-kubeconfig=inClusterConfig
        - --kube-api-qps=100
        - --kube-api-burst=200
        - --machine-creation-timeout=20m
        - --machine-drain-timeout=2h
        - --machine-health-timeout=10m
        - --machine-safety-apiserver-statuscheck-timeout=30s
        - --machine-safety-apiserver-statuscheck-period=1m
        - --machine-safety-orphan-vms-period=30m
        - --namespace=$(POD_NAMESPACE)
        - --port=10259
        - --target-kubeconfig=/var/run/secrets/gardener.cloud/shoot/generic-kubeconfig/kubeconfig
        - --v=3
      env:
        - name: POD_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      resources:
        requests: {cpu: 10m, memory: 40Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - name: kubeconfig
          mountPath: /var/run/secrets/gardener.cloud/shoot/generic-kubeconfig
          readOnly: true
  volumes:
    - name: kubeconfig
      projected:
        defaultMode: 420
        sources:
          - secret:
              name: GENERIC_KUBECONFIG_SECRET
              items: [{key: kubeconfig, path: kubeconfig}]
          - secret:
              name: shoot-access-machine-controller-manager
              items: [{key: token, path: token}]
