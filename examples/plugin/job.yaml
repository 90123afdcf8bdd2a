# pip install ./examples/plugin
# gpujob render -f examples/plugin/job.yaml
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: tuned
spec:
  image: example/trainer:1
  command: [torchrun, train.py]
  gpus: 8
  replicas: 2
  plugins:
    pytorch: []
    nccl: [--debug=INFO]
