"""The machine's NVIDIA GPUs, and how they are dealt out to nodes."""

import os
import subprocess
from collections.abc import Sequence

# A GPU that a node offers: its index on this machine, or None if it is only counted.
Gpu = str | None


def real_gpu_count() -> int:
    """Return how many GPUs a local cluster would find here."""
    return len(find_gpus())


def find_gpus() -> list[str]:
    """Return the indexes that nvidia-smi lists, narrowed by the user's own CUDA_VISIBLE_DEVICES."""
    query = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    try:
        listing = subprocess.run(
            query, capture_output=True, text=True, errors="replace", timeout=30, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = (line.partition(",") for line in listing.splitlines())
    uuids = {index: uuid.strip() for index, _, uuid in rows if index.isdecimal()}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return list(uuids)

    found: list[str] = []
    for entry in map(str.strip, visible.split(",")):
        matches = [
            index
            for index, uuid in uuids.items()
            if entry == index or (entry.startswith("GPU-") and uuid.startswith(entry))
        ]
        if len(matches) != 1 or matches[0] in found:
            break  # Like CUDA, which reads up to the first entry that names no new device.
        found += matches
    return found


def deal(real: Sequence[str], nodes: int, per_node: int | None) -> list[list[Gpu]]:
    """Give each node its GPUs: the real ones spread evenly, and counted ones for the rest."""
    hands: list[list[Gpu]] = [list(real[node::nodes]) for node in range(nodes)]
    if per_node is None:
        return hands
    return [hand[:per_node] + [None] * (per_node - len(hand)) for hand in hands]
