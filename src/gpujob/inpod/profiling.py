"""Profiles a container's ranks and GPUs. `gpujob profile` sends this file to a Python there."""

from __future__ import annotations

import json
import os
import re
import subprocess
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from gpujob.inpod.supervisor.ranks import Field, Process, find, own_frames, stacks, summarize

_PATIENCE_SECONDS = 2
_MOST_LINES = 40
# Calls into C that wait for other ranks, and those that wait for the GPU, and so for its peers.
_WAITS = re.compile(r"\.(wait|barrier|all_?(reduce|gather)\w*|block_until_ready)\(", re.IGNORECASE)
_WAITS_FOR_CUDA = re.compile(r"\.(item|cpu|tolist|to|cuda)\(|synchronize\(|\bfloat\(")
_ACTIVITIES = {
    "loading data": re.compile(r"/torch/utils/data/|/datasets/"),
    "saving": re.compile(r"/torch/(serialization\.py|distributed/checkpoint/)|/safetensors/"),
    "backward": re.compile(r"/torch/autograd/(graph|__init__)\.py"),
    "optimizer": re.compile(r"/torch/optim/"),
    "forward": re.compile(r"/torch/nn/"),
}
_GPU_FIELDS = "index,uuid,name,utilization.gpu,memory.used,memory.total,clocks.sm"


def profile(found: list[Process], seconds: float) -> dict[str, Any]:
    """Have each rank sample itself, and watch the GPUs meanwhile."""
    before = [process.read(Field.PROFILED) for process in found]
    for process in found:
        process.ask(Field.PROFILE, f"{time.time_ns()} {seconds}")
    end, readings = time.monotonic() + seconds, []
    while found and time.monotonic() < end:
        readings += _read_gpus()
        time.sleep(max(0, min(0.5, end - time.monotonic())))

    def silent() -> list[Process]:
        return [p for p, earlier in zip(found, before) if p.read(Field.PROFILED) == earlier]

    while silent() and time.monotonic() < end + _PATIENCE_SECONDS:
        time.sleep(0.05)
    # A rank reads the request between two Python instructions, so these are in one long call.
    stuck = silent()
    ranks = [_from_samples(process) for process in found if process not in stuck]
    return {"ranks": [*ranks, *map(_from_one_stack, stacks(stuck))], "gpus": _mean_use(readings)}


def _from_samples(process: Process) -> dict[str, Any]:
    answer = json.loads(process.read_profile())
    keys = "file", "line", "function", "source"
    table = [dict(zip(keys, frame)) for frame in answer["frames"]]
    spent: dict[str, float] = {}
    waited, whole = Counter[int](), Counter[int]()
    for numbers, is_asleep, windows in answer["stacks"]:
        frames = own_frames([table[number] for number in numbers])
        activity = _activity(frames, is_asleep, answer["usesCuda"])
        key = json.dumps(_line(summarize(frames)["at"], activity))
        spent[key] = spent.get(key, 0) + sum(windows)
        whole.update(dict(enumerate(windows)))
        waited.update(dict(enumerate(windows)) if activity == "waiting" else {})
    total, longest = sum(spent.values()), sorted(spent, key=spent.__getitem__, reverse=True)
    return {
        "rank": process.rank,
        "joined": process.has_joined,
        "steps": answer["steps"],
        "waits": [waited[window] / (whole[window] or 1) for window in sorted(whole)],
        "lines": [json.loads(key) | {"share": spent[key] / total} for key in longest[:_MOST_LINES]],
    }


def _from_one_stack(stack: dict[str, Any]) -> dict[str, Any]:
    is_waiting = stack["inCollective"]
    line = _line(stack["at"], "waiting" if is_waiting else "")
    known = {"rank": stack["rank"], "joined": stack["joined"], "sampled": False}
    return known | {"waits": [float(is_waiting)], "lines": [line | {"share": 1}]}


def _line(at: dict[str, Any] | None, activity: str) -> dict[str, Any]:
    return {"at": at, "source": at.get("source", "").strip() if at else "", "activity": activity}


def _activity(frames: list[dict[str, Any]], is_asleep: bool, uses_cuda: bool) -> str:
    """What a stack, innermost frame first, is doing."""
    files = "\n".join(frame["file"] for frame in frames)
    activity = next((name for name, pattern in _ACTIVITIES.items() if pattern.search(files)), "")
    source = frames[0]["source"] if frames else ""
    if activity in ("loading data", "saving"):
        return activity
    # On CPUs the backward pass computes in this thread, which sleeps only for the gradients of its
    # peers. With CUDA it sleeps throughout, and meets its peers where it next waits for the GPU.
    is_reducing = activity == "backward" and not (is_asleep and not uses_cuda)
    is_waiting = (summarize(frames)["inCollective"] and not is_reducing) or _WAITS.search(source)
    return "waiting" if is_waiting or (uses_cuda and _WAITS_FOR_CUDA.search(source)) else activity


def _read_gpus() -> list[list[str]]:
    """A row of `_GPU_FIELDS` for each of the container's GPUs, or none without nvidia-smi."""
    query = ["nvidia-smi", f"--query-gpu={_GPU_FIELDS}", "--format=csv,noheader,nounits"]
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=5)
        rows = [line.split(", ") for line in listing.stdout.splitlines()]
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")  # nvidia-smi itself ignores that.
        return [
            row
            for row in rows
            if len(row) == 7 and (visible is None or {*row[:2]} & {*visible.split(",")})
        ]
    return []


def _mean_use(readings: list[list[str]]) -> list[dict[str, Any]]:
    gpus = []
    for index, name in dict.fromkeys((row[0], row[2]) for row in readings if row[0].isdecimal()):
        gpu: dict[str, Any] = {"index": int(index), "name": name}
        for column, key in enumerate(["utilization", "usedMib", "totalMib", "clockMhz"], 3):
            values = [int(r[column]) for r in readings if r[0] == index and r[column].isdecimal()]
            gpu[key] = round(sum(values) / len(values)) if values else None  # It says [N/A].
        gpus.append(gpu)
    return gpus


def main(seconds: float) -> None:
    print(json.dumps(profile(find(), seconds)))
