"""Trains a character-level language model with DistributedDataParallel, and survives restarts.

The text is Python's own language reference, so there is nothing to download. Nothing here imports
gpujob: the pytorch plugin sets the variables that `init_process_group` reads.
"""

import argparse
import hashlib
import os
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

CONTEXT = 12
BATCH = 128
CHECKPOINT_EVERY = 50


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--checkpoint", type=Path, help="a file that all ranks can read")
    parser.add_argument("--crash-at", type=int, help="lose the last rank at this step, once")
    return parser.parse_args()


def build_model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Embedding(128, 16),
        nn.Flatten(),
        nn.Linear(CONTEXT * 16, 128),
        nn.GELU(),
        nn.Linear(128, 128),
    )


def batch(text, step, rank):
    """It depends on nothing but the step and the rank, so a resumed run sees the same data."""
    generator = torch.Generator().manual_seed(step * dist.get_world_size() + rank)
    starts = torch.randint(len(text) - CONTEXT, (BATCH, 1), generator=generator)
    windows = text[starts + torch.arange(CONTEXT + 1)]
    return windows[:, :-1], windows[:, -1]


def save(path, step, model, optimizer):
    """A rank can die at any moment, so the file is replaced only by a whole one."""
    state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
    draft = path.with_suffix(".partial")
    torch.save(state, draft)
    draft.replace(path)


def restore(path, model, optimizer):
    """Returns how many steps are done."""
    if not path or not path.exists():
        return 0
    state = torch.load(path, map_location="cpu")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    print(f"resumed from the checkpoint of step {state['step']}", flush=True)
    return state["step"]


def crash(path, step):
    if path:
        path.with_suffix(".fault").write_text(str(time.time()))
    raise RuntimeError(f"simulated fault at step {step}")


def print_time_lost(path):
    if path and (fault := path.with_suffix(".fault")).exists():
        lost = time.time() - float(fault.read_text())
        print(f"training again {lost:.2f} s after the fault", flush=True)
        fault.unlink()


def digest(model):
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    return hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16]


def main():
    arguments = parse_arguments()
    torch.set_num_threads(1)
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpu else "cpu")
    dist.init_process_group("nccl" if on_gpu else "gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    doomed = rank == size - 1 and os.environ.get("GPUJOB_ATTEMPT") == "0"

    text = torch.tensor(list("".join(topics.values()).encode("ascii", "ignore")))
    model = build_model().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=arguments.lr)
    done = restore(arguments.checkpoint, model, optimizer)
    parallel = DistributedDataParallel(model)
    # DDP regroups gradients after its first backward pass, which changes the order of additions.
    # With that pass out of the way, a resumed run repeats an undisturbed one bit for bit.
    parallel(batch(text, 0, rank)[0].to(device)).sum().backward()

    for step in range(done + 1, arguments.steps + 1):
        if doomed and step == arguments.crash_at:
            crash(arguments.checkpoint, step)
        inputs, targets = (tensor.to(device) for tensor in batch(text, step, rank))
        loss = nn.functional.cross_entropy(parallel(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == done + 1 and rank == 0:
            print_time_lost(arguments.checkpoint)
        if step == 1 or step % CHECKPOINT_EVERY == 0:
            print(f"step {step:3}  loss {loss.item():.3f}", flush=True)
        if arguments.checkpoint and rank == 0 and step % CHECKPOINT_EVERY == 0:
            save(arguments.checkpoint, step, model, optimizer)

    print(f"final weights {digest(model)}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
