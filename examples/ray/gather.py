"""Puts a number in the object store of each Ray node, then has every node fetch and add them all.

Usage: gather.py ADDRESS WORKERS
"""

import socket
import sys
import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote
def contribute(rank):
    return ray.put(rank + 1)


@ray.remote
def add(rank, parts):
    return f"rank {rank} of {len(parts)} on {socket.gethostname()}: sum {sum(ray.get(parts))}"


def on(node, function):
    return function.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))


ray.init(sys.argv[1])
size = 1 + int(sys.argv[2])
while len(alive := [node for node in ray.nodes() if node["Alive"]]) < size:
    time.sleep(0.5)

nodes = [node["NodeID"] for node in sorted(alive, key=lambda node: node["NodeManagerHostname"])]
parts = ray.get([on(node, contribute).remote(rank) for rank, node in enumerate(nodes)])
print(*ray.get([on(node, add).remote(rank, parts) for rank, node in enumerate(nodes)]), sep="\n")
