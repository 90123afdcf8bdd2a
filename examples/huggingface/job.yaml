# On a laptop, from this folder: gpujob run --local -f job.yaml
# On a cluster: build the Dockerfile here, and put its name in `image`.
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: huggingface
spec:
  image: example/huggingface:1
  command: [torchrun, train.py, --output, $(GPUJOB_OUTPUTS), --crash-at, "6"]
  replicas: 2
  gpus: 0
  plugins:
    pytorch: []
  stop:
    gracePeriod: 2m
  policies:
    - {event: PodFailed, action: RestartJob}
  # The checkpoints outlast restarts and the job: gpujob outputs huggingface ./model
  outputs: {claim: gpujob-outputs}
