"""Finds a container's ranks and their stacks, through the files that their hook holds open.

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
from enum import IntEnum
from pathlib import Path
from typing import Any

CONTAINER_VARIABLE = "GPUJOB_CONTAINER_PID"
"""Set where a container has no namespaces, to the process from which all of its own descend."""

_STACK_FILE = re.compile(r"/gpujob-stack\.(\d+)\.([a-z]+)\.(\d*)\.(\d*) \(deleted\)$")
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
_HOOK = re.compile(r"inpod/hook/")
_FIELD_BYTES = 64
_PATIENCE_SECONDS = 3
_POLL_SECONDS = 0.05


class Field(IntEnum):
    """Of a process's mailbox, in the order of `hook/sitecustomize.py`."""

    STEPS = 0
    """How many optimizer steps it has made."""
    CHECK = 1
    """A number that asks whether it has advanced."""
    CHECKED = 2
    """That number, and how many such checks found that it had."""
    STOP = 3
    """The stop signal, a deadline, and the kinds of point at which to take it."""
    SIGNALLED = 4
    """Set once it has sent itself that signal."""
    PROFILE = 5
    """A number that asks it to sample itself, and for how many seconds."""
    PROFILED = 6
    """That number, and the length of the result, which follows the fields."""


class Process:
    """One process of the container, with what its hook says of it, if it has one."""

    def __init__(self, pid: int, children: list[Process]) -> None:
        self.pid, self.children = pid, children
        self.stack_file: Path | None = None
        self.mailbox: Path | None = None
        self.has_joined = False  # A process group.
        self.is_at_breakpoint = False
        self.rank: int | None = None
        self.place = ""  # Differs from its parent's if that is a launcher.
        for file, target in open_files(pid):
            if (note := _STACK_FILE.search(target)) and int(note[1]) == pid and note[2] != "idle":
                self.stack_file, self.has_joined, self.place = file, note[2] == "joined", note[4]
                self.rank = int(note[3]) if note[3] else None
            elif target.endswith(f"/gpujob-mailbox.{pid} (deleted)"):
                self.mailbox = file
            elif target.endswith(f"/gpujob-breakpoint.{pid} (deleted)"):
                self.is_at_breakpoint = True
        self.steps = int(self.read(Field.STEPS) or 0)

    @property
    def has_hook(self) -> bool:
        """Whether it is a Python with the hook. The standby runs nothing, and does not count."""
        return self.stack_file is not None

    @property
    def trains(self) -> bool:
        """Whether it is a rank beyond doubt."""
        return self.has_joined or self.steps > 0

    @property
    def descendants(self) -> list[Process]:
        return [each for child in self.children for each in (child, *child.descendants)]

    def read(self, field: Field) -> str:
        with suppress(OSError), open(self.mailbox or os.devnull, "rb") as file:  # noqa: PTH123
            text = os.pread(file.fileno(), _FIELD_BYTES, field * _FIELD_BYTES)
            return text.strip(b"\0").decode()
        return ""

    def read_profile(self) -> bytes:
        with open(self.mailbox or os.devnull, "rb") as file:  # noqa: PTH123
            length = int(self.read(Field.PROFILED).split()[1])
            return os.pread(file.fileno(), length, len(Field) * _FIELD_BYTES)

    def ask(self, field: Field, text: str) -> None:
        """Write to its mailbox, and have it read that."""
        if not self.mailbox:
            return
        with suppress(OSError), self.mailbox.open("r+b") as file:
            os.pwrite(file.fileno(), text.encode().ljust(_FIELD_BYTES, b"\0"), field * _FIELD_BYTES)
            os.kill(self.pid, signal.SIGWINCH)

    def dump_stack(self) -> None:
        """Have it replace the stack in its stack file."""
        if self.stack_file:
            with suppress(OSError):
                os.truncate(self.stack_file, 0)
                os.kill(self.pid, signal.SIGURG)


def tree(under: int = 0) -> list[Process]:
    """The children of a process, or by default the container's topmost processes."""
    children: dict[int, list[int]] = {}
    parents = dict(_parents())
    for pid, parent in sorted(parents.items()):
        children.setdefault(parent if parent in parents else 0, []).append(pid)

    def below(pid: int) -> list[Process]:
        return [Process(child, below(child)) for child in children.get(pid, ())]

    return below(under or int(os.environ.get(CONTAINER_VARIABLE, 0)))


def find(under: int = 0) -> list[Process]:
    """The ranks among the descendants of a process, or by default in the whole container."""
    return list(ranks_among(tree(under)))


def ranks_among(
    processes: list[Process], above: Process | None = None, *, in_a_rank: bool = False
) -> Iterator[Process]:
    """Yield the ranks among these processes and their descendants.

    A rank is a process that trains. Short of that, it is a Python that launches no other, and that
    was started by a launcher or by a program other than Python.
    """
    for process in processes:
        if not process.has_hook:
            yield from ranks_among(process.children, above, in_a_rank=in_a_rank)
            continue
        launched = list(
            ranks_among(process.children, process, in_a_rank=in_a_rank or process.trains)
        )
        is_new = above is None or process.place != above.place
        if process.trains or (is_new and not launched and not in_a_rank):
            yield process
        yield from launched


def open_files(pid: int) -> Iterator[tuple[Path, str]]:
    """Each link in the process's `fd` folder, with its target."""
    with suppress(OSError):
        for file in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                yield file, str(file.readlink())


def is_alive(pid: int) -> bool:
    try:
        return _stat(pid)[0] != b"Z"
    except (OSError, IndexError):
        return False


def stacks(found: list[Process]) -> list[dict[str, Any]]:
    """Read each process's stack. One that does not answer, as in the kernel, has no frames."""
    for process in found:
        process.dump_stack()
    deadline, texts = time.monotonic() + _PATIENCE_SECONDS, [""] * len(found)
    while found and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        earlier, texts = texts, [_read(process.stack_file) for process in found]
        if texts == earlier and all(text.endswith("\n") for text in texts):
            break
    return [_describe(process, text) for process, text in zip(found, texts)]


def _describe(process: Process, text: str) -> dict[str, Any]:
    # Read only the first stack, since two may have been asked for at once.
    found = _FRAME.findall(text.replace(_HEADING, "", 1).split(_HEADING)[0])
    frames = own_frames(
        [{"file": _plain(f), "line": int(n), "function": _plain(name)} for f, n, name in found]
    )
    return {
        "rank": process.rank,
        "joined": process.has_joined,
        "steps": process.steps,
        "digest": zlib.crc32(json.dumps(frames).encode()),
        **summarize(frames),
        "frames": frames[::-1],
    }


def own_frames(frames: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A stack, innermost frame first, without gpujob's frames and those of `import` itself."""
    kept: list[dict[str, Any]] = []
    for frame in frames:
        if _SUPERVISOR.search(frame["file"]):  # A warm start must look like a cold one.
            break
        if frame["file"].startswith("<frozen importlib."):  # As Python's tracebacks hide them.
            continue
        # Drop the hook's frames and those inside them: they serve an earlier request.
        kept = [] if _HOOK.search(frame["file"]) else [*kept, frame]
    return kept


def summarize(frames: list[dict[str, Any]]) -> dict[str, Any]:
    """Whether a stack is in a collective, and its innermost frame outside libraries."""
    files = [frame["file"] for frame in frames]
    own = [frame for frame in frames if not _LIBRARY.search(frame["file"])]
    return {
        "inCollective": any([*map(_COLLECTIVE.search, files), *map(_REDUCER.search, files[:1])]),
        "at": next(iter(own + frames), None),
    }


def _plain(name: str) -> str:
    """Undo faulthandler's escapes, but for those of bytes that were no UTF-8."""
    text = _ESCAPE.sub(lambda match: chr(int(match[1] or match[2] or match[3], 16)), name)
    return text.encode(errors="backslashreplace").decode()


def _read(file: Path | None) -> str:
    try:
        return file.read_text(errors="replace") if file else ""
    except OSError:
        return ""


def _parents() -> Iterator[tuple[int, int]]:
    """Each process of this container, with its parent. A pod may see other containers' too."""
    container = Path("/proc/self/ns/mnt").readlink()
    for entry in Path("/proc").iterdir():
        with suppress(OSError, IndexError):
            if entry.name.isdecimal() and (entry / "ns/mnt").readlink() == container:
                yield int(entry.name), int(_stat(int(entry.name))[1])


def _stat(pid: int) -> list[bytes]:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


if __name__ == "__main__":
    print(json.dumps(stacks(find())))
