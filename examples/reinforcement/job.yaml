# From this folder: gpujob run --local --code . -f job.yaml
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: rl
spec:
  maxRetry: 10
  plugins:
    svc: [] # Gives each pod a name, and lists the servers' names in VC_ROLLOUT_HOSTS.
  tasks:
    - name: trainer
      policies:
        - {events: [PodFailed, PodEvicted], action: RestartTask}
        - {event: TaskCompleted, action: CompleteJob}
      template:
        spec:
          containers:
            - {name: trainer, image: "python:3.11-slim", command: [python, trainer.py]}
    - name: rollout
      replicas: 2
      policies:
        - {events: [PodFailed, PodEvicted], action: RestartPod}
      template:
        spec:
          containers:
            - {name: rollout, image: "python:3.11-slim", command: [python, rollout.py]}
