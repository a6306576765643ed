# Replace the image, the instance profile, the subnet, the security group and the cluster's name.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: aws-workers
provider: AWS
providerSpec:
  region: eu-west-1
  ami: ami-0123456789abcdef0
  machineType: m6i.large
  iam:
    name: my-cluster-nodes
  blockDevices:
    - ebs: {volumeType: gp3, volumeSize: 50, encrypted: true}
  networkInterfaces:
    - subnetID: subnet-0123456789abcdef0
      securityGroupIDs: [sg-0123456789abcdef0]
  # Lets a Node route its pods' traffic.
  srcAndDstChecksEnabled: false
  instanceMetadataOptions:
    httpTokens: required
    httpPutResponseHopLimit: 2
  # An instance that has both keys and a Name tag, and no Machine, is terminated as an orphan.
  # Use this pair of keys for nothing else in the account.
  tags:
    kubernetes.io/cluster/my-cluster: "1"
    kubernetes.io/role/node: "1"
secretRef:
  name: aws-workers
nodeTemplate:
  capacity: {cpu: "2", gpu: "0", memory: 8Gi}
  instanceType: m6i.large
  region: eu-west-1
  zone: eu-west-1a
