"""The training that `goodput.py` interrupts. It leaves its news in files, in the folder given."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

CHECKPOINT_SECONDS = 1


def helpers_cpu_seconds():
    """Of this process's ancestors in the container: the standby and the supervisor, if any."""
    pid, total = os.getppid(), 0
    while pid:
        total += int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return total / 1e9


def main(folder):
    born = time.time()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank, checkpoint, kill = dist.get_rank(), folder / "checkpoint", folder / "kill"
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128))
    optimizer = torch.optim.Adam(model.parameters())
    counted = saved = 0
    if checkpoint.exists():
        *states, counted = torch.load(checkpoint)
        for part, state in zip((model, optimizer), states, strict=True):
            part.load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)
    with (folder / "steps").open("a", buffering=1) as steps:
        for step in range(1, sys.maxsize):
            if rank == 1 and kill.exists():
                kill.unlink()
                (folder / "killed").write_text(str(time.time()))
                os.kill(os.getpid(), signal.SIGKILL)
            began = time.time()
            inputs = torch.randn(256, 128)
            optimizer.zero_grad()
            nn.functional.mse_loss(parallel(inputs), inputs).backward()
            optimizer.step()
            now = time.time()
            # The first step also waits for the other rank, and so is left out.
            counted += (now - began) * (step > 1)
            if rank == 0 and now >= saved + CHECKPOINT_SECONDS:
                saved = now
                print(born, step, now, helpers_cpu_seconds(), counted, file=steps)
                torch.save([model.state_dict(), optimizer.state_dict(), counted], folder / "draft")
                (folder / "draft").replace(checkpoint)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
