"""Each process adds its rank plus one to a sum that all of them receive."""

import os
import socket

import torch
import torch.distributed as dist

if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
else:
    device = torch.device("cpu")

dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
rank, size = dist.get_rank(), dist.get_world_size()
total = torch.tensor(rank + 1, device=device)
dist.all_reduce(total)
# One write for the whole line, since the processes of a pod share its log.
print(f"rank {rank} of {size} on {socket.gethostname()}: sum {total.item()}\n", end="", flush=True)
dist.destroy_process_group()
