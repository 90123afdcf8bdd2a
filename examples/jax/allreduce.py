"""Each process adds its number plus one to a sum that all of them receive."""

import os
import socket

import jax
from jax.experimental import multihost_utils

# JAX reads JAX_COORDINATOR_ADDRESS itself. Its detection knows only JobSet's and Job's pods.
jax.distributed.initialize(
    num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
    process_id=int(os.environ["JAX_PROCESS_ID"]),
    cluster_detection_method="deactivate",
)
rank, size = jax.process_index(), jax.process_count()
total = multihost_utils.process_allgather(jax.numpy.asarray(rank + 1)).sum()
print(f"rank {rank} of {size} on {socket.gethostname()}: sum {total}", flush=True)
jax.distributed.shutdown()
