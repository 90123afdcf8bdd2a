apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpi
spec:
  slotsPerWorker: 2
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
