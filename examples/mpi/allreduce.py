"""Each process adds its rank plus one to a sum that all of them receive."""

import socket

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank + 1)
# One write for the whole line, since mpirun merges the output of all processes.
print(f"rank {world.rank} of {world.size} on {socket.gethostname()}: sum {total}\n", end="")
