apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: jax
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: jax
              image: example/jax:1
              command:
                - python
                - -c
                - |
                  import os, socket, jax
                  from jax.experimental.multihost_utils import process_allgather
                  rank, size = int(os.environ["PROCESS_ID"]), int(os.environ["NUM_PROCESSES"])
                  address = "{COORDINATOR_ADDRESS}:{COORDINATOR_PORT}".format(**os.environ)
                  jax.distributed.initialize(address, size, rank, cluster_detection_method="deactivate")
                  total = process_allgather(jax.numpy.asarray(rank + 1)).sum()
                  print(f"rank {rank} of {size} on {socket.gethostname()}: sum {total}")
                  jax.distributed.shutdown()
