"""A rank that meets another fault in each attempt, and logs what it finds. `checks.py` runs it."""

import ctypes
import fcntl
import json
import os
import signal
import sys
import time
from pathlib import Path

WAS_WARM = "torch" in sys.modules

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

DEVICE, FOLDER = sys.argv[1], Path(sys.argv[2])
ON_GPU = DEVICE == "cuda"
ATTEMPT, RANK = int(os.environ["GPUJOB_ATTEMPT"]), int(os.environ["RANK"])


def say(**facts):
    os.write(1, f"facts {json.dumps({'attempt': ATTEMPT, 'rank': RANK} | facts)}\n".encode())


def hold_a_lock():
    """Lock a file for as long as this process or a child lives. False if an earlier one does."""
    try:
        fcntl.flock(os.open(FOLDER / f"{RANK}.lock", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def take_a_step():
    """Train once, and return the averaged gradient: each rank's own is its number plus one."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(DEVICE))
    model(torch.full((1,), RANK + 1.0, device=DEVICE)).sum().backward()
    return model.module.weight.grad.item()


def leave_a_child_behind():
    """A fork keeps the GPU's memory allocated after its parent has died, as a data loader can."""
    if not os.fork():
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)
        os._exit(0)


def train_until_profiled():
    """The last rank's data comes slowly, so that any other waits for its gradients."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(DEVICE))
    is_done = torch.zeros(1, device=DEVICE)
    while not is_done.item():
        if dist.get_world_size() - 1 == RANK:
            time.sleep(0.02)  # The slow line.
        if ON_GPU:
            torch.cuda._sleep(10**7)
        model(torch.ones(1, device=DEVICE)).sum().backward()
        dist.all_reduce(is_done.fill_((FOLDER / "profiled").exists()))


def wait_in_a_long_call():
    while not (FOLDER / "go").exists():
        if ON_GPU:
            torch.cuda._sleep(10**10)  # Clock cycles: some seconds.
            torch.cuda.synchronize()
        else:
            ctypes.CDLL(None).usleep(100_000)


def main():
    is_alone = hold_a_lock()
    free = torch.cuda.mem_get_info()[0] if ON_GPU else 2**20
    dist.init_process_group("nccl" if ON_GPU else "gloo")
    gradient, stepped = take_a_step(), time.time()
    say(
        warm=WAS_WARM,
        alone=is_alone,
        free=free,
        gradient=gradient,
        stepped=stepped,
        backend=dist.get_backend(),
        gpus=[
            str(torch.cuda.get_device_properties(n).uuid) for n in range(torch.cuda.device_count())
        ],
        threads=torch.get_num_threads(),
        draw=torch.rand(1, device=DEVICE).item(),
        argv=sys.argv,
    )
    dist.barrier()
    if ATTEMPT == 0:
        held = torch.empty(free // 2, dtype=torch.uint8, device=DEVICE)
        leave_a_child_behind()
        say(crashed=time.time())
        raise ValueError(f"a crash, with {len(held)} bytes in use")
    if ATTEMPT == 1:
        say(waiting=True)
        wait_in_a_long_call()
        torch.empty(2**50, dtype=torch.uint8, device=DEVICE)
    say(training=True)
    train_until_profiled()
    dist.destroy_process_group()


main()
