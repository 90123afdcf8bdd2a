"""Each replica adds its number plus one to a sum that all of them receive."""

import socket

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()  # Reads TF_CONFIG.


@tf.function
def step():
    replica = tf.distribute.get_replica_context()
    rank = tf.cast(replica.replica_id_in_sync_group, tf.int64)
    return rank, replica.all_reduce(tf.distribute.ReduceOp.SUM, rank + 1)


size = strategy.num_replicas_in_sync
for rank, total in strategy.experimental_local_results(strategy.run(step)):
    print(f"rank {rank} of {size} on {socket.gethostname()}: sum {total}", flush=True)
