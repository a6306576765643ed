# The user data is for an image that has containerd, kubelet and kubeadm. docs/reference/kubeadm.md says how
# to fill in the API server and the hash of its authority.
apiVersion: v1
kind: Secret
metadata:
  name: aws-workers
stringData:
  providerAccessKeyId: replace-with-the-key-id
  providerSecretAccessKey: replace-with-the-secret-key
  # Or, in place of those two, a role and the path of a token in the controller's container:
  # roleARN: arn:aws:iam::123456789012:role/machine-controller
  # workloadIdentityTokenFile: /var/run/secrets/workload-identity/token
  userData: |
    ## template: jinja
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
            # The driver reports the instance's private DNS name for the Node.
            name: "{{ ds.meta_data.local_hostname }}"
            kubeletExtraArgs:
              - name: provider-id
                value: "aws:///{{ v1.availability_zone }}/{{ v1.instance_id }}"
    runcmd:
      - [systemctl, enable, --now, containerd]
      - [systemctl, enable, kubelet]
      - [kubeadm, join, --config, /etc/kubernetes/join.yaml]
