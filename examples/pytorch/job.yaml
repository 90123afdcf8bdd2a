# On a laptop, from this folder: gpujob run --local -f job.yaml
# On a cluster: build the Dockerfile here, and put its name in `image`.
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: train
spec:
  image: example/pytorch:1
  command: [python, train.py, --checkpoint, /tmp/checkpoints/model.pt, --crash-at, "125"]
  replicas: 3
  gpus: 0
  plugins:
    pytorch: []
  recovery:
    mode: InPlace
  policies:
    - {event: PodFailed, action: RestartJob}
  volumes:
    # The claim outlasts restarts, and goes with the job.
    # Any user can make this path, as a local cluster without namespaces has to.
    - mountPath: /tmp/checkpoints
      volumeClaim:
        accessModes: [ReadWriteMany]
        resources: {requests: {storage: 1Gi}}
