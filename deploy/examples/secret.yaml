# What a VM boots with: a cloud-init for an image that has containerd, kubelet and kubeadm.
# docs/reference/kubeadm.md says how to fill in the API server and the hash of its authority. The controller
# fills in the token and the name for each machine. A real provider's credentials go here too.
apiVersion: v1
kind: Secret
metadata:
  name: workers
stringData:
  userData: |
    #cloud-config
    write_files:
      - path: /etc/kubernetes/join.yaml
        permissions: "0600"
        content: |
          apiVersion: kubeadm.k8s.io/v1beta4
          kind: JoinConfiguration
          discovery:
            bootstrapToken:
              apiServerEndpoint: "API_SERVER"
              token: "<<BOOTSTRAP_TOKEN>>"
              caCertHashes: ["CA_HASH"]
          nodeRegistration:
            criSocket: unix:///run/containerd/containerd.sock
            # The name that the driver reports for the Node.
            name: "<<MACHINE_NAME>>"
    runcmd:
      - [systemctl, enable, --now, containerd]
      - [systemctl, enable, kubelet]
      - [kubeadm, join, --config, /etc/kubernetes/join.yaml]
