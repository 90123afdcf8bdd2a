# On a laptop, from this folder: gpujob run --local -f job.yaml
# On a cluster: build the Dockerfile here, and put its name in `image`.
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: ray
spec:
  plugins:
    ray: []
  tasks:
    - name: head
      template:
        spec:
          containers:
            - name: head # The plugin supplies the command of this container and the next.
              image: example/ray:1
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                # Ray forks a server for each client, and gRPC's fork handlers can abort it.
                - {name: GRPC_ENABLE_FORK_SUPPORT, value: "0"}
              readinessProbe:
                tcpSocket: {port: 10001} # Where the driver connects. The dashboard opens earlier.
                periodSeconds: 1
    - name: worker
      replicas: 2
      dependsOn: {name: [head]}
      template:
        spec:
          containers:
            - name: worker
              image: example/ray:1
              env: *env
    - name: driver
      dependsOn: {name: [head, worker]}
      policies:
        - {event: TaskCompleted, action: CompleteJob}
        - {event: PodFailed, action: RestartPod} # The Ray cluster outlives its driver.
      template:
        spec:
          containers:
            - name: driver
              image: example/ray:1
              command: [python, gather.py, "ray://$(VC_HEAD_HOSTS):10001", $(VC_WORKER_NUM)]
              env: *env
