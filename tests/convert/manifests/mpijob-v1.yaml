apiVersion: kubeflow.org/v1
kind: MPIJob
metadata:
  name: old
spec:
  slotsPerWorker: 1
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          containers:
            - name: launcher
              image: example/mpi:1
              command: [mpirun, --allow-run-as-root, -x, PYTHONPATH, python, mpi/allreduce.py]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: example/mpi:1
              command: [sh, mpi/sshd.sh]
