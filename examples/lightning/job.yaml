# On a laptop, from this folder: gpujob run --local -f job.yaml
# On a cluster: build the Dockerfile here, and put its name in `image`.
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: lightning
spec:
  image: example/lightning:1
  command: [python, train.py, --output, $(GPUJOB_OUTPUTS), --crash-at, "2"]
  replicas: 2
  gpus: 0
  plugins:
    pytorch: []
  stop:
    gracePeriod: 2m
  policies:
    - {event: PodFailed, action: RestartJob}
  # The checkpoints outlast restarts and the job: gpujob outputs lightning ./model
  outputs: {claim: gpujob-outputs}
