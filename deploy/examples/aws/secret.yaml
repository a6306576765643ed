apiVersion: v1
kind: Secret
metadata:
  name: aws-workers
  namespace: default
stringData:
  providerAccessKeyId: replace-with-the-key-id
  providerSecretAccessKey: replace-with-the-secret-key
  # Or, in place of those two, a role and the path of a token in the controller's container:
  # roleARN: arn:aws:iam::123456789012:role/machine-controller
  # workloadIdentityTokenFile: /var/run/secrets/workload-identity/token
  userData: |
    #!/bin/sh
    join-cluster --token '<<BOOTSTRAP_TOKEN>>' --machine '<<MACHINE_NAME>>'
