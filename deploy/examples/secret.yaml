# What a VM boots with. The controller fills in both placeholders for each machine, and deletes
# the token once the Node has joined. A real provider's credentials would go here too.
apiVersion: v1
kind: Secret
metadata:
  name: workers
  namespace: default
stringData:
  userData: |
    #!/bin/sh
    join-cluster --token '<<BOOTSTRAP_TOKEN>>' --machine '<<MACHINE_NAME>>'
