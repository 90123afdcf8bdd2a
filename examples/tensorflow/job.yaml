# On a laptop, from this folder: gpujob run --local -f job.yaml
# On a cluster: build the Dockerfile here, and put its name in `image`.
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: tensorflow
spec:
  image: example/tensorflow:1
  command: [python, allreduce.py]
  replicas: 2
  gpus: 0
  plugins:
    tensorflow: []
