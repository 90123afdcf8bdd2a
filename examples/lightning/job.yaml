# On a laptop, from this folder: gpujob run --local -f job.yaml
# On a cluster: build the Dockerfile here, and put its name in `image`.
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: lightning
spec:
  image: example/lightning:1
  command: [python, train.py, --output, /checkpoints, --crash-at, "2"]
  replicas: 2
  gpus: 0
  plugins:
    pytorch: []
  stop:
    gracePeriod: 2m
  policies:
    - {event: PodFailed, action: RestartJob}
  volumes:
    # The claim outlasts restarts, and goes with the job.
    - mountPath: /checkpoints
      volumeClaim:
        accessModes: [ReadWriteMany]
        resources: {requests: {storage: 1Gi}}
