apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: torch
spec:
  nprocPerNode: "1"
  runPolicy:
    backoffLimit: 2
  pytorchReplicaSpecs:
    Master:
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: example/torch:1
              # The bare name is that of the Service which Kubeflow makes for the pod.
              command: [torchrun, --master-addr=torch-master-0, torchrun/allreduce.py]
    Worker:
      replicas: 1
      template: *pod
