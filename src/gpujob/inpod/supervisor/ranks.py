"""Finds a container's training processes, by what `hook/sitecustomize.py` left, and their stacks.

`gpujob stacks` sends this file to a Python in the pod, so it imports none of its neighbours.
"""

from __future__ import annotations

import json
import os
import re
import signal
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_NOTE = re.compile(r"/gpujob-stack\.(\d+)\.([a-z]+)\.(\d*)\.(\d*) \(deleted\)$")
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")
_HEADING = "Stack (most recent call first):"
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python\d|^<frozen ")
_COLLECTIVE = re.compile(
    r"/torch/distributed/(distributed_c10d|_functional_collectives|rendezvous)\.py$"
)
# DistributedDataParallel waits for its peers in these, if nothing else is called from them.
_REDUCER = re.compile(r"/torch/(autograd/(graph|__init__)|nn/parallel/distributed)\.py$")
_SUPERVISOR = re.compile("inpod/supervisor/|/gpujob_supervisor/")  # The second is an older pod's.
_PATIENCE_SECONDS = 3
_POLL_SECONDS = 0.05


class Process(NamedTuple):
    pid: int
    file: Path
    role: str
    """`started`, `joined` once it has a process group, or `idle` for a standby."""
    rank: int | None
    place: str
    """Differs from its parent's if that is a launcher."""


def find(under: int = 0) -> list[Process]:
    """The ranks among the descendants of a process, or by default in the whole container."""
    children: dict[int, list[int]] = {}
    parents = dict(_parents())
    for pid, parent in sorted(parents.items()):
        children.setdefault(parent if parent in parents else 0, []).append(pid)

    def below(pid: int, above: Process | None, *, in_a_rank: bool) -> Iterator[Process]:
        for child in children.get(pid, ()):
            if (process := _noted(child)) is None or process.role == "idle":
                yield from below(child, above, in_a_rank=in_a_rank)
                continue
            has_joined = process.role == "joined"
            launched = list(below(child, process, in_a_rank=in_a_rank or has_joined))
            is_new = above is None or process.place != above.place
            if has_joined or (is_new and not launched and not in_a_rank):
                yield process
            yield from launched

    return list(below(under, None, in_a_rank=False))


def is_alive(pid: int) -> bool:
    try:
        return _stat(pid)[0] != b"Z"
    except (OSError, IndexError):
        return False


def stacks(under: int = 0) -> list[dict[str, Any]]:
    """Of each rank. One that does not answer, as when it is stuck in the kernel, has no frames."""
    found = find(under)
    for process in found:
        with suppress(OSError):
            os.truncate(process.file, 0)
            os.kill(process.pid, signal.SIGURG)
    deadline, texts = time.monotonic() + _PATIENCE_SECONDS, [""] * len(found)
    while found and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        earlier, texts = texts, [_read(process.file) for process in found]
        if texts == earlier and all(text.endswith("\n") for text in texts):
            break
    return [_describe(process, text) for process, text in zip(found, texts)]


def _describe(process: Process, text: str) -> dict[str, Any]:
    frames = []
    # Two may have asked at once.
    for file, line, function in _FRAME.findall(text.replace(_HEADING, "", 1).split(_HEADING)[0]):
        if _SUPERVISOR.search(file):  # A warm start must look like a cold one.
            break
        frames.append({"file": _plain(file), "line": int(line), "function": _plain(function)})
    files = [str(frame["file"]) for frame in frames]
    own = [frame for frame, file in zip(frames, files) if not _LIBRARY.search(file)]
    return {
        "rank": process.rank,
        "joined": process.role == "joined",
        "digest": zlib.crc32(json.dumps(frames).encode()),
        "inCollective": any([*map(_COLLECTIVE.search, files), *map(_REDUCER.search, files[:1])]),
        "at": next(iter(own + frames), None),
        "frames": frames[::-1],
    }


def _plain(name: str) -> str:
    """faulthandler writes ASCII. A byte that was no UTF-8 stays an escape."""
    text = _ESCAPE.sub(lambda match: chr(int(match[1] or match[2] or match[3], 16)), name)
    return text.encode(errors="backslashreplace").decode()


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def _noted(pid: int) -> Process | None:
    with suppress(OSError):
        for file in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if (note := _NOTE.search(str(file.readlink()))) and int(note[1]) == pid:
                    return Process(pid, file, note[2], int(note[3]) if note[3] else None, note[4])
    return None


def _parents() -> Iterator[tuple[int, int]]:
    """Of this container's processes alone, though a pod may see others'."""
    container = Path("/proc/self/ns/mnt").readlink()
    for entry in Path("/proc").iterdir():
        with suppress(OSError, IndexError):
            if entry.name.isdecimal() and (entry / "ns/mnt").readlink() == container:
                yield int(entry.name), int(_stat(int(entry.name))[1])


def _stat(pid: int) -> list[bytes]:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


if __name__ == "__main__":
    print(json.dumps(stacks()))
