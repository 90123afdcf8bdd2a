# On a laptop, from this folder: gpujob run --local -f job.yaml
# On a cluster: build the Dockerfile here, and put its name in `image`.
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: mpi
spec:
  plugins:
    mpi: [--slots=2] # With GPUs, leave this out: a worker then has a slot for each.
  tasks:
    - name: master
      template:
        spec:
          containers:
            - name: master
              image: example/mpi:1
              command: [mpirun, python, allreduce.py]
    - name: worker
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: example/mpi:1
              command: [sh, sshd.sh]
