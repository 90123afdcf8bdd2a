apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: tf
spec:
  tfReplicaSpecs:
    Chief:
      template: &pod
        spec:
          containers:
            - name: tensorflow
              image: example/tensorflow:1
              command: [python, tensorflow/allreduce.py]
    Worker:
      replicas: 1
      template: *pod
